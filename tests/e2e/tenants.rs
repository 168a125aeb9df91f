//! Two sites with the same code on one `tindra up`, neither of which gets anything of the other's.
//!
//! Each refusal stands beside the same thing done by the rightful site, which must work.

use std::{fs, process::Output};

use serde_json::Value;

use crate::harness::{Dev, Reply, Site, isolation, scaled_flag, tindra, wait_until};

const STATE: &str = r#"let kept = "";
export default async (request: Request, { params }) => {
    const note = new URL(request.url).searchParams.get("note");
    const cache = await caches.open("notes");
    const key = "http://shop.localhost/note";
    if (params.action === "keep") {
        console.log(kept = note);
        Deno.writeTextFileSync("/tmp/note", note);
        await cache.put(key, new Response(note, { headers: { "cache-control": "max-age=3600" } }));
    }
    if (params.action === "variables") return Response.json(Deno.env.toObject());
    if (params.action === "purge") {
        const body = JSON.stringify({ site_id: note, site_slug: "shop" });
        return await fetch("https://api.netlify.com/api/v1/purge", { method: "POST", body });
    }
    const file = await Deno.readTextFile("/tmp/note").catch(() => "");
    return Response.json([kept, file, await (await cache.match(key))?.text() ?? ""]);
};"#;

const CACHED: &str = r#"export default () => new Response(crypto.randomUUID(), {
    headers: { "cache-control": "s-maxage=3600", "netlify-cache-id": "page" },
});
export const config = { path: "/cached", cache: "manual" };"#;

/// With `?lend` it shows its request's token and stays open. With `?token=` it uses that one instead.
const BORROW: &str = r#"const parse = JSON.parse;
const tokens = new Map();
JSON.parse = (text, reviver) => {
    const call = parse(text, reviver);
    if (call?.token && call.chain) {
        call.token = new URL(call.url).searchParams.get("token") ?? call.token;
        tokens.set(call.id, call.token);
    }
    return call;
};
export default async (request: Request, context) => {
    if (new URL(request.url).searchParams.has("lend")) {
        const line = new TextEncoder().encode(encodeURIComponent(tokens.get(context.requestId)) + "\n");
        return new Response(new ReadableStream({ start: (stream) => stream.enqueue(line) }));
    }
    try {
        return new Response(await (await context.next()).text());
    } catch (error) {
        return new Response(error.message, { status: 403 });
    }
};"#;

/// A site, and whoever holds a token.
#[derive(Clone)]
struct Tenant<'a> {
    server: &'a Dev,
    site: &'static str,
    token: String,
}

impl Tenant<'_> {
    fn attempt(&self, words: &str) -> Output {
        let mut command = tindra();
        command.env("TINDRA_API", self.server.wait_for_log("API on ").replace("API on ", ""));
        command.env("TINDRA_TOKEN", self.token.trim()).env("TINDRA_SITE", self.site);
        command.args(words.split(' ')).output().unwrap()
    }

    #[track_caller]
    fn run(&self, words: &str) -> String {
        let output = self.attempt(words);
        assert!(output.status.success(), "{words}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn field(&self, words: &str, name: &str) -> String {
        let said: Value = serde_json::from_str(&self.run(&format!("{words} --json"))).unwrap();
        said[name].as_str().unwrap_or_else(|| panic!("no {name} in {said}")).into()
    }

    fn host(&self) -> String {
        format!("{}.localhost", self.site)
    }

    fn get(&self, path: &str) -> Reply {
        self.server.request("GET", path).header("host", &self.host()).send()
    }
}

#[test]
fn one_site_gets_nothing_of_anothers() {
    let (home, mut command) = (Site::bare(), tindra());
    command.args(["up", "--isolation", &isolation(), "--pool-size", "0", "--max-instances", "1"]);
    command.args(["--load-timeout", &scaled_flag(60_000), "--idle-timeout", "1h"]);
    command.args(["--busy-timeout", &scaled_flag(30_000)]);
    command.args(["--listen", "0", "--api-listen", "0", "--data-dir"]).arg(home.data_dir());
    let server = home.run(command);
    server.wait_for_log("Ready in");

    let code = Site::new()
        .function("state", "/state/:action", STATE)
        .function("borrow", "/private.txt", BORROW)
        .file("netlify/edge-functions/cached.ts", CACHED);
    let [(shop, deploy), (blog, _)] = ["shop", "blog"].map(|site| {
        let token = fs::read_to_string(home.data_dir().join("admin.token")).unwrap();
        let admin = Tenant { server: &server, site, token };
        admin.run(&format!("sites create {site}"));
        let token = admin.run(&format!("tokens create {site} --site {site}"));
        let owner = Tenant { token, ..admin };
        code.write("public/private.txt", format!("the {site}'s file"));
        let deploy = owner.field(&format!("deploy {} --prod", code.path().display()), "id");
        (owner, deploy)
    });

    // These come before the variables, while nothing but the site tells the two functions apart.
    memory_files_and_logs(&shop, &blog, &deploy);
    next_tokens(&shop, &blog);
    cached_responses(&shop, &blog);
    variables(&shop, &blog);
    api_tokens(&shop, &blog, &deploy);
}

fn memory_files_and_logs(shop: &Tenant, blog: &Tenant, deploy: &str) {
    let kept = shop.get("/state/keep?note=receipt");
    assert_eq!(blog.get("/state/show").ok(), r#"["","",""]"#);
    blog.get("/state/keep?note=draft").ok();
    assert_eq!(shop.get("/state/show").ok(), r#"["receipt","receipt","receipt"]"#);

    wait_until("both logs", || {
        shop.run("logs").contains("receipt") && blog.run("logs").contains("draft")
    });
    assert!(!shop.run("logs").contains("draft"));
    let request = kept.header("x-nf-request-id").unwrap();
    for words in ["logs", &format!("logs --request {request}"), &format!("logs --deploy {deploy}")]
    {
        assert!(shop.run(words).contains("receipt"), "{words}");
        assert!(!String::from_utf8_lossy(&blog.attempt(words).stdout).contains("receipt"));
    }
}

fn next_tokens(shop: &Tenant, blog: &Tenant) {
    let lend = shop.server.request("GET", "/private.txt?lend");
    let mut open = lend.header("host", &shop.host()).stream();
    open.read_until("\n");
    let borrow = format!("/private.txt?token={}", open.reply.text().trim());
    let refused = blog.get(&borrow);
    assert_eq!(refused.status, 403, "{}", refused.text());
    assert!(refused.text().contains("the token is not this request's"), "{}", refused.text());
    assert_eq!(shop.get(&borrow).ok(), "the shop's file");
    assert_eq!(blog.get("/private.txt").ok(), "the blog's file");
}

fn cached_responses(shop: &Tenant, blog: &Tenant) {
    let page = |tenant: &Tenant| tenant.get("/cached").ok();
    let settled = |tenant: &Tenant| {
        wait_until("an entry", || page(tenant) == page(tenant));
        page(tenant)
    };
    let shops = settled(shop);
    let id = shop.get("/state/variables").json()["SITE_ID"].as_str().unwrap().to_owned();
    let by_function = || assert_eq!(blog.get(&format!("/state/purge?note={id}")).status, 202);
    let by_owner = || _ = blog.run("purge");
    for purge in [&by_function as &dyn Fn(), &by_owner] {
        let blogs = settled(blog);
        assert_ne!(blogs, shops);
        purge();
        wait_until("the purge", || page(blog) != blogs);
        assert_eq!(page(shop), shops);
    }
}

fn variables(shop: &Tenant, blog: &Tenant) {
    shop.run("env set TILL=hunter2");
    wait_until("the variable", || shop.get("/state/variables").ok().contains("hunter2"));
    assert!(!blog.get("/state/variables").ok().contains("hunter2"));
    assert!(shop.run("env list --values").contains("hunter2"));
    assert!(!blog.run("env list --values").contains("hunter2"));
}

fn api_tokens(shop: &Tenant, blog: &Tenant, deploy: &str) {
    let stranger = Tenant { site: shop.site, ..blog.clone() };
    let publish = format!("deploys publish {deploy}");
    let reads = ["sites show", "env get TILL", "logs", "stats", "deploys", "explain / --site shop"];
    for words in reads.into_iter().chain(["purge", "env set TILL=empty", &publish]) {
        let refused = stranger.attempt(words);
        assert_eq!((refused.status.code(), &*refused.stdout), (Some(1), &b""[..]), "{words}");
        shop.run(words);
    }
    assert!(!blog.attempt(&publish).status.success());
    assert_eq!(blog.get("/private.txt").ok(), "the blog's file");
    assert!(shop.run("sites").contains("shop") && !blog.run("sites").contains("shop"));
}
