//! `tindra dev` itself: starting, reloading, failing and stopping.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    process::Command,
    thread,
};

use nix::sys::signal::Signal;

use crate::harness::{Site, in_microvm, skip, tindra, wait_for, wait_until};

fn answering(expression: &str) -> String {
    format!("export default () => new Response({expression});")
}

fn hello() -> Site {
    Site::new().function("hello", "/hello", &answering("'hello'"))
}

#[test]
fn every_kind_of_edit_shows_on_the_next_request() {
    let site = hello();
    let dev = site.serve(&["--env", "FLAG=flag"]);
    for version in 0..3 {
        site.write_function("hello", "/hello", &answering(&format!("'version {version}'")));
        assert_eq!(dev.get("/hello").ok(), format!("version {version}"));
    }

    // Saved by rename, and importing from a folder that is new.
    site.write("lib/deep/word.ts", "export default 'first';");
    let source = answering("[word, Netlify.env.get('FILE'), Netlify.env.get('FLAG')].join()");
    site.write(
        "draft",
        format!(
            "import word from '../../lib/deep/word.ts';\n{source}\n\
             export const config = {{ path: '/hello' }};"
        ),
    );
    fs::rename(site.path().join("draft"), site.path().join("netlify/edge-functions/hello.ts"))
        .unwrap();
    assert_eq!(dev.get("/hello").ok(), "first,,flag");
    site.write("lib/deep/word.ts", "export default 'second';");
    assert_eq!(dev.get("/hello").ok(), "second,,flag");
    site.write(".env", "FILE=file\nFLAG=overridden\n");
    assert_eq!(dev.get("/hello").ok(), "second,file,flag");

    site.write("public/new/page.txt", "page");
    assert_eq!(dev.get("/new/page.txt").ok(), "page");
    site.write("netlify.toml", "[build]\npublish = 'public/new'\n");
    assert_eq!(dev.get("/page.txt").ok(), "page");
    fs::remove_file(site.path().join("netlify/edge-functions/hello.ts")).unwrap();
    assert_eq!(dev.get("/hello").status, 404);

    for version in 0..10 {
        site.write("public/new/page.txt", version.to_string());
        assert_eq!(dev.get("/page.txt").ok(), version.to_string());
    }
    // The release's two images, and one file for each of the last three versions.
    let objects = || fs::read_dir(site.data_dir().join("blobs")).unwrap().count();
    wait_until("old objects to be removed", || objects() <= 5);
}

#[test]
fn a_broken_edit_is_reported_at_once_and_the_last_good_version_serves() {
    let site = hello();
    let dev = site.serve(&[]);
    site.write_function("hello", "/hello", "// one\n// two\nexport default ( => 1;");
    dev.wait_for_log("hello.ts:3");
    assert_eq!(dev.get("/hello").ok(), "hello");

    site.write_function("hello", "/hello", &answering("'mended'"));
    assert_eq!(dev.get("/hello").ok(), "mended");

    site.write("netlify.toml", "[build]\npublish = \n");
    assert_eq!(dev.get("/hello").ok(), "mended");
    dev.wait_for_log("netlify.toml:2");
}

#[test]
fn early_requests_wait_for_the_build_and_logs_are_labelled_text() {
    let source = r#"export default (_, { requestId }) => {
        console.log("clear\x1b[2J\rscreen\nerror: second line");
        return new Response(requestId);
    };"#;
    // A URL import holds the first build for as long as this test likes.
    let modules = TcpListener::bind("127.0.0.1:0").unwrap();
    modules.set_nonblocking(true).unwrap();
    let import = format!("import 'http://{}/slow.js';", modules.local_addr().unwrap());
    let dev = Site::new().function("noisy", "/noisy", &(import + source)).spawn(&[]);
    let (mut download, _) = wait_for("the import", || modules.accept().ok());
    let request = dev.request("GET", "/noisy");
    let early = thread::spawn(|| request.send());
    let connected = format!(":{:04X} 01 ", dev.address().port());
    wait_until("the request", || dev.process().read("net/tcp").contains(&connected));
    assert!(!early.is_finished() && !dev.log().contains("Ready"));
    let module = "HTTP/1.1 200 OK\r\ncontent-type: text/javascript\r\ncontent-length: 1\r\n\r\n;";
    BufReader::new(&download).lines().find(|line| line.as_ref().unwrap().is_empty());
    download.write_all(module.as_bytes()).unwrap();

    let id = early.join().unwrap().ok();
    assert_eq!(dev.wait_for_log("clear"), format!(r"[noisy {id}] clear\u{{1b}}[2J\rscreen"));
    assert_eq!(dev.wait_for_log("second line"), format!("[noisy {id}] error: second line"));
}

#[test]
fn flags_reach_the_function_and_an_endless_response_does_not_hold_up_the_stop() {
    let about = "[geo.city, server.region, deploy.context, site.name, site.url, \
                 ...['DENO_REGION', 'SITE_NAME', 'URL', 'A'].map((name) => Netlify.env.get(name))]";
    let about =
        format!("export default (_, {{ geo, server, deploy, site }}) => Response.json({about});");
    let endless =
        "new ReadableStream({ start: (out) => out.enqueue(new TextEncoder().encode('begun')) })";
    let site = Site::new().function("about", "/about", &about).function(
        "endless",
        "/endless",
        &answering(endless),
    );
    let flags =
        r#"--geo {"city":"Umeå"} --region north --context staging --env A=b=c --drain-timeout 24h"#;
    let dev = site.serve(&flags.split(' ').collect::<Vec<_>>());
    let url = dev.url("");
    let expected = ["Umeå", "north", "staging", "site", &url, "north", "site", &url, "b=c"];
    assert_eq!(dev.get("/about").json(), serde_json::json!(expected));

    let mut response = dev.request("GET", "/endless").stream();
    response.read_until("begun");
    assert!(dev.stop_with(Signal::SIGTERM).status.success());
    assert!(response.finish().is_err(), "a body that was cut short must not look whole");
}

#[test]
fn a_busy_port_is_one_error_before_anything_starts() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for flag in ["--listen", "--tls-listen"] {
        let ended = hello().spawn(&[flag, &address]).wait();
        let error = ended.only_error();
        assert!(error.contains(&address) && error.contains("in use"), "{error}");
        assert_eq!(ended.log.lines().count(), 1, "{}", ended.log);
    }
}

#[test]
fn a_bad_netlify_toml_is_one_error_with_its_line() {
    let ended =
        hello().file("netlify.toml", "[build]\npublish = 'public'\n[[oops\n").spawn(&[]).wait();
    assert!(ended.only_error().contains("netlify.toml:3"), "{}", ended.log);
}

#[test]
fn a_module_that_does_not_load_is_one_error_with_its_line() {
    let source = "export default () => {};\nthrow new Error('not today');";
    let ended = hello().function("bad", "/bad", source).spawn(&[]).wait();
    let error = ended.only_error();
    assert!(error.contains("bad.ts:2") && error.contains("not today"), "{error}");
}

#[test]
fn wrong_usage_exits_with_2_and_a_missing_site_with_1() {
    let code = |arguments: &[&str]| tindra().args(arguments).output().unwrap().status.code();
    for flags in [["--env", "NO_VALUE"], ["--idle-timeout", "soon"], ["--max-requests", "0"]] {
        assert_eq!(code(&[&["dev", "/no/such/site"], &flags[..]].concat()), Some(2), "{flags:?}");
    }
    assert_eq!(code(&["dev", "/no/such/site"]), Some(1));
}

#[test]
fn a_data_folder_is_private_locked_and_usable_after_a_kill() {
    let site = hello();
    let first = site.serve(&[]);
    assert_eq!(first.get("/hello").ok(), "hello");
    assert_eq!(fs::metadata(site.data_dir()).unwrap().permissions().mode() & 0o777, 0o700);
    let data_dir = site.data_dir();
    let second = hello().spawn(&["--data-dir", data_dir.to_str().unwrap()]).wait();
    assert!(second.only_error().contains("another tindra"), "{}", second.log);

    assert!(!first.descendants().is_empty());
    first.stop_with(Signal::SIGKILL);
    let third = site.serve(&[]);
    assert_eq!(third.get("/hello").ok(), "hello");
    assert!(third.stop_with(Signal::SIGINT).status.success());
}

#[test]
fn a_data_folder_inside_the_site_is_not_published() {
    let site = Site::bare().file("index.html", "home");
    let dev = site.serve(&["--data-dir", site.path().join("state").to_str().unwrap()]);
    assert!(site.path().join("state/keys/edge").exists());
    assert_eq!(dev.get("/").ok(), "home");
    assert_eq!(dev.get("/state/keys/edge").status, 404);
}

#[test]
fn a_signal_during_the_first_build_leaves_nothing() {
    let site = Site::new().function("stuck", "/", "export default () => {};\nfor (;;);");
    let dev = site.spawn(&[]);
    wait_until("the build", || dev.descendants().iter().any(|process| process.name == "deno"));
    assert!(dev.stop_with(Signal::SIGTERM).status.success());
}

#[test]
fn copies_with_no_flags_run_side_by_side() {
    if in_microvm() {
        return skip(
            "defaults do not depend on the isolation, and these copies would start unseeded",
        );
    }
    let site = hello();
    let copies = ["one", "two"].map(|name| {
        let mut command = site.dev_command();
        command.args(["--env", &format!("COPY={name}")]);
        site.run(command)
    });
    site.write_function("hello", "/hello", &answering("Netlify.env.get('COPY')"));
    assert_eq!(copies.each_ref().map(|dev| dev.get("/hello").ok()), ["one", "two"]);
}

#[test]
fn with_no_init_beside_it_the_program_is_its_own() {
    if in_microvm() {
        return skip("it would build a second runtime image, which is too slow in the lab");
    }
    let site = hello();
    let alone = site.root().join("tindra");
    let copied = Command::new("cp").arg("-p").arg(tindra().get_program()).arg(&alone).status();
    assert!(copied.unwrap().success());
    let mut command = Command::new(alone);
    command.args(site.dev_command().get_args()).arg("--data-dir").arg(site.data_dir());
    assert_eq!(site.run(command).get("/hello").ok(), "hello");
}
