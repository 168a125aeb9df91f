import assert from "node:assert/strict";
import { MAX_LINE_BYTES } from "../common/wire.ts";
import { entryOf, Instance, ORIGIN } from "./instance.ts";

declare const Netlify: {
  context: { requestId: string } | null;
  env: Deno.Env;
};

Deno.test("the context and the globals", async (t) => {
  await using instance = await Instance.boot();
  const entry = entryOf({
    spread: (_, context) => context.json({ ...context, cookies: context.cookies.get("b") }),
    current: async () => {
      const storage = new (process.getBuiltinModule("node:async_hooks").AsyncLocalStorage)();
      await new Promise((resolve) => setTimeout(resolve, 20));
      return new Response(storage.run(1, () => Netlify.context!.requestId));
    },
    env: () => {
      Netlify.env.set("ADDED", "1");
      Netlify.env.delete("GONE");
      const { LONG, GONE = null } = Netlify.env.toObject();
      return Response.json([LONG.length, GONE, process.env.ADDED, Netlify.env.has("ADDED")]);
    },
    node: () => {
      const names = ["window", "global", "process", "Buffer", "setImmediate", "HTMLRewriter"];
      return Response.json(names.filter((name) => name in globalThis));
    },
    empty: (_, context) => Reflect.apply(context.waitUntil, null, []),
  }, "console.log(Netlify.context, Netlify.env.get('GONE'));");
  await instance.load(entry, { LONG: "é".repeat(20_000), GONE: "here" });

  await t.step("at load there are variables and no context", async () => {
    assert.deepEqual(await instance.log(), { kind: "log", level: "info", message: "null here" });
  });

  await t.step("every member survives spreading", async () => {
    const visit = { call: { id: "r", geo: { city: "Umeå" } }, headers: { cookie: "a=1; b=2" } };
    assert.deepEqual(await instance.json([{ name: "spread", params: { 0: "x" } }], visit), {
      account: { id: "a1" },
      cookies: "2",
      deploy: { context: "production", id: "d1", published: true, skewProtectionToken: "d1" },
      geo: { city: "Umeå" },
      ip: "192.0.2.7",
      params: { 0: "x" },
      requestId: "r",
      server: { region: "north" },
      site: { id: "s1", name: "site", url: "https://main.example" },
      spanID: "",
      url: `${ORIGIN}/page`,
    });
  });

  await t.step("Netlify.context follows each of many requests at once", async () => {
    const ids = ["a", "b", "c"];
    const seen = ids.map((id) => instance.text(["current"], { call: { id } }));
    assert.deepEqual(await Promise.all(seen), ids);
  });

  await t.step("there is one store of variables", async () => {
    assert.deepEqual(await instance.json(["env"]), [20_000, null, "1", true]);
  });

  await t.step("window and Node's globals exist", async () => {
    const expected = ["window", "global", "process", "Buffer", "setImmediate"];
    assert.deepEqual(await instance.json(["node"]), expected);
  });

  await t.step("waitUntil needs an argument", async () => {
    assert.deepEqual(await instance.outcome(["empty"]), { kind: "error" });
    assert.match((await instance.log()).message, /^TypeError: waitUntil/);
  });
});

Deno.test("logs", async (t) => {
  await using instance = await Instance.with({
    outer: async (_, context) => {
      const response = await context.next();
      context.log("%s", "outer", { a: 1 });
      return response;
    },
    levels: () => {
      for (const level of ["debug", "info", "warn", "error"] as const) console[level]("two\nlines");
    },
    huge: () => console.log("\ud800" + "\x01".repeat(1_000_000)),
    rejection: () => void Promise.reject(new Error("stray")),
    timer: () =>
      void setTimeout(() => {
        throw new Error("stray");
      }),
    background: (_, { waitUntil }) => waitUntil(Promise.reject(new Error("stray"))),
    thrower: () => {
      throw new Error("outer", { cause: new Error("inner") });
    },
  }, "import 'node:process';");

  await t.step("a line has its level, function and request", async () => {
    await instance.text(["outer", "levels"], { call: { id: "r" } });
    const line = { kind: "log", message: "two\nlines", function: "levels", request: "r" };
    for (const level of ["debug", "info", "warn", "error"]) {
      assert.deepEqual(await instance.log(), { ...line, level, deploy: "d1" });
    }
    const { function: name, message } = await instance.log();
    assert.deepEqual([name, message], ["outer", "outer { a: 1 }"]);
  });

  await t.step("a huge message is cut to fit, and is well formed", async () => {
    await instance.outcome(["huge"]);
    const line = await instance.logLine();
    assert.ok(new TextEncoder().encode(line).length < MAX_LINE_BYTES);
    assert.match(JSON.parse(line).message, /^\ufffd.*more characters\)$/);
  });

  await t.step("stray errors are logged with their request, and end nothing", async () => {
    for (const name of ["rejection", "timer", "background"]) {
      assert.equal((await instance.outcome([name], { call: { id: name } })).kind, "onward");
      const log = await instance.log();
      assert.match(log.message, /Error: stray/);
      assert.deepEqual([log.level, log.function, log.request], ["error", name, name]);
    }
  });

  await t.step("an error is logged once, with its cause and only the owner's frames", async () => {
    await instance.outcome(["outer", "thrower"]);
    const { message } = await instance.log();
    assert.match(message, /^Error: outer\n +at .*index\.mjs:\d+:\d+[^]*Error: inner/);
    assert.doesNotMatch(message, /chain\.ts|ext:/);
    await instance.outcome(["levels"]);
    assert.equal((await instance.log()).function, "levels");
  });
});

Deno.test("a request's garbage dies young, so the heap does not grow", async () => {
  await using instance = await Instance.with({
    hello: () => new Response("hello"),
    heap: () => Response.json(process.memoryUsage().heapTotal),
  });
  const before = await instance.json(["heap"]) as number;
  for (let round = 0; round < 2000; round++) {
    await Promise.all([1, 2, 3, 4].map(() => instance.text(["hello"])));
  }
  const grown = await instance.json(["heap"]) as number - before;
  assert.ok(grown < 8 << 20, `it grew by ${grown} bytes`);
});
