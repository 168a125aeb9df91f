//! Apps installed from npm. These tests need Node and npm, and the registry on their first run.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
};

use serde_json::json;
use tindra_protocol::Digest;

use crate::harness::{Dev, Reply, Site, skip};

/// The fixture, installed and built. That is kept under `target/` until the fixture changes.
pub(crate) fn installed(name: &str) -> Option<Site> {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures").join(name);
    let kept = Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join(format!("npm-{name}-{}", fingerprint(&fixture).short()));
    if !kept.exists() {
        if Command::new("npm").arg("--version").stdout(Stdio::null()).status().is_err() {
            skip("npm is not installed");
            return None;
        }
        let draft = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        run(Command::new("cp").arg("-RT").arg(&fixture).arg(draft.path()));
        run(Command::new("npm").args(["ci", "--ignore-scripts"]).current_dir(&draft));
        run(Command::new("npm").args(["run", "build", "--if-present"]).current_dir(&draft));
        // Another run may have got there first.
        assert!(fs::rename(&draft, &kept).is_ok() || kept.exists());
    }
    Some(Site::copy_of(kept))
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
}
