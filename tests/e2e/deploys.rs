//! `tindra deploy`, `rollback` and `control`, against real clusters.

use std::{
    fs,
    process::{Output, Stdio},
    thread,
};

use serde_json::{Value, json};

use crate::harness::{Plan, Postgres, Request, S3Server, Site, tindra, wait_until};

/// The function answers with its own version and the static file's, so a mixed deploy shows.
fn write_version(site: &Site, version: &str) {
    let source = format!(
        r#"export default async (_, context) =>
            new Response(`{version} ${{await (await context.next()).text()}}${{Netlify.env.get("MARK") ?? ""}}`);"#
    );
    site.write_function("page", "/page.txt", &source);
    site.write("public/page.txt", version);
}

fn deploy_words<'a>(path: &'a str, more: &[&'a str]) -> Vec<&'a str> {
    [&["deploy", path, "--site", "shop"], more].concat()
}

fn host_of(url: &Value) -> &str {
    url.as_str().unwrap().trim_start_matches("http://")
}

#[track_caller]
fn failed(output: Output, code: i32, words: &str) {
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(code) && errors.contains(words),
        "{}: {errors}",
        output.status
    );
    assert!(output.stdout.is_empty());
}

#[test]
fn deploys_and_rollbacks_under_load_lose_no_request_and_mix_no_versions() {
    let cluster = Plan { edges: 2, agents: 2, ..Plan::default() }.start();
    let site = Site::new().file("public/same.txt", "never changes");
    let path = site.path().to_str().unwrap().to_owned();
    let serves = |text: &str| {
        for edge in 0..2 {
            assert_eq!(cluster.request(edge, "GET", "shop", "/page.txt").send().ok(), text);
        }
    };
    let at = |host: &str| {
        Request::new(cluster.edge_address(1), "GET", "/page.txt").header("host", host).send()
    };
    write_version(&site, "v1");
    let first = cluster.deploy(&site, "shop");
    assert_eq!((&first["uploaded"], &first["edges"]), (&json!(3), &json!(2)));
    serves("v1 v1");
    let settings = json!({ "server_timing": true }).to_string();
    assert_eq!(cluster.api("PUT", "/v1/sites/shop/settings").body(settings).send().status, 204);
    let load = cluster.load("shop", "/page.txt");

    write_version(&site, "v2");
    let second = cluster.deploy(&site, "shop");
    assert_eq!(second["uploaded"], 2, "the changed file and the image");
    assert_eq!(second["lagging"], json!([]));
    serves("v2 v2");
    assert_eq!(at(host_of(&first["preview_url"])).error(), Some("deploy_closed"));
    load.wait_for_more(10);

    write_version(&site, "v3");
    let preview = cluster.run(&deploy_words(&path, &[]));
    assert_eq!(at(host_of(&preview.trim().into())).ok(), "v3 v3");

    // It loads where it is built, and fails only where it is to run.
    let stuck = r#"if (Netlify.env.get("DENO_REGION")) throw new Error("not here");
                   export default () => new Response("v4");"#;
    site.write_function("page", "/page.txt", stuck);
    failed(
        cluster.tindra(&deploy_words(&path, &["--prod"])).output().unwrap(),
        1,
        "Error: not here",
    );
    serves("v2 v2");

    let back: Value =
        serde_json::from_str(&cluster.run(&["rollback", "--site", "shop", "--json"])).unwrap();
    assert_eq!((&back["id"], &back["from"]), (&first["id"], &second["id"]));
    serves("v1 v1");
    load.wait_for_more(10);

    let change = cluster.api("PATCH", "/v1/sites/shop/variables");
    assert_eq!(change.body(json!({ "MARK": "!" }).to_string()).send().status, 204);
    serves("v1 v1!");
    assert_eq!(cluster.api("PUT", "/v1/sites/shop/domains/www.example.test").send().status, 204);
    assert_eq!(at("www.example.test").ok(), "v1 v1!");
    load.wait_for_more(10);

    let tally = load.finish();
    tally.assert_clean();
    let mut seen: Vec<_> = tally.replies.iter().map(|sample| sample.reply.ok()).collect();
    seen.sort();
    seen.dedup();
    assert_eq!(seen, ["v1 v1", "v1 v1!", "v2 v2"]);
    let mut fresh = tally.replies.iter().filter(|sample| sample.reply.ok() == "v2 v2");
    assert!(fresh.all(|sample| ["warm", "thawed"].contains(&sample.reply.start_kind())));
}

/// The settings with which several control planes share one store.
pub(crate) fn shared_store(postgres: &Postgres, s3: &S3Server, dir: &std::path::Path) -> String {
    s3.create_bucket("tindra");
    format!(
        "database = {:?}\nkey_file = {:?}\n[s3]\nbucket = 'tindra'\nendpoint = {:?}\n\
         access_key_id = {:?}\nsecret_access_key = {:?}",
        postgres.create_database("tindra"),
        dir.join("master.key"),
        s3.endpoint(),
        S3Server::KEY_ID,
        S3Server::SECRET,
    )
}

#[test]
fn killing_one_of_two_replicas_mid_deploy_loses_no_acknowledged_deploy() {
    let Some(postgres) = Postgres::start() else { return };
    let Some(s3) = S3Server::start() else { return };
    let site = Site::new();
    let control = shared_store(&postgres, &s3, site.root());
    let mut cluster = Plan { edges: 0, agents: 0, control, ..Plan::default() }.start();
    cluster.add_control("");
    cluster.add_agent("agent", "", &[]);
    cluster.add_edge("edge", "");
    cluster.settle();
    write_version(&site, "v0");
    let mut acknowledged = vec![("v0".to_owned(), cluster.deploy(&site, "shop"))];
    let load = cluster.load("shop", "/page.txt");

    // Each replica dies once: as the uploads begin, and as the functions load.
    for (victim, moment) in [(0, "Uploading"), (1, "Publishing")] {
        let version = format!("v{}", victim + 1);
        write_version(&site, &version);
        for number in 0..40 {
            site.write(&format!("public/{number}.txt"), format!("{version} {number}"));
        }
        let apis = [victim, 1 - victim].map(|index| cluster.controls[index].printed("api"));
        let path = site.path();
        let mut deploy =
            cluster.tindra(&deploy_words(path.to_str().unwrap(), &["--prod", "--json"]));
        let log = site.root().join("deploy.log");
        deploy.env("TINDRA_API", apis.join(",")).stderr(fs::File::create(&log).unwrap());
        let deploy = deploy.stdout(Stdio::piped()).spawn().unwrap();
        let said = || fs::read_to_string(&log).unwrap();
        let deploy = thread::spawn(|| deploy.wait_with_output().unwrap());
        wait_until(moment, || said().contains(moment) || deploy.is_finished());
        cluster.controls[victim].kill();

        let output = deploy.join().unwrap();
        assert!(output.status.success(), "{}", said());
        assert_eq!(cluster.get("shop", "/page.txt").ok(), format!("{version} {version}"));
        assert_eq!(cluster.get("shop", "/39.txt").ok(), format!("{version} 39"));
        assert!(victim == 1 || said().contains("trying again"), "it died too late: {}", said());
        acknowledged.push((version, serde_json::from_slice(&output.stdout).unwrap()));
        cluster.controls[victim].restart();
    }
    load.finish().assert_clean();

    // With both killed, a new edge can learn only from the store.
    for control in &mut cluster.controls {
        control.kill();
    }
    cluster.controls[1].restart();
    cluster.add_edge("new-edge", "");
    cluster.settle();
    let shop = cluster.api("GET", "/v1/sites/shop").send().json();
    assert_eq!(shop["published"], acknowledged[2].1["id"]);
    assert_eq!(shop["previous"], acknowledged[1].1["id"]);
    for (version, deploy) in &acknowledged {
        let publish = format!("/v1/sites/shop/deploys/{}/publish", deploy["id"].as_str().unwrap());
        cluster.api("POST", &publish).send().ok();
        let request = Request::new(cluster.edge_address(1), "GET", "/page.txt");
        let reply = request.header("host", host_of(&deploy["preview_url"])).send();
        assert_eq!(reply.ok(), format!("{version} {version}"));
    }
}

#[test]
fn each_mistake_gets_its_exit_code_and_says_what_is_wrong() {
    let mut cluster = Plan { edges: 0, agents: 0, ..Plan::default() }.start();
    let site = Site::new().file("public/index.html", "hi");
    let path = site.path().to_str().unwrap().to_owned();
    let deploy = || cluster.tindra(&deploy_words(&path, &["--prod"]));
    let run = |command: &mut std::process::Command| command.output().unwrap();

    failed(run(deploy().env_remove("TINDRA_TOKEN")), 2, "--token");
    failed(run(deploy().env("TINDRA_API", "localhost:1")), 2, "write a URL");
    failed(run(deploy().args(["--site", "My Shop"])), 2, "not a site name");
    failed(run(deploy().env("TINDRA_TOKEN", "wrong")), 1, "check TINDRA_TOKEN");
    failed(run(&mut cluster.tindra(&deploy_words("/nowhere", &[]))), 1, "no site folder");
    failed(run(&mut cluster.tindra(&["rollback", "--site", "shop"])), 1, "no site named shop");

    let output = run(deploy().env("TINDRA_TOKEN", format!("{}\r\n", cluster.token)));
    assert_eq!(String::from_utf8_lossy(&output.stdout), "http://shop.localhost\n");
    assert!(String::from_utf8_lossy(&output.stderr).contains("no edge is connected"));
    failed(run(&mut cluster.tindra(&["rollback", "--site", "shop"])), 1, "no earlier");

    let new = json!({ "name": "ci", "scope": { "site": "shop" } }).to_string();
    let token = cluster.api("POST", "/v1/tokens").body(new).send().json();
    let token = token["secret"].as_str().unwrap();
    assert!(run(deploy().env("TINDRA_TOKEN", token)).status.success());
    failed(run(deploy().env("TINDRA_TOKEN", token).args(["--site", "blog"])), 1, "site shop alone");

    site.write("netlify.toml", "[build]\npublish = 1\n");
    failed(run(&mut deploy()), 1, "netlify.toml:2");
    let mut late = deploy();
    cluster.controls[0].stop();
    failed(run(&mut late), 1, "cannot reach the control plane");

    site.write("control.toml", "\nlisen = '127.0.0.1:0'\n");
    let file = site.path().join("control.toml");
    failed(run(tindra().arg("control").arg(file)), 1, "control.toml:2: unknown field `lisen`");
}

#[test]
fn an_https_api_is_trusted_only_with_its_certificate() {
    let site = Site::new().file("public/index.html", "hi");
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (certificate, settings) = (site.root().join("api.pem"), site.root().join("control.toml"));
    fs::write(&certificate, made.cert.pem()).unwrap();
    fs::write(site.root().join("api.key"), made.signing_key.serialize_pem()).unwrap();
    let text = "data_dir = 'state'\n[api_tls]\ncertificate = 'api.pem'\nkey = 'api.key'";
    fs::write(&settings, text).unwrap();
    let mut command = tindra();
    command.arg("control").arg(settings);
    let control = site.run(command);
    let printed: Value = serde_json::from_str(&control.wait_for_log("\"api\":")).unwrap();

    let mut deploy = tindra();
    deploy.args(deploy_words(site.path().to_str().unwrap(), &[]));
    deploy.env("TINDRA_API", printed["api"].as_str().unwrap());
    deploy.env("TINDRA_TOKEN", fs::read_to_string(site.root().join("state/admin.token")).unwrap());
    failed(deploy.output().unwrap(), 1, "invalid peer certificate");
    assert!(deploy.env("TINDRA_API_CA", certificate).output().unwrap().status.success());
}
