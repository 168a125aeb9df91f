import assert from "node:assert/strict";
import { LENGTH } from "../common/wire.ts";
import { denoStep, Instance, type Visit } from "./instance.ts";

Deno.test("request bodies", async (t) => {
  await using instance = await Instance.with({
    glance: (request) => void request.body,
    read: async (request) => void await request.text(),
    chunks: async ({ body }) =>
      Response.json((await Array.fromAsync(body!)).flatMap((chunk) => [...chunk]).length),
    copy: async (request) => void await request.clone().text(),
    echo: (request) =>
      new Response(request.body, {
        headers: { "x-length": request.headers.get("content-length")! },
      }),
    wrap: (request, { next }) => next(new Request(request, { headers: { "x-new": "1" } })),
    late: (request, { waitUntil }) => {
      const later = new Promise((resolve) => setTimeout(resolve, 20));
      waitUntil(
        later.then(async () => console.log(request.headers.get("x-a"), await request.text())),
      );
      return new Response("early");
    },
  });
  instance.edge = ({ path }) => new Response(path === "/call/body" ? "pulled" : "origin");
  const pull: Visit = { method: "POST", call: { body: "pull" }, headers: { [LENGTH]: "6" } };
  const original = { kind: "onward", request: {} };

  await t.step("a body at the edge stays there until it is read", async () => {
    assert.deepEqual(await instance.outcome(["glance"], pull), original);
    assert.deepEqual(instance.callbacks, []);
  });

  await t.step("a pulled body streams, and has the visitor's length", async () => {
    const response = await instance.visit(["echo"], pull);
    assert.deepEqual([await response.text(), response.headers.get("x-length")], ["pulled", "6"]);
  });

  await t.step("a POST without a body has an empty one", async () => {
    assert.deepEqual(await instance.json(["chunks"], { method: "POST" }), 0);
  });

  await t.step("a body that was read is the edge's to replay", async () => {
    assert.deepEqual(await instance.outcome(["read"], pull), original);
    assert.deepEqual(await instance.outcome(["copy"], { method: "POST", body: "small" }), original);
  });

  await t.step("a pulled body that was cloned is attached", async () => {
    const attached = { kind: "onward", request: { body: "attached" }, body: "pulled" };
    assert.deepEqual(await instance.outcome(["copy"], pull), attached);
  });

  await t.step("a request built on the visitor's takes its body along", async () => {
    await instance.text(["wrap"], pull);
    assert.equal(instance.callbacks.at(-1)!.body, "pulled");
  });

  await t.step("background work can read the request after the response", async () => {
    for (const body of ["whole", ReadableStream.from([new TextEncoder().encode("whole")])]) {
      await instance.text(["late"], { method: "POST", body, headers: { "x-a": "header" } });
      assert.equal((await instance.log()).message, "header whole");
    }
  });
});

Deno.test("streams and sockets", async (t) => {
  await using instance = await Instance.with({
    endless: (request) => {
      request.signal.onabort = () => console.log("aborted");
      return new Response(
        new ReadableStream({
          start: (controller) => controller.enqueue(new TextEncoder().encode("first")),
          cancel: () => console.log("cancelled"),
        }),
      );
    },
    slow: async ({ signal }) => {
      console.log("waiting");
      await new Promise((resolve) => signal.onabort = resolve);
      return new Response(new ReadableStream({ cancel: () => console.log("never sent") }));
    },
    leaky: () => {
      const start = (controller: ReadableStreamDefaultController) => {
        setInterval(() => controller.enqueue(new Uint8Array(1)), 1);
      };
      return new Response(new ReadableStream({ start }));
    },
    silent: () => new Response(new ReadableStream(), { headers: { "x-head": "sent" } }),
    finished: ({ signal }, { waitUntil }) => {
      const later = new Promise((resolve) => setTimeout(resolve, 50));
      waitUntil(later.then(() => console.log(signal.aborted)));
      return new Response("done");
    },
    failing: () => {
      let pulls = 0;
      const pull = async (controller: ReadableStreamDefaultController) => {
        await new Promise((resolve) => setTimeout(resolve, 5));
        if (++pulls === 4) throw new Error("dried up");
        controller.enqueue(new Uint8Array(1));
      };
      return new Response(new ReadableStream({ pull }));
    },
    bake: async (_, { cookies, next }) => {
      cookies.set("a", "1");
      return await next();
    },
    socket: (request) => {
      const { socket, response } = Deno.upgradeWebSocket(request);
      socket.onmessage = ({ data }) => socket.send(`echo ${data}`);
      return response;
    },
    fickle: (request) => {
      Deno.upgradeWebSocket(request).socket.onerror = () => console.log("no socket");
      return new Response("changed my mind", { status: 403 });
    },
  });

  await t.step("a visitor who leaves aborts the signal and cancels the stream", async () => {
    const reader = (await instance.visit(["endless"])).body!.getReader();
    assert.equal(new TextDecoder().decode((await reader.read()).value), "first");
    await reader.cancel();
    const logs = [await instance.log(), await instance.log()];
    const seen = logs.map((log) => `${log.function} ${log.message}`).sort();
    assert.deepEqual(seen, ["endless aborted", "endless cancelled"]);
  });

  await t.step("so does one who leaves before the response", async () => {
    const leaving = new AbortController();
    const visit = instance.visit(["slow"], { signal: leaving.signal });
    assert.equal((await instance.log()).message, "waiting");
    leaving.abort();
    await assert.rejects(visit);
    assert.equal((await instance.log()).message, "never sent");
  });

  await t.step("the head does not wait for the first chunk", async () => {
    const { headers, body } = await instance.visit(["silent"]);
    assert.equal(headers.get("x-head"), "sent");
    await body!.cancel();
  });

  await t.step("an interval that feeds a cancelled stream fails once", async () => {
    await (await instance.visit(["leaky"])).body!.cancel();
    assert.equal((await instance.log()).function, "leaky");
    await instance.text(["finished"]);
    assert.equal((await instance.log()).function, "finished");
  });

  await t.step("a request that ends well is not aborted", async () => {
    await instance.text(["finished"]);
    assert.equal((await instance.log()).message, "false");
  });

  await t.step("a stream that fails is cut off, and logged under its function", async () => {
    await assert.rejects(instance.text(["bake", "failing"]));
    const log = await instance.log();
    assert.match(log.message, /dried up/);
    assert.equal(log.function, "failing");
  });

  await denoStep(t, "an upgrade that is not returned fails only its own socket", async () => {
    const socket = instance.webSocket(["fickle"]);
    await new Promise((resolve) => socket.onclose = resolve);
    assert.equal((await instance.log()).message, "no socket");
  });

  await denoStep(t, "a WebSocket reaches a function behind next()", async () => {
    const socket = instance.webSocket(["bake", "socket"]);
    socket.onopen = () => socket.send("hi");
    const { data } = await new Promise<MessageEvent>((resolve) => socket.onmessage = resolve);
    assert.equal(data, "echo hi");
    socket.close();
    await new Promise((resolve) => socket.onclose = resolve);
  });

  await t.step("a WebSocket for the origin goes back to the edge through next()", async () => {
    const outcome = await instance.outcome(["bake"], { headers: { upgrade: "websocket" } });
    assert.deepEqual([outcome.kind, instance.callbacks], ["onward", []]);
  });
});
