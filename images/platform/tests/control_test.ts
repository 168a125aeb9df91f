import assert from "node:assert/strict";
import { random } from "../common/random.ts";
import { WARM_UP_PATH } from "../common/wire.ts";
import { DENO_ONLY, entryOf, Instance, NODE } from "./instance.ts";

const NO_FUNCTIONS = "export default {};";

/** On Node, resuming needs the addon, which only the platform image has. The lab covers it. */
const RESUMES = DENO_ONLY;

Deno.test("the warm-up runs its samples without a trace", RESUMES, async () => {
  await using instance = await Instance.boot();
  for (let round = 0; round < 2; round++) {
    assert.equal(await (await instance.send(WARM_UP_PATH)).text(), "warm");
  }
  assert.deepEqual(await instance.ask({ kind: "park" }), { kind: "parked" });
  await instance.load(entryOf({ mine: () => new Response("mine") }, "console.log('first')"));
  assert.equal((await instance.log()).message, "first");
  assert.deepEqual(instance.callbacks, []);
  assert.equal(await instance.text(["mine"], { path: WARM_UP_PATH }), "mine");
});

Deno.test("a module that does not load is reported with its line", async () => {
  await using instance = await Instance.boot();
  const report = await instance.load("\n\nnull.field;");
  assert.ok(report.kind === "loadFailed");
  assert.match(report.message, /^TypeError.*\n +at .*index\.mjs:3:\d+$/);
});

Deno.test("a default export may be an object with a fetch method, and nothing else", async () => {
  await using good = await Instance.boot();
  const object = "{ word: 'this', fetch() { return new Response(this.word) } }";
  await good.load(`export default { object: { default: ${object} } };`);
  assert.equal(await good.text(["object"]), "this");

  await using bad = await Instance.boot();
  const report = await bad.load("export default { number: { default: 1 } };");
  assert.ok(report.kind === "loadFailed");
  assert.match(report.message, /"number" must be a function/);
});

Deno.test("each Settle is answered after all background work, and blocks no order", async () => {
  await using instance = await Instance.with({
    begin: (_, { waitUntil }) => {
      const event = (name: string) => new Promise((resolve) => addEventListener(name, resolve));
      const first = event("first");
      waitUntil(first);
      first.then(() => {}).then(() => {}).then(() => waitUntil(event("second")));
    },
    fire: (_, { url }) => void dispatchEvent(new Event(url.pathname.slice(1))),
  });
  assert.deepEqual(await instance.ask({ kind: "settle" }), { kind: "settled" });
  await instance.outcome(["begin"]);
  await instance.tell({ kind: "settle" });
  await instance.tell({ kind: "settle" });
  assert.deepEqual(await instance.ask({ kind: "ping" }), { kind: "pong" });
  await instance.outcome(["fire"], { path: "/first" });
  assert.deepEqual(await instance.ask({ kind: "ping" }), { kind: "pong" });
  await instance.outcome(["fire"], { path: "/second" });
  assert.deepEqual(await instance.report(), { kind: "settled" });
  assert.deepEqual(await instance.report(), { kind: "settled" });
});

Deno.test("state that cannot be re-keyed is named", async (t) => {
  const cases: Record<string, [string, RegExp]> = {
    "a web worker": [
      "new Worker('data:text/javascript,onmessage = () => {}', { type: 'module' });",
      /worker/,
    ],
    "a Node worker": [
      `import { Worker } from 'node:worker_threads';
       new Worker('setInterval(() => {}, 1000)', { eval: true });`,
      /worker/,
    ],
    "a vm context": ["import vm from 'node:vm'; globalThis.kept = vm.createContext();", /node:vm/],
    "an FFI library": ["globalThis.kept = Deno.dlopen('libm.so.6', {});", /native code/],
  };
  for (const [name, [code, reason]] of Object.entries(cases)) {
    if (NODE && /^new Worker|Deno\./.test(code.replace("globalThis.kept = ", ""))) continue;
    await t.step(name, async () => {
      await using instance = await Instance.boot();
      assert.deepEqual(await instance.load(code + NO_FUNCTIONS, {}, true), { kind: "ready" });
      const report = await instance.ask({ kind: "park" });
      assert.ok(report.kind === "unparkable");
      assert.match(report.reason, reason);
    });
  }
});

Deno.test("the runtime's own contexts do not keep a service from being snapshotted", async () => {
  await using instance = await Instance.boot();
  const code = "new ReadableStream().getReader().releaseLock();";
  assert.deepEqual(await instance.load(code + NO_FUNCTIONS, {}, true), { kind: "ready" });
  assert.deepEqual(await instance.ask({ kind: "park" }), { kind: "parked" });
});

Deno.test("a value from a secure generator at load keeps a service from being snapshotted", async (t) => {
  const draws = [
    "crypto.randomUUID();",
    "crypto.getRandomValues(new Uint8Array(8));",
    "await crypto.subtle.generateKey({ name: 'HMAC', hash: 'SHA-256' }, false, ['sign']);",
    "import { randomBytes } from 'node:crypto'; randomBytes(8);",
    "import * as node from 'crypto'; node.createECDH('prime256v1').generateKeys();",
    `import { generateKeyPair } from 'node:crypto'; import { promisify } from 'node:util';
     await promisify(generateKeyPair)('x25519', {});`,
    "process.getBuiltinModule('node:fs').openSync('/dev/urandom');",
    ...NODE ? [] : ["new Response(new FormData());"],
  ];
  for (const code of draws) {
    await t.step(code, async () => {
      await using instance = await Instance.boot();
      assert.deepEqual(await instance.load(code + NO_FUNCTIONS, {}, true), { kind: "ready" });
      const report = await instance.ask({ kind: "park" });
      assert.ok(report.kind === "unparkable");
      assert.match(report.reason, /draws from/);
    });
  }
});

Deno.test(
  "a Deno on which reseeding has not been shown to work gets no snapshot",
  DENO_ONLY,
  async () => {
    await using instance = await Instance.boot();
    await instance.load("Deno.version = { deno: '9.9.9' };" + NO_FUNCTIONS);
    const report = await instance.ask({ kind: "park" });
    assert.ok(report.kind === "unparkable");
    assert.match(report.reason, /Deno 9\.9\.9/);
  },
);

Deno.test(
  "a clone encodes forms as Deno does, under a boundary of its own",
  DENO_ONLY,
  async () => {
    await using instance = await Instance.boot();
    await instance.ask({ kind: "park" });
    await instance.load(entryOf({
      form: async () => {
        const body = new FormData();
        body.append('a"\nb', "one\ntwo");
        body.append("file", new File(["bytes"], 'å".txt'));
        class Own extends Response {}
        const messages = [new Own(body), new Request("http://a.test", { method: "POST", body })];
        return Response.json({
          isOwn: messages[0] instanceof Own && Response.json(0) instanceof Response,
          types: messages.map((message) => message.headers.get("content-type")),
          text: await messages[1].text(),
        });
      },
    }));
    const { isOwn, types, text } = await instance.json(["form"]) as {
      isOwn: boolean;
      types: string[];
      text: string;
    };
    assert.ok(isOwn);
    assert.notEqual(types[0], types[1]);
    const body = new FormData();
    body.append('a"\nb', "one\ntwo");
    body.append("file", new File(["bytes"], 'å".txt'));
    const native = new Response(body);
    const boundary = (type: string) => type.split("boundary=")[1];
    const expected = (await native.text()).replaceAll(
      boundary(native.headers.get("content-type")!),
      boundary(types[1]),
    );
    assert.match(boundary(types[1]), /^----[0-9a-f]{28}$/);
    assert.equal(text.trimEnd(), expected.trimEnd());
  },
);

Deno.test(
  "parking outlasts load's fetches and pool threads, and later contexts are re-keyed",
  DENO_ONLY,
  async () => {
    const slow = () =>
      new Promise<Response>((resolve) => setTimeout(resolve, 200, new Response("in")));
    await using server = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, slow);
    await using instance = await Instance.with(
      {
        inspect: () => {
          const threads = Array.from(
            Deno.readDirSync("/proc/self/task"),
            ({ name }) => Deno.readTextFileSync(`/proc/self/task/${name}/comm`),
          );
          const vm = process.getBuiltinModule("node:vm");
          return Response.json({
            fetched: Reflect.get(globalThis, "fetched"),
            pool: threads.filter((name) => name.startsWith("tokio")),
            native: vm.runInNewContext("String(Math.random)").includes("[native code]"),
            draw: typeof vm.runInNewContext("Math.random()"),
          });
        },
      },
      `import { randomFill } from "node:crypto";
     import { runInNewContext } from "node:vm";
     runInNewContext("'a context that is not kept'");
     await new Promise((resolve) => randomFill(new Uint8Array(8), resolve));
     fetch("http://127.0.0.1:${server.addr.port}/")
       .then(async (response) => globalThis.fetched = await response.text());`,
    );
    assert.deepEqual(await instance.ask({ kind: "park" }), { kind: "parked" });
    assert.deepEqual(await instance.ask({ kind: "start", load: null }), { kind: "ready" });
    const expected = { fetched: "in", pool: [], native: false, draw: "number" };
    assert.deepEqual(await instance.json(["inspect"]), expected);
  },
);

Deno.test("parking collects the heap, so that no clone has to", RESUMES, async () => {
  await using instance = await Instance.with(
    { left: () => new Response(typeof Reflect.get(globalThis, "garbage").deref()) },
    // It lives through enough minor collections that only a full one can take it.
    `let held = {};
     globalThis.garbage = new WeakRef(held);
     for (let count = 0; count < 5000; count++) held.last = new Array(1000).fill(0);
     held = null;`,
  );
  assert.deepEqual(await instance.ask({ kind: "park" }), { kind: "parked" });
  assert.deepEqual(await instance.ask({ kind: "start", load: null }), { kind: "ready" });
  assert.equal(await instance.text(["left"]), "undefined");
});

Deno.test("Math.random fills the unit interval evenly, down to its last bit", () => {
  const draws = Array.from({ length: 100_000 }, random);
  assert.ok(draws.every((draw) => draw >= 0 && draw < 1));
  for (const bit of [1, 2, 27, 28, 53]) {
    const ones = draws.filter((draw) => Math.floor(draw * 2 ** bit) % 2 === 1).length;
    // Twelve standard deviations.
    assert.ok(Math.abs(ones - 50_000) < 1900, `bit ${bit} was set ${ones} times`);
  }
});
