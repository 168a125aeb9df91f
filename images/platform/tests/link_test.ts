import assert from "node:assert/strict";
import { DATA, END, Inbox, MAX_DATA_BYTES, Outbox, WINDOW_BYTES } from "../common/frames.ts";
import { Instance } from "./instance.ts";

Deno.test("the link", async (t) => {
  await using instance = await Instance.with({
    echo: async (request) => new Response(await request.text()),
    text: () => new Response("h\u00e9\u{1f600}"),
    large: () => new Response("\u00e9".repeat(1 << 20)),
    bytes: ({ headers }) => new Response(null, { headers: { "x-bytes": headers.get("x-bytes")! } }),
    bloated: () => new Response("", { headers: { "x-large": "x".repeat(1 << 20) } }),
    endless: () =>
      new Response(new ReadableStream({ pull: (sink) => sink.enqueue(new Uint8Array(1000)) })),
    again: () => (globalThis as { kept?: Response }).kept ??= new Response("once", { status: 201 }),
    slow: () => {
      const until = Date.now() + 20;
      while (Date.now() < until);
      return new Response("slow");
    },
    // Ends only once the test has had the answer before it, and has made the file.
    blocking: (request) => {
      const made = () =>
        process.getBuiltinModule("fs").readdirSync(request.headers.get("x-folder")!);
      while (!made().includes("answered"));
      return new Response("blocking");
    },
  });
  const stated = (response: Response) => Number(response.headers.get("x-length-stated"));

  await t.step("requests that come together keep their own bytes", async () => {
    const bodies = Array.from({ length: 200 }, (_, n) => String(n).repeat(n * n));
    const echoed = bodies.map((body) => instance.text(["echo"], { method: "POST", body }));
    assert.deepEqual(await Promise.all(echoed), bodies);
  });

  await t.step("a body in memory has its length in bytes, whatever its size", async () => {
    const [text, large] = [await instance.visit(["text"]), await instance.visit(["large"])];
    assert.deepEqual([stated(text), await text.text()], [7, "h\u00e9\u{1f600}"]);
    assert.equal(text.headers.get("content-type"), "text/plain;charset=UTF-8");
    assert.equal(stated(large), 2 << 20);
    assert.ok(await large.text() === "\u00e9".repeat(1 << 20));
  });

  await t.step("HEAD gets the length and no body", async () => {
    const response = await instance.visit(["text"], { method: "HEAD" });
    const length = response.headers.get("content-length");
    assert.deepEqual([length, stated(response), await response.text()], ["7", 0, ""]);
    assert.equal(await instance.text(["endless"], { method: "HEAD" }), "");
  });

  await t.step("a header keeps its bytes", async () => {
    const response = await instance.visit(["bytes"], { headers: { "x-bytes": "\x80\xe9\xff" } });
    assert.equal(response.headers.get("x-bytes"), "\x80\xe9\xff");
  });

  await t.step("a head that is too large fails alone", async () => {
    await assert.rejects(instance.visit(["bloated"]));
    await instance.text(["text"]);
  });

  await t.step("a response is sent once", async () => {
    assert.equal(await instance.text(["again"]), "once");
    assert.equal((await instance.outcome(["again"])).kind, "error");
  });

  await t.step("a body that nobody reads gets one window ahead, and holds up nobody", async () => {
    const before = instance.link.received;
    const { body } = await instance.visit(["endless"]);
    while (instance.link.received - before < WINDOW_BYTES) await instance.text(["bytes"]);
    await instance.text(["bytes"]);
    assert.equal(instance.link.received - before, WINDOW_BYTES);
    await body!.cancel();
  });

  await t.step("a slow answer does not wait for the requests that came with it", async () => {
    const headers = { "x-folder": instance.folder };
    const [slow, blocking] = [instance.text(["slow"]), instance.text(["blocking"], { headers })];
    assert.equal(await slow, "slow");
    Deno.writeTextFileSync(`${instance.folder}/answered`, "");
    assert.equal(await blocking, "blocking");
  });
});

Deno.test("pieces of one body share a frame, up to its limit and until it is sent", () => {
  const [outbox, inbox] = [new Outbox(), new Inbox()];
  const put = (stream: number, size: number) => outbox.putData(stream, new Uint8Array(size));
  put(1, 9);
  outbox.take();
  [[1, 1], [1, 2], [2, 4], [2, MAX_DATA_BYTES - 4], [2, 1]].forEach(([a, b]) => put(a, b));
  outbox.put(END, 2);
  put(2, 5);

  const frames = [];
  for (let rest = outbox.take(); rest.length > 0;) {
    const room = inbox.room();
    const count = Math.min(room.length, rest.length);
    room.set(rest.subarray(0, count));
    rest = rest.subarray(count);
    inbox.add(count);
    while (inbox.take()) frames.push([inbox.kind, inbox.stream, inbox.payload().length]);
  }
  const expected = [[DATA, 1, 3], [DATA, 2, MAX_DATA_BYTES], [DATA, 2, 1], [END, 2, 0], [
    DATA,
    2,
    5,
  ]];
  assert.deepEqual(frames, expected);
});
