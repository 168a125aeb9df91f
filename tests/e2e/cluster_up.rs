//! `tindra up`.

use std::{fs, process::Command};

use crate::{
    cluster::site,
    harness::{Dev, Site, isolation, scaled_flag, tindra, wait_until},
};

fn up(home: &Site, flags: &[&str]) -> Dev {
    let mut command = tindra();
    command
        .args(["up", "--isolation", &isolation(), "--pool-size", "0", "--data-dir"])
        .arg(home.data_dir());
    command.args(["--load-timeout", &scaled_flag(60_000), "--busy-timeout", &scaled_flag(30_000)]);
    command.args(flags);
    home.run(command)
}

fn printed(server: &Dev, start: &str) -> String {
    server.wait_for_log(start).strip_prefix(start).unwrap().into()
}

fn as_admin(server: &Dev, command: &mut Command) -> String {
    command.env("TINDRA_API", printed(server, "API on "));
    command.env(
        "TINDRA_TOKEN",
        fs::read_to_string(server.site.data_dir().join("admin.token")).unwrap(),
    );
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn copies_run_side_by_side_and_each_keeps_its_sites_across_a_restart() {
    let (home, other_home, site) = (Site::bare(), Site::bare(), site("one"));
    let (server, other) = (up(&home, &["--idle-timeout", "1s"]), up(&other_home, &[]));
    let visit =
        |server: &Dev| server.request("GET", "/hello").header("host", "shop.localhost").send();

    let said = as_admin(
        &server,
        tindra().arg("deploy").arg(site.path()).args(["--site", "shop", "--prod"]),
    );
    assert!(said.contains(&format!("http://shop.localhost:{}", server.address().port())), "{said}");
    assert_eq!(visit(&server).ok(), "one shop");
    assert_eq!(visit(&other).error(), Some("unknown_site"));
    wait_until("the idle instance to stop", || server.descendants().is_empty());

    drop(server);
    assert_eq!(visit(&up(&home, &[])).ok(), "one shop");

    // One server is a cluster like any other.
    let token = as_admin(&other, tindra().args(["join-token", "edge"]));
    let (machine, mut command) = (Site::bare(), tindra());
    command.args(["edge", "--listen", "0", "--control", &printed(&other, "Nodes join at ")]);
    command.args(["--join-token", &token, "--data-dir"]).arg(machine.data_dir());
    machine.run(command).wait_for_log("\"internal\"");
}
