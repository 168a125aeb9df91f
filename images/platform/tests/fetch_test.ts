import assert from "node:assert/strict";
import { gzipSync } from "node:zlib";
import { BUDGET, CacheStorage, MAX_NAMES } from "../common/caches.ts";
import { MAX_REDIRECTS } from "../common/fetch.ts";
import { CACHE_MISS, STORED } from "../common/wire.ts";
import { Instance, ORIGIN } from "./instance.ts";

Deno.test("fetch", async (t) => {
  await using instance = await Instance.with({
    relay: async (request) => {
      const [url, init] = await request.json();
      try {
        const response = await fetch(url, init);
        return Response.json([response.status, response.url, await response.text()]);
      } catch (error) {
        return Response.json(String(error));
      }
    },
    edit: async (request) => {
      const response = await fetch(await request.text());
      return new Response(`${await response.text()} and more`, response);
    },
    token: () => new Response(process.env.NETLIFY_PURGE_API_TOKEN),
  });
  await using outside = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, (request) => {
    const text = `cookie ${request.headers.get("cookie")}`;
    return new Response(new Uint8Array(gzipSync(text)), {
      headers: { "content-encoding": "gzip" },
    });
  });
  const elsewhere = `http://127.0.0.1:${outside.addr.port}/`;

  const relay = (url: string, init?: RequestInit) => {
    instance.callbacks.length = 0;
    return instance.json(["relay"], { method: "POST", body: JSON.stringify([url, init]) });
  };
  instance.edge = ({ onward: { url, method }, body }) => {
    const [, status, location] = /^\/(\d+)\?(.*)/.exec(url ?? "") ?? [];
    if (status === undefined) return new Response(`${method} ${body}`);
    return new Response(null, {
      status: Number(status),
      headers: { location: location === "again" ? url! : location },
    });
  };
  const post = { method: "POST", body: "data" };

  await t.step("the site's own URLs go to the edge", async () => {
    for (const url of [`${ORIGIN}/a?b`, "https://main.example/a?b"]) {
      assert.deepEqual(await relay(url, post), [200, url, "POST data"]);
      const [{ path, onward }] = instance.callbacks;
      assert.deepEqual([path, onward.url], ["/call/fetch", "/a?b"]);
    }
  });

  await t.step("redirects keep or drop the body by their status", async () => {
    assert.deepEqual(await relay(`${ORIGIN}/307?/a`, post), [200, `${ORIGIN}/a`, "POST data"]);
    assert.deepEqual(await relay(`${ORIGIN}/302?/a`, post), [200, `${ORIGIN}/a`, "GET "]);
  });

  await t.step("the redirect mode is honoured", async () => {
    const url = `${ORIGIN}/302?/a`;
    assert.deepEqual(await relay(url, { redirect: "manual" }), [302, url, ""]);
    assert.match(await relay(url, { redirect: "error" }) as string, /redirect mode/);
  });

  await t.step("endless redirects stop at the limit", async () => {
    assert.match(await relay(`${ORIGIN}/302?again`) as string, /more than 20 times/);
    assert.equal(instance.callbacks.length, MAX_REDIRECTS + 1);
  });

  await t.step("a redirect to another host loses the cookies", async () => {
    const result = await relay(`${ORIGIN}/302?${elsewhere}`, { headers: { cookie: "a=1" } });
    assert.deepEqual(result, [200, elsewhere, "cookie null"]);
  });

  await t.step("a decoded body does not keep its coding", async () => {
    const response = await instance.visit(["edit"], { method: "POST", body: elsewhere });
    assert.equal(response.headers.get("content-encoding"), null);
    assert.equal(await response.text(), "cookie null and more");
  });

  await t.step("purgeCache() finds a token, and its call goes to the edge", async () => {
    assert.notEqual(await instance.text(["token"]), "");
    await relay("https://api.netlify.com/api/v1/purge", post);
    assert.deepEqual(instance.callbacks.map(({ path, body }) => [path, body]), [
      ["/call/purge", "data"],
    ]);
  });
});

Deno.test("caches", async (t) => {
  await using instance = await Instance.with({
    cycle: async () => {
      const cache = await caches.open("my cache");
      const before = await cache.match("/a");
      await cache.put("/a", new Response("kept", { status: 203, headers: { "x-a": "1" } }));
      const found = await caches.match("/a#part");
      const deleted = [await cache.delete("/a"), await cache.delete("/a")];
      return Response.json([before, found?.status, await found?.text(), deleted]);
    },
    refused: async () => {
      const cache = await caches.open("c");
      const results = await Promise.allSettled([
        cache.put(new Request("https://a.example/", { method: "POST" }), new Response()),
        cache.put("/a", new Response(null, { status: 404 })),
        cache.put("/a", new Response(null, { status: 206 })),
        cache.put("/a", new Response(null, { headers: { vary: "accept, *" } })),
      ]);
      return Response.json(results.map((result) => result.status));
    },
    greedy: async () => {
      const cache = await caches.open("c");
      for (let count = 0; count < 105; count++) await cache.match("/a");
      for (let count = 0; count < 25; count++) await cache.delete("/a");
    },
  }, "await (await caches.open('c')).match('/a').catch((error) => console.log(error.message));");

  const entries = new Map<string, Response>();
  instance.edge = ({ path, onward, headers, body }) => {
    const key = path.split("?")[1] + onward.url;
    if (path.includes("/put")) {
      entries.set(key, new Response(body, JSON.parse(headers.get(STORED)!)));
    }
    const miss = new Response(null, { status: 404, headers: { [CACHE_MISS]: "1" } });
    if (path.includes("/match")) return entries.get(key) ?? miss;
    if (path.includes("/delete") && !entries.delete(key)) return miss;
    return new Response(null, { status: 204 });
  };

  await t.step("a cache opens at load, but cannot be used", async () => {
    assert.match((await instance.log()).message, /only during a request/);
  });

  await t.step("an entry is stored, found and deleted", async () => {
    assert.deepEqual(await instance.json(["cycle"]), [null, 203, "kept", [true, false]]);
    const { path, onward } = instance.callbacks[0];
    assert.deepEqual([path, onward.url], ["/call/cache/match?cache=my%20cache", `${ORIGIN}/a`]);
  });

  await t.step("put refuses what cannot be stored", async () => {
    assert.deepEqual(await instance.json(["refused"]), Array(4).fill("rejected"));
  });

  await t.step("calls past a request's budget do nothing", async () => {
    instance.callbacks.length = 0;
    await instance.outcome(["greedy"]);
    assert.equal(instance.callbacks.length, BUDGET.reads + BUDGET.writes);
    assert.match((await instance.log()).message, /100 cache reads/);
  });
});

Deno.test("only so many cache names are remembered", async () => {
  const storage = new CacheStorage();
  for (let name = 0; name <= MAX_NAMES; name++) await storage.open(String(name));
  assert.equal((await storage.keys()).length, MAX_NAMES);
});
