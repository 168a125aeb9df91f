//! What is served. Every peer runs the same function, and must give the same body.

use std::{fs, path::Path};

use anyhow::Result;

use super::tools;

/// Where a site keeps its function.
pub(super) const FUNCTION: &str = "netlify/edge-functions/main.js";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Function,
    /// Its response is too long for the latency of a full queue to mean anything.
    Stream,
    File,
    CacheHit,
}

pub(super) struct Workload {
    /// In flags and keys, and the name of its site.
    pub(super) id: &'static str,
    pub(super) name: &'static str,
    pub(super) kind: Kind,
    /// Whether a target depends on it. The others are measured for less long.
    pub(super) judged: bool,
    pub(super) path: &'static str,
    function: Option<&'static str>,
    /// The static file at `path`.
    pub(super) file: Option<fn() -> String>,
    pub(super) expected: fn() -> String,
}

impl Workload {
    /// The page at `/` of a site that is made elsewhere.
    pub(super) const fn page(id: &'static str, expected: fn() -> String) -> Self {
        let (kind, function, file) = (Kind::Function, None, None);
        Self { id, name: id, kind, judged: true, path: "/", function, file, expected }
    }

    pub(super) fn host(&self) -> String {
        format!("{}.localhost", self.id)
    }

    pub(super) fn write_site(&self, dir: &Path) -> Result<()> {
        let write = |path: &Path, bytes: &[u8]| {
            let path = dir.join(path);
            fs::create_dir_all(path.parent().unwrap_or(dir))?;
            fs::write(path, bytes)
        };
        write("netlify.toml".as_ref(), b"[build]\npublish = \"public\"\n")?;
        fs::create_dir_all(dir.join("public"))?;
        if let Some(file) = self.file {
            write(format!("public{}", self.path).as_ref(), file().as_bytes())?;
        }
        let Some(function) = self.function else { return Ok(()) };
        let cache = if self.kind == Kind::CacheHit { "manual" } else { "off" };
        let config =
            format!("export const config = {{ path: {:?}, cache: {cache:?} }};", self.path);
        write(FUNCTION.as_ref(), format!("{function}\n{config}\n").as_bytes())?;
        if function.contains("/hono/") {
            let modules = tools::HONO.unpacked()?.join("dist");
            let is_module = |file: &&_| is_script(file) && !Path::starts_with(file, "cjs");
            for file in tools::files_under(&modules)?.iter().map(AsRef::as_ref).filter(is_module) {
                write(&Path::new("hono").join(file), &fs::read(modules.join(file))?)?;
            }
        }
        Ok(())
    }
}

pub(super) fn is_script(file: &Path) -> bool {
    file.extension().is_some_and(|ending| ending == "js")
}

pub(super) const ALL: [&Workload; 8] =
    [&HELLO, &FILE, &CACHE_HIT, &MIDDLEWARE, &HEADER, &TRANSFORM, &HONO, &STREAM];

pub(super) const HELLO: Workload = Workload {
    id: "hello",
    name: "Hello",
    kind: Kind::Function,
    judged: true,
    path: "/hello",
    function: Some(r#"export default () => new Response("Hello, world!");"#),
    file: None,
    expected: || "Hello, world!".into(),
};

pub(super) const FILE: Workload = Workload {
    id: "static",
    name: "Static file",
    kind: Kind::File,
    judged: true,
    path: "/file.txt",
    function: None,
    file: Some(kibibyte),
    expected: kibibyte,
};

const CACHE_HIT: Workload = Workload {
    id: "cache",
    name: "Cache hit",
    kind: Kind::CacheHit,
    judged: true,
    path: "/cached",
    function: Some(
        r#"const headers = { "cache-control": "public, s-maxage=3600" };
           export default () => new Response("0123456789abcde\n".repeat(64), { headers });"#,
    ),
    file: None,
    expected: kibibyte,
};

const MIDDLEWARE: Workload = Workload {
    id: "middleware",
    name: "Middleware",
    kind: Kind::Function,
    judged: false,
    function: Some(
        r#"export default (request) => {
             if (request.headers.has("x-banned")) return new Response(null, { status: 403 });
           };"#,
    ),
    ..FILE
};

const HEADER: Workload = Workload {
    id: "header",
    name: "Header",
    function: Some(
        r#"export default async (request, context) => {
             const origin = await context.next();
             const response = new Response(origin.body, origin);
             response.headers.set("x-frame-options", "deny");
             return response;
           };"#,
    ),
    ..MIDDLEWARE
};

const TRANSFORM: Workload = Workload {
    id: "transform",
    name: "Transform",
    kind: Kind::Function,
    judged: true,
    path: "/page.txt",
    function: Some(
        r#"export default async (request, context) => {
             const page = await (await context.next()).text();
             return new Response(page.replaceAll("{{name}}", "a reader"));
           };"#,
    ),
    file: Some(page),
    expected: || page().replace("{{name}}", "a reader"),
};

const HONO: Workload = Workload {
    id: "hono",
    name: "Hono",
    kind: Kind::Function,
    judged: true,
    path: "/users/42",
    function: Some(
        r#"import { Hono } from "../../hono/index.js";
           const app = new Hono();
           app.use(async (c, next) => {
             await next();
             c.header("x-frame-options", "deny");
           });
           app.get("/", (c) => c.text("Home"));
           app.post("/users", (c) => c.body(null, 201));
           app.get("/users/:id", (c) => c.json({ id: c.req.param("id"), name: "A reader" }));
           export default (request) => app.fetch(request);"#,
    ),
    file: None,
    expected: || r#"{"id":"42","name":"A reader"}"#.into(),
};

/// `?mib=` gives another length.
pub(super) const STREAM: Workload = Workload {
    id: "stream",
    name: "Stream",
    kind: Kind::Stream,
    judged: true,
    path: "/stream",
    function: Some(
        r#"const chunk = new TextEncoder().encode("x".repeat(65536));
           export default (request) => {
             let left = 16 * Number(new URL(request.url).searchParams.get("mib") ?? 10);
             const pull = (stream) => left-- > 0 ? stream.enqueue(chunk) : stream.close();
             return new Response(new ReadableStream({ pull }));
           };"#,
    ),
    file: None,
    expected: || "x".repeat(10 << 20),
};

fn kibibyte() -> String {
    "0123456789abcde\n".repeat(64)
}

/// 50,000 bytes, with 50 places to fill in.
fn page() -> String {
    format!("<p>{{{{name}}}}{}</p>\n", "word".repeat(246)).repeat(50)
}
