//! Apps installed from npm. These tests need Node and npm, and the registry on their first run.

use std::{
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use serde_json::json;
use tindra_protocol::Digest;

use crate::harness::{Cluster, Dev, METRICS, Reply, Site, scaled_flag, skip};

/// A copy of the fixture, installed and built.
pub(crate) fn installed(name: &str) -> Option<Site> {
    install(name).map(Site::copy_of)
}

/// The same with no copy, which the lab is too slow to make. The test must not change it.
pub(crate) fn installed_in_place(name: &str) -> Option<Site> {
    let (kept, site) = (install(name)?, Site::bare());
    fs::remove_dir(site.path()).unwrap();
    symlink(kept, site.path()).unwrap();
    Some(site)
}

/// Into a folder under `target/`, which is kept until the fixture changes.
fn install(name: &str) -> Option<PathBuf> {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures").join(name);
    let name = fixture.file_name().unwrap().display();
    let kept = Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join(format!("npm-{name}-{}", fingerprint(&fixture).short()));
    if !kept.exists() {
        if Command::new("npm").arg("--version").stdout(Stdio::null()).status().is_err() {
            skip("npm is not installed");
            return None;
        }
        let draft = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        run(Command::new("cp").arg("-RT").arg(&fixture).arg(draft.path()));
        run(npm().args(["ci", "--ignore-scripts"]).current_dir(&draft));
        run(npm().args(["run", "build", "--if-present"]).current_dir(&draft));
        // Another run may have got there first.
        assert!(fs::rename(&draft, &kept).is_ok() || kept.exists());
    }
    Some(kept)
}

/// With the Node that functions run on, which is new enough for every framework.
pub(crate) fn npm() -> Command {
    let (node, path) = (tindra_images::node(None).unwrap(), env::var_os("PATH").unwrap());
    let folders = node.parent().map(Path::to_owned).into_iter().chain(env::split_paths(&path));
    let mut npm = Command::new("npm");
    npm.env("PATH", env::join_paths(folders).unwrap()).env("TINDRA", env!("CARGO_BIN_EXE_tindra"));
    npm.envs(["ASTRO_TELEMETRY_DISABLED", "NEXT_TELEMETRY_DISABLED"].map(|name| (name, "1")));
    npm
}

fn fingerprint(path: &Path) -> Digest {
    let Ok(entries) = fs::read_dir(path) else { return Digest::of(fs::read(path).unwrap()) };
    let mut entries: Vec<_> = entries
        .flatten()
        .map(|entry| format!("{:?} {}", entry.file_name(), fingerprint(&entry.path())))
        .collect();
    entries.sort();
    Digest::of(entries.join("\n"))
}

#[track_caller]
fn run(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

/// Asserts that `early` arrives while the app holds `late` back, which it does until `/release` is posted.
fn assert_streams(dev: &Dev, path: &str, early: &str, late: &str) {
    let mut stream = dev.request("GET", path).stream();
    stream.read_until(early);
    assert!(!stream.reply.text().contains(late));
    assert_eq!(dev.request("POST", "/release").send().ok(), "released");
    assert!(stream.finish().unwrap().text().contains(late));
}

#[test]
fn hono_serves_pages_forms_and_streams() {
    let Some(site) = installed("hono") else { return };
    let dev = site.serve(&[]);
    assert_eq!(dev.get("/greet/%C3%85sa%3C").ok(), "<h1>Hello, Åsa&lt;</h1>");
    assert_eq!(dev.get("/static.html").ok(), "<h1>static page</h1>\n");
    assert_eq!(dev.get("/nowhere").status, 404);
    dev.wait_for_log("GET /nowhere");

    let form = "--x\r\ncontent-disposition: form-data; name=\"name\"\r\n\r\nAda\r\n\
                --x\r\ncontent-disposition: form-data; name=\"file\"; filename=\"a.txt\"\r\n\r\nnotes\r\n--x--\r\n";
    let reply = dev
        .request("POST", "/form")
        .header("content-type", "multipart/form-data; boundary=x")
        .body(form)
        .send();
    assert_eq!(reply.json(), json!({ "name": "Ada", "file": "notes" }));
    assert_eq!(reply.header("set-cookie"), Some("name=Ada; Path=/"));

    assert_streams(&dev, "/stream", "first ", "second");
}

#[test]
fn sveltekit_serves_pages_forms_and_streams() {
    let Some(site) = installed("sveltekit") else { return };
    check_sveltekit(&site);
    // Now with the adapter's defaults, which make a serverless function.
    run(npm().args(["run", "build"]).env("SERVERLESS", "1").current_dir(site.path()));
    assert!(!site.path().join(".netlify/edge-functions/manifest.json").exists());
    check_sveltekit(&site);
}

fn check_sveltekit(site: &Site) {
    let dev = site.serve(&["--env", "GREETING=hej"]);
    let page = dev.request("GET", "/").header("cookie", "name=Ada").send().ok();
    assert!(page.contains("<h1>hej, Ada</h1>"), "{page}");
    assert!(dev.get("/about").ok().contains("Made ahead of time"));
    assert_eq!(dev.get("/note.txt").ok(), "plain text\n");
    assert_eq!(dev.get("/nowhere").status, 404);

    let script = page.split('"').find(|part| part.starts_with("./_app/immutable/")).unwrap();
    let script = dev.get(&script[1..]);
    assert_eq!(script.status, 200);
    assert!(script.header("cache-control").unwrap().contains("immutable"));

    let post = |form: &str| -> Reply {
        let request =
            dev.request("POST", "/").header("origin", &dev.url("")).header("accept", "text/html");
        request.header("content-type", "application/x-www-form-urlencoded").body(form).send()
    };
    let signed = post("name=Grace");
    assert!(signed.ok().contains("signed by Grace"));
    assert!(signed.header("set-cookie").unwrap().starts_with("name=Grace;"));
    let refused = post("name=");
    assert!(refused.status == 400 && refused.text().contains("a name is needed"));

    assert_streams(&dev, "/later", "still waiting", "the late part");
}

#[test]
fn native_addon_runs_at_deploy_and_in_an_instance() {
    let Some(site) = installed("addon") else { return };
    let dev = site.serve(&[]);
    // The path is the CRC-32 of "route", and the answer is that algorithm's standard check value.
    assert_eq!(dev.request("POST", "/2c42079").body("123456789").send().ok(), "cbf43926");
    let serverless = dev.request("POST", "/.netlify/functions/checksum").body("123456789");
    assert_eq!(serverless.send().ok(), "cbf43926");
}

pub(crate) const ASTRO: &str = "../../examples/astro";

#[test]
fn astro_is_deployed_with_its_stock_adapter() {
    let Some(site) = installed_in_place(ASTRO) else { return };
    let cluster = Cluster::start(1);
    cluster.deploy(&site, "astro");
    assert!(cluster.get("astro", "/").ok().contains("Hello, stranger"));
    assert!(cluster.get("astro", "/about/").ok().contains("Made at build time"));
    assert_eq!(cluster.get("astro", "/nowhere").status, 404);
    assert_eq!(cluster.get("astro", "/time").ok(), cluster.get("astro", "/time").ok());

    let post = cluster.request(0, "POST", "astro", "/").header("origin", "http://astro.localhost");
    let posted =
        post.header("content-type", "application/x-www-form-urlencoded").body("name=Ada").send();
    assert!(posted.ok().contains("Hello, Ada"));
    assert!(posted.header("set-cookie").unwrap().starts_with("name=Ada;"));
}

#[test]
#[ignore = "needs a microVM"]
fn astro_answers_from_a_restored_microvm() {
    let Some(site) = installed_in_place(ASTRO) else { return };
    let dev = site.serve(&[&METRICS[..], &["--idle-timeout", &scaled_flag(100)]].concat());
    assert!(dev.get("/").ok().contains("Hello, stranger"));
    // Node's generic snapshot, and the service's.
    dev.wait_for_snapshots(2.0);
    dev.wait_for_zero_instances();
    let woken = dev.request("GET", "/").header("cookie", "name=Ada").send();
    assert_eq!(woken.start_kind(), "restored");
    assert!(woken.ok().contains("Hello, Ada"));

    // A body this long is pulled from the edge, so the instance has to dial its host.
    let post = dev.request("POST", "/").header("origin", &dev.url(""));
    let form = format!("padding={}&name=Grace", "x".repeat(200_000));
    let posted = post.header("content-type", "application/x-www-form-urlencoded").body(form).send();
    assert!(posted.ok().contains("Hello, Grace"));
}
