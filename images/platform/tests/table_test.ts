import assert from "node:assert/strict";
import { Table } from "../common/table.ts";
import { Instance } from "./instance.ts";

Deno.test("a table holds what a Map would, though numbers share slots", () => {
  const [table, map] = [new Table(), new Map<number, { number: number }>()];
  let seed = 1;
  const draw = (below: number) => (seed = seed * 48271 % 0x7fff_ffff) % below;
  for (let step = 0; step < 20_000; step++) {
    const number = draw(4) + 512 * draw(4);
    if (draw(2) === 0) {
      table.add(map.get(number) ?? map.set(number, { number }).get(number)!);
    } else {
      table.delete(number);
      map.delete(number);
    }
    assert.equal(table.get(number), map.get(number));
    assert.equal(table.size, map.size);
    assert.deepEqual(new Set(table.values()), new Set(map.values()));
  }
});

Deno.test("requests that wait leave nothing in V8's old space", async () => {
  await using instance = await Instance.with(
    {
      pass: (_, context) => context.next(),
      collect: () => Response.json(Reflect.get(globalThis, "collect")() ?? null),
      old: () => Response.json(Reflect.get(globalThis, "oldBytes")()),
    },
    `import v8 from "node:v8";
     import vm from "node:vm";
     v8.setFlagsFromString("--expose-gc");
     globalThis.collect = vm.runInNewContext("gc");
     globalThis.oldBytes = () =>
       v8.getHeapSpaceStatistics().find((it) => it.space_name === "old_space").space_used_size;`,
  );
  const visit = async (rounds: number) => {
    for (let round = 0; round < rounds; round++) {
      await Promise.all(Array.from({ length: 8 }, () => instance.text(["pass"])));
    }
  };
  await visit(500);
  await instance.json(["collect"]);
  const before = await instance.json(["old"]) as number;
  await visit(1000);
  const grown = await instance.json(["old"]) as number - before;
  assert.ok(grown < 2 << 20, `it grew by ${grown} bytes`);
});
