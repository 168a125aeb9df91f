//! A real PostgreSQL driver, in a function, against a real server.

use serde_json::json;

use crate::harness::{Postgres, Site};

const FUNCTION: &str = r#"
    import postgres from "npm:postgres@3.4.7";
    const sql = postgres(Netlify.env.get("DATABASE_URL"), { max: 1 });
    export default async (request) => {
        const [row] = await sql`select ${await request.text()}::text as said, pg_backend_pid() as session`;
        return Response.json(row);
    };"#;

#[test]
fn a_driver_queries_a_server_and_keeps_its_connection() {
    let Some(server) = Postgres::start() else { return };
    let site = Site::new().function("query", "/*", FUNCTION);
    let dev = site.serve(&["--env", &format!("DATABASE_URL={}", server.url())]);
    let ask = |text: &str| dev.request("POST", "/").body(text).send().json();

    let first = ask("it's");
    assert_eq!(first["said"], "it's");
    let long = "é".repeat(200_000);
    assert!(ask(&long) == json!({ "said": long, "session": first["session"] }));
}
