//! What a server does with no flags to keep visitors, tokens and tenants safe.

use std::{fs, net::SocketAddr, os::unix::fs::PermissionsExt, process::Command};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

use crate::{
    certificates,
    harness::{Dev, Request, Site, in_microvm, isolation, skip, tindra, wait_for, wait_until},
    operations::up::succeed,
};

const SHOW_URL: &str = r#"export default (_, context) => {
    console.log("said by the site");
    return new Response(`${Netlify.env.get("URL")} ${context.site.url}`);
};"#;

fn up(home: &Site, flags: &[&str]) -> Command {
    let mut command = tindra();
    command.args([
        "up",
        "--listen",
        "127.0.0.1:0",
        "--api-listen",
        "127.0.0.1:0",
        "--pool-size",
        "0",
    ]);
    command.args(["--isolation", &isolation()]).arg("--data-dir").arg(home.data_dir()).args(flags);
    command
}

fn start(home: &Site, command: Command) -> Dev {
    let server = home.run(command);
    server.wait_for_log("Ready in");
    server
}

fn api_of(server: &Dev) -> String {
    server.wait_for_log("API on ").split_once("API on ").unwrap().1.into()
}

fn client(server: &Dev, words: &[&str]) -> Command {
    let mut command = tindra();
    command.args(words).current_dir(server.site.path()).env("TINDRA_API", api_of(server));
    command.env("TINDRA_SITE", "shop");
    command.env(
        "TINDRA_TOKEN",
        fs::read_to_string(server.site.data_dir().join("admin.token")).unwrap(),
    );
    command
}

/// Writes `NAME.pem` and `NAME.key` for `name`, and gives the authority that signed it.
fn certify(home: &Site, name: &str) -> String {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let leaf =
        CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    home.write(&format!("{name}.pem"), leaf.pem());
    home.write(&format!("{name}.key"), key.serialize_pem());
    home.write(&format!("{name}.ca"), authority.pem());
    authority.pem()
}

#[test]
fn a_host_with_https_is_kept_on_it_and_the_first_domain_is_the_sites_url() {
    let home = Site::new().function("url", "/url", SHOW_URL);
    let [public, private] = ["public.test", "private.test"].map(|name| certify(&home, name));
    let mut command =
        up(&home, &["--tls-listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"]);
    command.env("SSL_CERT_FILE", home.path().join("public.test.ca")).env_remove("SSL_CERT_DIR");
    let server = start(&home, command);
    let (plain, secure) = (server.address(), server.tls_address());
    let run = |words: &[&str]| succeed(&mut client(&server, words));
    let ask =
        |method, host: &str, path| Request::new(plain, method, path).header("host", host).send();
    run(&["deploy", "--prod"]);

    let moved = ask("GET", "shop.localhost", "/a//b?c=d");
    let location = format!("https://shop.localhost:{}/a//b?c=d", secure.port());
    assert_eq!((moved.status, moved.header("location")), (301, Some(&*location)));
    assert_eq!(ask("POST", "shop.localhost", "/url").status, 308);
    assert_eq!(ask("GET", "shop.localhost", "/.well-known/acme-challenge/x").status, 404);

    run(&["domains", "add", "public.test"]);
    run(&["domains", "add", "private.test"]);
    let url = |host| format!("https://{host}:{0} https://{host}:{0}", secure.port());
    assert_eq!(
        ask("GET", "private.test", "/url").ok(),
        url("public.test"),
        "it has no certificate yet"
    );
    run(&["domains", "primary", "private.test"]);
    assert_eq!(ask("GET", "public.test", "/url").ok(), url("private.test"));

    let local = fs::read_to_string(home.data_dir().join("tls/ca.pem")).unwrap();
    for (host, root, has_hsts) in [
        ("public.test", public, true),
        ("private.test", private, false),
        ("shop.localhost", local, false),
    ] {
        if host.ends_with(".test") {
            run(&["cert", "add", &format!("{host}.pem"), &format!("{host}.key")]);
        }
        let (_, response) =
            wait_for("the certificate", || certificates::get(secure, host, &root, "/url").ok());
        assert_eq!(
            response.contains("strict-transport-security: max-age="),
            has_hsts,
            "{response}"
        );
        assert_eq!(ask("GET", host, "/url").status, 301);
    }

    wait_until("the site's log", || run(&["logs"]).contains("said by the site"));
    assert!(!server.log().contains("said by the site"));
    assert!(run(&["fleet", "status"]).contains(&isolation()));
    assert!(
        server.metrics().contains(&format!("tindra_agent_isolation{{kind=\"{}\"}} 1", isolation()))
    );
    for name in ["tindra.db", "tindra.db-wal", "logs.db", "logs.db-wal"] {
        let found = fs::metadata(home.data_dir().join("control").join(name)).unwrap();
        assert_eq!(found.permissions().mode() & 0o777, 0o600, "{name}");
    }
}

#[test]
fn no_token_crosses_a_network_unencrypted() {
    let home = Site::new();
    let refused = home.run(up(&home, &["--api-listen", "0.0.0.0:0"])).wait();
    assert!(refused.only_error().contains("--api-tls-cert"), "{}", refused.log);
    home.write("control.toml", "api_listen = '0.0.0.0:0'");
    let mut control = tindra();
    control.arg("control").arg(home.path().join("control.toml"));
    assert!(home.run(control).wait().only_error().contains("allow_plain_api = true"));

    certify(&home, "localhost");
    let [chain, key] = ["localhost.pem", "localhost.key"].map(|name| home.path().join(name));
    let flags = ["--api-tls-cert", chain.to_str().unwrap(), "--api-tls-key", key.to_str().unwrap()];
    let server = start(&home, up(&home, &flags));
    assert!(api_of(&server).starts_with("https://localhost:"));
    succeed(&mut client(&server, &["whoami", "--api-ca", "localhost.ca"]));
    drop(server);

    // To the client this is not loopback, though it leads there.
    let server = start(&home, up(&home, &[]));
    let port = api_of(&server).trim_start_matches("http://").parse::<SocketAddr>().unwrap().port();
    let api = format!("http://0.0.0.0:{port}");
    for words in [&["whoami", "--api", &api][..], &["login", &api]] {
        let output = client(&server, words).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains("--allow-plain-api"));
    }
    let config = home.root().join("config");
    let mut login = client(&server, &["login", &api, "--allow-plain-api"]);
    succeed(login.env("XDG_CONFIG_HOME", &config).env("NO_PROXY", "*"));
    succeed(tindra().arg("whoami").env("XDG_CONFIG_HOME", &config).env("NO_PROXY", "*"));
}

#[test]
fn auto_does_not_share_the_kernel_on_a_server_that_faces_the_network_or_has_run_microvms() {
    if in_microvm() {
        return skip("it needs a host that cannot run microVMs");
    }
    let home = Site::new();
    let auto = |more: &[&str]| {
        up(&home, &[&["--isolation", "auto", "--kernel", "/nonexistent"], more].concat())
    };
    for flags in [["--listen", "0.0.0.0:0"], ["--trusted-proxy", "127.0.0.1/32"]] {
        assert!(home.run(auto(&flags)).wait().only_error().contains("faces the network"));
    }
    start(&home, auto(&[])).wait_for_log("Isolation: process");
    fs::write(home.data_dir().join("state/ran-microvms"), "").unwrap();
    assert!(home.run(auto(&[])).wait().only_error().contains("has run microVMs"));
}

#[test]
fn backup_refuses_the_default_folder_when_the_login_is_to_another_platform() {
    let (home, elsewhere) = (Site::bare(), Site::bare());
    let here = |command: &mut Command| {
        command
            .env("XDG_STATE_HOME", home.root().join("state"))
            .env("XDG_CONFIG_HOME", home.root().join("config"));
    };
    let mut default = tindra();
    here(default.args([
        "up",
        "--listen",
        "127.0.0.1:0",
        "--api-listen",
        "127.0.0.1:0",
        "--isolation",
        &isolation(),
    ]));
    let (_default, other) = (start(&home, default), start(&elsewhere, up(&elsewhere, &[])));
    let backup = |name: &str| {
        let mut command = tindra();
        here(command.arg("backup").arg(home.root().join(name)));
        command
    };
    succeed(&mut backup("first.tar"));

    let mut login = client(&other, &["login"]);
    here(&mut login);
    succeed(&mut login);
    let output = backup("wrong.tar").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains(&api_of(&other)));
    assert!(output.status.code() == Some(1) && !home.root().join("wrong.tar").exists());
    succeed(backup("named.tar").arg("--data-dir").arg(elsewhere.data_dir()));
}
