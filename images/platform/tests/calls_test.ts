import assert from "node:assert/strict";
import { MAX_DATA_BYTES, WINDOW_BYTES } from "../common/frames.ts";
import { MAX_LINKED_CALLBACKS, REASON } from "../common/wire.ts";
import { Instance } from "./instance.ts";

/** A body that goes on for as long as it is read, and what became of it. */
function endless() {
  const seen = { bytes: 0, cancelled: Promise.withResolvers<void>() };
  const body = new ReadableStream({
    pull(sink) {
      sink.enqueue(new Uint8Array(1000));
      seen.bytes += 1000;
    },
    cancel: () => seen.cancelled.resolve(),
  }, { highWaterMark: 0 });
  return { seen, response: new Response(body) };
}

/** Its head comes at once, and its text once `go` is called. */
function late(text: string, headers: HeadersInit = {}) {
  const { promise, resolve: go } = Promise.withResolvers<void>();
  const body = ReadableStream.from(async function* () {
    await promise;
    yield new TextEncoder().encode(text);
  }());
  return { go, response: new Response(body, { headers }) };
}

Deno.test("callbacks on the link", async (t) => {
  await using instance = await Instance.with({
    pass: (_, context) => context.next(),
    rewrap: async (_, context) => {
      const response = await context.next();
      return new Response(response.body, response);
    },
    describe: async (_, context) => {
      const { status, statusText, headers, body } = await context.next();
      return Response.json([status, statusText, Object.fromEntries(headers), body !== null]);
    },
    own: async (_, context) => {
      const response = await context.next();
      const twin = response.clone();
      const reader = response.body!.getReader({ mode: "byob" });
      let text = "";
      for (let read; !(read = await reader.read(new Uint8Array(3))).done;) {
        text += new TextDecoder().decode(read.value) + "|";
      }
      return new Response(text + await twin.text());
    },
    post: async ({ url, headers }, context) => {
      const body = "x".repeat(Number(headers.get("x-length")));
      return await context.next(new Request(url, { method: "POST", body }));
    },
    many: async ({ url, headers }) => {
      const length = Number(headers.get("x-length"));
      const all = await Promise.all(Array.from({ length }, (_, n) => fetch(`${url}?${n}`)));
      return Response.json(await Promise.all(all.map((response) => response.text())));
    },
    hold: async ({ url }) => {
      Object.assign(globalThis, { held: await fetch(url) });
      return new Response("held");
    },
    drop: async () => {
      Object.assign(globalThis, { held: undefined });
      (await import("node:v8")).setFlagsFromString("--expose-gc");
      (await import("node:vm")).runInNewContext("gc")();
      return new Response("dropped");
    },
    abort: async ({ url }) => {
      const stop = new AbortController();
      const response = await fetch(url, { signal: stop.signal });
      stop.abort("enough");
      return new Response(await response.text().catch(String));
    },
    attempt: (_, context) =>
      context.next().then((response) => response.text()).catch((error) => error.name)
        .then((text) => new Response(text)),
  });
  const stated = (response: Response) => Number(response.headers.get("x-length-stated"));
  const withLength = (length: number) => ({ headers: { "x-length": String(length) } });

  await t.step("a response is what fetch would give", async () => {
    const headers = { [REASON]: "Created", "content-type": "a/b", "x-bytes": "\xe9" };
    instance.edge = () => new Response("four", { status: 201, headers });
    const seen = { "content-length": "4", "content-type": "a/b", "x-bytes": "\xe9" };
    assert.deepEqual(await instance.json(["describe"]), [201, "Created", seen, true]);
    instance.edge = () => new Response(null, { status: 304 });
    assert.deepEqual(await instance.json(["describe"]), [304, "", {}, false]);
  });

  await t.step("a body keeps its length, whether or not it came with its head", async () => {
    for (const name of ["pass", "rewrap"]) {
      instance.edge = () => new Response("whole");
      const whole = await instance.visit([name]);
      assert.deepEqual([stated(whole), await whole.text()], [5, "whole"]);

      const { go, response } = late("late", { "content-length": "4" });
      instance.edge = () => response;
      const streamed = await instance.visit([name]);
      go();
      assert.deepEqual([stated(streamed), await streamed.text()], [4, "late"]);
    }
  });

  await t.step("the answer to a HEAD does not claim an empty page", async () => {
    instance.edge = () => new Response("");
    const response = await instance.visit(["pass"], { method: "HEAD" });
    assert.equal(response.headers.get("content-length"), null);
  });

  await t.step("a body can be read into the reader's own buffer, and cloned", async () => {
    instance.edge = () => new Response("abcde");
    assert.equal(await instance.text(["own"]), "abc|de|abcde");
  });

  await t.step("a body of many windows arrives whole", async () => {
    const text = Array.from({ length: WINDOW_BYTES }, (_, n) => n).join();
    instance.edge = () => new Response(text);
    assert.ok(await instance.text(["pass"]) === text);
  });

  await t.step("a large request goes by HTTP", async () => {
    instance.edge = ({ way, body }) => new Response(`${way} ${body.length}`);
    for (const [way, length] of [["link", MAX_DATA_BYTES], ["http", MAX_DATA_BYTES + 1]] as const) {
      assert.equal(await instance.text(["post"], withLength(length)), `${way} ${length}`);
    }
  });

  await t.step("calls past the limit go by HTTP, and each gets its own answer", async () => {
    instance.edge = ({ way, onward }) => new Response(`${way} ${onward.url}`);
    const length = MAX_LINKED_CALLBACKS + 2;
    const way = (n: number) => n < MAX_LINKED_CALLBACKS ? "link" : "http";
    const expected = Array.from({ length }, (_, n) => `${way(n)} /page?${n}`);
    assert.deepEqual(await instance.json(["many"], withLength(length)), expected);
  });

  await t.step("an unread body gets one window ahead, and ends once it is garbage", async () => {
    const { seen, response } = endless();
    instance.edge = () => response;
    await instance.text(["hold"]);
    instance.edge = () => new Response("meanwhile");
    while (seen.bytes < WINDOW_BYTES) assert.equal(await instance.text(["pass"]), "meanwhile");
    await instance.text(["drop"]);
    await seen.cancelled.promise;
    assert.ok(seen.bytes <= WINDOW_BYTES + 1000, `${seen.bytes} bytes`);
  });

  await t.step("an abort ends the body with its reason", async () => {
    const { seen, response } = endless();
    instance.edge = () => response;
    assert.equal(await instance.text(["abort"]), "enough");
    await seen.cancelled.promise;
  });

  await t.step("a call fails alone if its answer breaks off or never comes", async () => {
    const broken = () => new ReadableStream({ pull: (sink) => sink.error(new Error("broken")) });
    for (const edge of [() => new Response(broken()), () => Promise.reject(new Error("none"))]) {
      instance.edge = edge;
      assert.equal(await instance.text(["attempt"]), "TypeError");
    }
  });

  await t.step("a lost link fails its calls, and is replaced", async () => {
    instance.edge = () => {
      instance.callLink!.close();
      return new Response("too late");
    };
    assert.equal(await instance.text(["attempt"]), "TypeError");
    instance.edge = () => new Response("again");
    assert.equal(await instance.text(["attempt"]), "again");
  });
});
