import assert from "node:assert/strict";
import { FAILED, RETURN, TOKEN } from "../common/wire.ts";
import { Instance, ORIGIN } from "./instance.ts";

Deno.test("what a function returns", async (t) => {
  await using instance = await Instance.with({
    pass: () => {},
    sign: (request) => request.headers.set("x-trail", "å"),
    peek: (request) => void request.headers.get("accept"),
    bake: (_, { cookies }) => cookies.set("a", "1"),
    hello: () => new Response("hello"),
    shared: new Function("return () => SHARED")(),
    rewrite: (request) => new URL("/other?new=1#part", request.url),
    abroad: () => new URL("https://other.example/"),
    nothing: () => null,
    spent: async () => {
      const response = new Response("once");
      await response.text();
      return response;
    },
    broken: () => Response.error(),
    switching: () => new Response(null, { status: 101 }),
    redirect: () => Response.redirect("/there", 307),
    forged: () =>
      new Response("mine", {
        headers: { "Tindra-Outcome": '{"kind":"error"}', "content-length": "1", "x-kept": "1" },
      }),
    reflect: (request) =>
      Response.json([request.url, request.clone().url, ...request.headers.keys()]),
  }, "const SHARED = new Response(null, { status: 204 });");

  await t.step("a response ends the chain", async () => {
    assert.equal(await instance.text(["pass", "hello", "nothing"]), "hello");
  });

  await t.step("an untouched request goes back with nothing to say", async () => {
    assert.deepEqual(await instance.outcome(["peek", "pass"]), { kind: "onward", request: {} });
  });

  await t.step("changed headers and queued cookies go back with it", async () => {
    const outcome = await instance.outcome(["sign", "bake"], { headers: { "x-trail": "old" } });
    assert.ok(outcome.kind === "onward");
    assert.equal(new Headers(outcome.request.headers).get("x-trail"), "å");
    assert.deepEqual(outcome.cookies, ["a=1"]);
  });

  await t.step("the request has the public URL and none of our headers", async () => {
    const headers = { "tindra-other": "inner", "x-mine": "1" };
    const [url, cloned, ...names] = await instance.json(["reflect"], { headers }) as string[];
    assert.deepEqual([url, cloned], [`${ORIGIN}/page`, `${ORIGIN}/page`]);
    assert.deepEqual(names.filter((name) => /^(x|tindra)-/.test(name)), ["x-mine"]);
  });

  await t.step("a URL is a rewrite, unless it loops or leaves the origin", async () => {
    const request = { to: "rewrite", url: "/other?new=1" };
    assert.deepEqual(await instance.outcome(["rewrite"]), { kind: "onward", request });
    const call = { visited: ["/other"] };
    assert.deepEqual(await instance.outcome(["rewrite"], { call }), { kind: "error" });
    assert.match((await instance.log()).message, /Rewrite loop.*\/other/);
    assert.deepEqual(await instance.outcome(["abroad"]), { kind: "error" });
    assert.match((await instance.log()).message, /not https:\/\/other.example/);
  });

  await t.step("anything that cannot be sent is a logged error", async () => {
    const causes = {
      nothing: /returned null/,
      spent: /already been used/,
      broken: /Response.error/,
      switching: /upgradeWebSocket|range of 200 to 599/,
      missing: /no function "missing"/,
    };
    for (const [name, cause] of Object.entries(causes)) {
      assert.deepEqual(await instance.outcome(["bake", name]), { kind: "error" });
      const log = await instance.log();
      assert.match(log.message, cause);
      assert.equal(log.function, name);
    }
  });

  await t.step("a redirect takes a path, and cookies", async () => {
    const { status, headers, body } = await instance.visit(["bake", "redirect"]);
    await body?.cancel();
    assert.deepEqual([status, headers.get("location")], [307, `${ORIGIN}/there`]);
    assert.deepEqual(headers.getSetCookie(), ["a=1"]);
  });

  await t.step("one visitor's cookies do not stick to a shared response", async () => {
    assert.deepEqual((await instance.visit(["bake", "shared"])).headers.getSetCookie(), ["a=1"]);
    assert.deepEqual((await instance.visit(["shared"])).headers.getSetCookie(), []);
  });

  await t.step("a response loses our headers and a wrong length", async () => {
    const response = await instance.visit(["forged"]);
    assert.equal(response.headers.get("tindra-outcome"), null);
    assert.equal(response.headers.get("x-kept"), "1");
    assert.equal(await response.text(), "mine");
  });
});

Deno.test("context.next()", async (t) => {
  await using instance = await Instance.with({
    stamp: async (_, { next }) => {
      const response = await next();
      response.headers.set("x-seen", [...response.headers.keys()].join());
      return response;
    },
    lengthen: async (_, { next }) => {
      const response = await next();
      const flush = (controller: TransformStreamDefaultController) =>
        controller.enqueue(" and more");
      return new Response(response.body!.pipeThrough(new TransformStream({ flush })), response);
    },
    retry: async (_, { next }) => (await next()).ok ? undefined : next(),
    conditional: (_, { next }) => next({ sendConditionalRequest: true }),
    replace: (request, { next }) =>
      next(new Request(new URL("/new?q", request.url), { method: "PUT", body: "fresh" })),
    abroad: (_, { next }) => next(new Request("https://other.example/")),
    twice: async (_, { next }) => new Response(await (await next()).text() + (await next()).status),
    legacy: (_, { rewrite }) => rewrite("/plain.html"),
    rewrite: (request) => new URL("/other", request.url),
    redirect: () => Response.redirect("https://other.example/"),
    describe: async (request) => new Response(`${request.method} ${await request.text()}`),
    catcher: (_, { next }) => next().catch((error) => new Response(error.message)),
  });
  const last = () => instance.callbacks.at(-1)!;

  await t.step("gives the origin's answer unfollowed, with mutable and clean headers", async () => {
    const headers = { location: "/moved", via: "edge", "tindra-x": "1" };
    instance.edge = () => new Response(null, { status: 302, headers });
    const response = await instance.visit(["stamp"]);
    await response.body?.cancel();
    assert.equal(response.status, 302);
    assert.doesNotMatch(response.headers.get("x-seen")!, /via|tindra/);
    assert.deepEqual([last().path, last().onward], ["/call/next", { unconditional: true }]);
    assert.deepEqual([last().headers.get(TOKEN), last().headers.get(RETURN)], ["secret", "edge-1"]);
    instance.edge = () => new Response("origin");
  });

  await t.step("keeps the length of a body that is passed on, and of no other", async () => {
    const passed = await instance.visit(["stamp"]);
    assert.deepEqual([passed.headers.get("x-length-stated"), await passed.text()], ["6", "origin"]);
    assert.equal(await instance.text(["lengthen"]), "origin and more");
  });

  await t.step("lets go of a body that nobody reads", async () => {
    const cancelled = Promise.withResolvers();
    const { edge } = instance;
    instance.edge = () => {
      instance.edge = edge;
      return new Response(new ReadableStream({ cancel: cancelled.resolve }), { status: 404 });
    };
    assert.equal(await instance.text(["retry"]), "origin");
    await cancelled.promise;
  });

  await t.step("makes a later function's immutable response mutable", async () => {
    const response = await instance.visit(["stamp", "redirect"]);
    await response.body?.cancel();
    assert.equal(response.headers.get("x-seen"), "location");
  });

  await t.step("sends conditions only if every call asked for them", async () => {
    await instance.text(["conditional", "conditional"]);
    assert.deepEqual(last().onward, {});
    await instance.text(["stamp", "conditional"]);
    assert.deepEqual(last().onward, { unconditional: true });
  });

  await t.step("passes a replacement to later functions and to the origin", async () => {
    assert.equal(await instance.text(["replace", "describe"]), "PUT fresh");
    await instance.text(["replace"]);
    const { url, method, body } = last().onward;
    assert.deepEqual([url, method, body, last().body], ["/new?q", "PUT", "attached", "fresh"]);
    assert.deepEqual(await instance.outcome(["abroad"]), { kind: "error" });
  });

  await t.step("can be called again", async () => {
    assert.equal(await instance.text(["twice"]), "origin200");
  });

  await t.step("has the edge carry out rewrites", async () => {
    await instance.text(["stamp", "rewrite"]);
    assert.deepEqual(last().onward, { to: "rewrite", url: "/other", unconditional: true });
    await instance.text(["legacy", "redirect"]);
    assert.deepEqual(last().onward, { to: "origin", url: "/plain.html", unconditional: true });
  });

  await t.step("rejects when the edge has no answer", async () => {
    instance.edge = () => new Response("no origin", { headers: { [FAILED]: "1" } });
    assert.equal(await instance.text(["catcher"]), "no origin");
  });
});

Deno.test("onError", async (t) => {
  await using instance = await Instance.with({
    fault: (request, { cookies }) => {
      request.headers.append("x-runs", "once");
      cookies.set("kept", "1");
      throw new Error("fault");
    },
    wrap: (_, { next }) => next(),
    runs: (request) => new Response(request.headers.get("x-runs")),
  });
  const page = { name: "fault", onError: { page: "/oops.html" } };

  await t.step("bypass carries on with what was changed", async () => {
    const response = await instance.visit([{ name: "fault", onError: "bypass" }, "runs"]);
    assert.deepEqual(response.headers.getSetCookie(), ["kept=1"]);
    assert.equal(await response.text(), "once");
  });

  await t.step("a page is fetched from the origin with GET", async () => {
    const outcome = await instance.outcome([page, "runs"], { method: "POST", body: "form" });
    assert.ok(outcome.kind === "onward");
    const { to, url, method, body } = outcome.request;
    assert.deepEqual([to, url, method, body], ["origin", "/oops.html", "GET", "none"]);
  });

  await t.step("behind next(), the caller's mode applies", async () => {
    assert.deepEqual(await instance.outcome(["wrap", page]), { kind: "error" });
    const outcome = await instance.outcome([{ name: "wrap", onError: { page: "/mine" } }, page]);
    assert.ok(outcome.kind === "onward");
    assert.equal(outcome.request.url, "/mine");
  });

  await t.step("a bypassed caller does not run the failed function again", async () => {
    const outcome = await instance.outcome([{ name: "wrap", onError: "bypass" }, page]);
    assert.ok(outcome.kind === "onward");
    assert.deepEqual([outcome.request.url, outcome.cookies], ["/oops.html", ["kept=1"]]);
  });
});
