// Adds copies of a stopped control plane's only site to its database. Its arguments are the database and a
// JSON file of `Copy`s.

import { DatabaseSync, type SQLInputValue } from "node:sqlite";

type Row = Record<string, SQLInputValue>;
/** For each table, the columns in which this site's row differs from the first site's. */
type Copy = Record<string, Row>;

const [database, file] = Deno.args;
const copies: Copy[] = JSON.parse(Deno.readTextFileSync(file));
const db = new DatabaseSync(database);
db.exec("BEGIN");
for (const table of Object.keys(copies[0])) {
  const first = db.prepare(`SELECT * FROM ${table}`).get() as Row;
  const columns = Object.keys(first);
  const insert = db.prepare(`INSERT INTO ${table} (${columns}) VALUES (${columns.map(() => "?")})`);
  for (const copy of copies) {
    insert.run(...columns.map((column) => copy[table][column] ?? first[column]));
  }
}
db.exec("COMMIT");
db.close();
