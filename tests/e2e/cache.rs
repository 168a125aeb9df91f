//! The edge cache, with real functions behind it.

use std::thread;

use crate::harness::{Dev, Site, wait_for, wait_until};

/// Answers with a new number each time, with the headers that its query names. While `held`, it waits.
const COUNTER: &str = r#"
const state = Object.assign(globalThis, { runs: 0, held: undefined as undefined | PromiseWithResolvers<void> });
export default async (request: Request) => {
  const run = ++state.runs;
  await state.held?.promise;
  return new Response(`run ${run}`, { headers: [...new URL(request.url).searchParams] });
};
export const config = { path: "/cached/*", cache: "manual" };"#;

const CONTROL: &str = r#"
// The request that Netlify's library makes.
async function purgeCache({ tags }: { tags?: string[] }) {
  const response = await fetch("https://api.netlify.com/api/v1/purge", {
    method: "POST",
    headers: { authorization: `Bearer ${Netlify.env.get("NETLIFY_PURGE_API_TOKEN")}` },
    body: JSON.stringify({ site_id: Netlify.env.get("SITE_ID"), cache_tags: tags }),
  });
  if (!response.ok) throw new Error(await response.text());
}
export default async (request: Request, { params }) => {
  if (params.action === "hold") globalThis.held = Promise.withResolvers();
  if (params.action === "release") globalThis.held.resolve();
  if (params.action === "purge") await purgeCache(await request.json());
  return new Response(`${globalThis.runs} runs, ${globalThis.arrivals ?? 0} arrivals`);
};"#;

const FRONT: &str = r#"export default (_: Request, context) => {
  globalThis.arrivals = (globalThis.arrivals ?? 0) + 1;
  return context.next();
};"#;

fn serve() -> Dev {
    Site::new()
        .file("netlify/edge-functions/counter.ts", COUNTER)
        .function("control", "/control/:action", CONTROL)
        .function("front", "/cached/fronted", FRONT)
        .serve(&["--max-instances", "1", "--idle-timeout", "1h", "--cache-fill-timeout", "1h"])
}

/// The body, and what follows the cache's name in `Cache-Status`.
fn ask(dev: &Dev, path: &str) -> String {
    let reply = dev.get(path);
    let status = reply.header("cache-status").unwrap().strip_prefix("\"Netlify Edge\"; ").unwrap();
    format!("{}: {status}", reply.ok())
}

#[test]
fn concurrent_misses_share_one_fill() {
    let dev = serve();
    dev.get("/control/hold").ok();
    thread::scope(|scope| {
        let visit = || dev.get("/cached/fronted?cache-control=s-maxage=3600").ok();
        let visitors: Vec<_> = (0..20).map(|_| scope.spawn(visit)).collect();
        wait_until("all to arrive", || dev.get("/control/count").ok().ends_with(" 20 arrivals"));
        dev.get("/control/release").ok();
        assert!(visitors.into_iter().all(|visitor| visitor.join().unwrap() == "run 1"));
    });
    assert_eq!(dev.get("/control/count").ok(), "1 runs, 20 arrivals");
}

#[test]
fn a_stale_entry_is_served_while_one_request_refreshes_it() {
    let dev = serve();
    let path = "/cached/a?netlify-cdn-cache-control=max-age=0,stale-while-revalidate=3600";
    assert_eq!(ask(&dev, path), "run 1: fwd=miss");
    dev.get("/control/hold").ok();
    assert_eq!([1, 2, 3].map(|_| ask(&dev, path)), ["run 1: hit; fwd=stale"; 3]);
    wait_until("the refresh to start", || dev.get("/control/count").ok().starts_with("2 runs"));
    dev.get("/control/release").ok();
    let refreshed =
        wait_for("the refresh", || Some(dev.get(path)).filter(|reply| reply.ok() != "run 1"));
    assert_eq!(refreshed.ok(), "run 2");
    assert_eq!(refreshed.header("netlify-cdn-cache-control"), None);
    assert_eq!(refreshed.header("cache-control"), Some("public, max-age=0, must-revalidate"));

    let brief = "/cached/b?cache-control=max-age=1";
    dev.get(brief).ok();
    wait_until("the entry to expire", || ask(&dev, brief).ends_with(": fwd=stale"));
}

#[test]
fn purge_cache_removes_entries_by_tag_or_all_and_so_does_a_deploy() {
    let dev = serve();
    let paths =
        ["netlify-cache-tag=News,both&cache-tag=ignored", "cache-tag=sport,both", "x=untagged"]
            .map(|tags| format!("/cached/page?cache-control=max-age=3600&{tags}"));
    let hits = || paths.each_ref().map(|path| ask(&dev, path).ends_with("hit"));
    assert_eq!([hits(), hits()], [[false; 3], [true; 3]]);
    for (order, kept) in [
        (r#"{"tags":[]}"#, [true, true, true]),
        (r#"{"tags":["ignored"]}"#, [true, true, true]),
        (r#"{"tags":["news"]}"#, [false, true, true]),
        (r#"{"tags":["BOTH"]}"#, [false, false, true]),
        ("{}", [false, false, false]),
    ] {
        dev.request("POST", "/control/purge").body(order).send().ok();
        assert_eq!(hits(), kept, "{order}");
    }
    assert_eq!(dev.get(&paths[0]).header("netlify-cache-tag"), None);
    assert_eq!(dev.get(&paths[1]).header("cache-tag"), Some("sport,both"));
    dev.site.write("public/new.txt", "new");
    wait_until("the new deploy", || dev.get("/new.txt").status == 200);
    assert_eq!(hits(), [false; 3]);
}

#[test]
fn the_caches_global_varies_drops_cookies_and_works_after_the_response() {
    let source = r#"export default async (request: Request, context) => {
      const cache = await caches.open("pages");
      const found = await cache.match(request);
      if (found) return found;
      const headers = { "cache-control": "max-age=3600", vary: "x-team", "set-cookie": "secret=1" };
      const later = new Promise((resolve) => setTimeout(resolve, 50));
      context.waitUntil(later.then(() => cache.put(request, new Response(request.headers.get("x-team"), { headers }))));
      return new Response("missed");
    };"#;
    let dev = Site::new().function("page", "/page", source).serve(&[]);
    let ask = |team| dev.request("GET", "/page").header("x-team", team).send();
    for team in ["red", "blue"] {
        assert_eq!(ask(team).ok(), "missed");
        wait_until("the entry", || ask(team).ok() == team);
    }
    let hit = ask("red");
    assert_eq!((&*hit.ok(), hit.header("set-cookie")), ("red", None));
}
