//! `tindra doctor`, on this host and on ones made to lack something.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    process::{Command, Output},
};

use serde_json::Value;

use crate::harness::{Site, in_microvm, scaled_flag, skip, tindra};

/// `doctor` with `flags`, as the arguments of `command`. It must leave nothing in the data folder.
fn doctor(mut command: Command, scratch: &Site, flags: &str) -> Output {
    let data = scratch.root().join("disk");
    fs::create_dir_all(&data).unwrap();
    command.args(["doctor", "--start-timeout", &scaled_flag(60_000), "--data-dir"]).arg(&data);
    let output = command.args(flags.split(' ')).current_dir(scratch.path()).output().unwrap();
    eprintln!(
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
    assert_eq!(fs::read_dir(data).unwrap().count(), 0);
    output
}

#[track_caller]
fn json(output: &Output, exit_code: i32) -> Value {
    assert_eq!(output.status.code(), Some(exit_code));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["ok"], exit_code == 0);
    for check in report["checks"].as_array().unwrap() {
        let wanting = check["status"] == "warning" || check["status"] == "failed";
        assert_eq!(check["fix"].is_string(), wanting, "{check}");
    }
    report
}

#[track_caller]
fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    let found = list.as_array().unwrap().iter().find(|item| item["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {list}"))
}

#[test]
fn a_host_with_one_working_isolation_passes_and_is_timed_in_it() {
    let output = doctor(tindra(), &Site::bare(), "--kernel absent --bench --wakes 1 --json");
    let report = json(&output, 0);
    let status = |name| &named(&report["checks"], name)["status"];
    for name in ["socket path", "deno", "bundler", "linux", "user namespaces"] {
        assert_eq!(status(name), "ok", "{name}");
    }
    assert_eq!([status("guest kernel"), status("microvm boot")], ["warning", "skipped"]);
    assert_eq!([&report["isolation"], &report["bench"]["isolation"]], ["process"; 2]);
    assert!(report["hardware"]["memory_mib"].as_u64().unwrap() > 0);

    for kind in ["booted", "pooled", "warm"] {
        assert!(named(&report["bench"]["first_byte"], kind)["median_ms"].as_f64().unwrap() > 0.0);
    }
    assert!(named(&report["bench"]["wake_stages"], "start")["median_ms"].as_f64().unwrap() > 0.0);
}

#[test]
fn forbidden_namespaces_and_few_files_are_each_given_their_fix() {
    if in_microvm() {
        return skip("microVMs need no user namespace");
    }
    // The limit is lowered in a user namespace of the test's own, so the host's is not touched.
    let lack = r#"echo 0 >/proc/sys/user/max_user_namespaces && ulimit -n 1000 && exec "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "sh", "-c", lack, "sh"]).arg(tindra().get_program());
    let output = doctor(command, &Site::bare(), "--isolation process");
    assert_eq!(output.status.code(), Some(1));

    let text = String::from_utf8(output.stdout).unwrap();
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        "FAILED user namespaces",
        "sysctl -w user.max_user_namespaces=",
        "warning open files up to 1000,",
        "Fix: set LimitNOFILE=",
    ] {
        assert!(text.contains(expected), "{expected}");
    }
    assert!(!text.contains("Functions run here"));
}

#[test]
fn an_old_firecracker_and_a_false_kernel_fail_a_host_that_needs_them() {
    let scratch =
        Site::bare().file("old", "#!/bin/sh\necho Firecracker v1.9.0\n").file("notes", "hi");
    fs::set_permissions(scratch.path().join("old"), fs::Permissions::from_mode(0o755)).unwrap();
    let flags = "--isolation firecracker --firecracker old --kernel notes --bench --json";
    let report = json(&doctor(tindra(), &scratch, flags), 1);
    for (name, found) in [("firecracker", "1.9.0, older than"), ("guest kernel", "is not an")] {
        let check = named(&report["checks"], name);
        assert!(check["status"] == "failed" && check["found"].as_str().unwrap().contains(found));
    }
    assert!(report["isolation"].is_null() && report["bench"].is_null());
}

#[test]
#[ignore = "needs the lab"]
fn a_microvm_is_really_booted_and_its_restore_is_timed() {
    let flags = "--isolation firecracker --json";
    // This passes every check but the boot.
    let scratch = Site::bare().file("hollow", "\x7fELF Linux version 6.12.0 ");
    let report = json(&doctor(tindra(), &scratch, &format!("{flags} --kernel hollow")), 1);
    let status = |name| &named(&report["checks"], name)["status"];
    assert_eq!([status("guest kernel"), status("microvm boot")], ["ok", "failed"]);

    let report = json(&doctor(tindra(), &scratch, &format!("{flags} --bench --wakes 1")), 0);
    assert_eq!(report["isolation"], "firecracker");
    assert!(named(&report["bench"]["first_byte"], "restored")["median_ms"].as_f64().unwrap() > 0.0);
    assert!(named(&report["bench"]["wake_stages"], "restore")["median_ms"].as_f64().unwrap() > 0.0);
}
