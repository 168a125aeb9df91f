//! The tarball and the Debian package. `quick_start` serves a site from the second.

mod installed;

use std::{fs, path::Path, process::Command};

pub(crate) use installed::{Installed, run};
use installed::{KERNEL, made};

use crate::{
    frameworks,
    harness::{Plan, skip},
};

const UNITS: [&str; 4] = ["tindra", "tindra-control", "tindra-edge", "tindra-agent"];

/// What both packages must hold. `prefix` is where this one is meant to be.
fn assert_whole(installed: &Installed, prefix: &str) {
    let read = |path: &str| fs::read_to_string(installed.prefix.join(path)).unwrap();
    let kernel = run(&mut installed.shell("tindra kernel"));
    assert_eq!(Path::new(kernel.trim()), installed.prefix.join("lib/tindra/vmlinux"));
    assert_eq!(read("lib/tindra/vmlinux"), KERNEL);

    let source = made("-source.tar.xz").unwrap();
    for (path, text) in [
        ("share/doc/tindra/kernel/NOTICE", source.file_name().unwrap().to_str().unwrap()),
        ("share/doc/tindra/kernel/COPYING", "GNU GENERAL PUBLIC LICENSE"),
        ("share/doc/tindra/kernel/guest.config", "CONFIG_EROFS_FS=y"),
        ("share/doc/tindra/LICENSE", "Apache License"),
        ("share/doc/tindra/THIRD-PARTY", "\nrustls "),
        ("share/bash-completion/completions/tindra", "rollback"),
        ("share/tindra/alerts.yml", "alert:"),
    ] {
        assert!(read(path).contains(text), "{path} lacks {text}");
    }
    for unit in UNITS {
        let text = read(&format!("lib/systemd/system/{unit}.service"));
        let named = text.split([' ', '=', ':', '\n']).filter_map(|word| word.strip_prefix(prefix));
        let named: Vec<_> = named.collect();
        assert!(named.contains(&"bin/tindra"), "{text}");
        assert!(text.contains("\nStartLimitIntervalSec=0\n"), "{unit} would give up restarting");
        assert!(named.iter().all(|path| installed.prefix.join(path).exists()), "{text}");
    }
}

#[test]
fn the_tarball_serves_its_own_example_for_an_ordinary_user() {
    let Some(installed) = Installed::from_tarball() else { return };
    assert_whole(&installed, "/usr/local/");
    let mut dev = installed.shell(r#"exec tindra dev "$0" --listen 0"#);
    dev.arg(installed.prefix.join("share/doc/tindra/examples/hello"));
    let dev = installed.home.run(dev);
    assert_eq!(dev.get("/hello").ok(), "Hello, world!\n");
    assert_ne!(dev.process().status("Uid"), 0);
}

#[test]
fn the_debian_package_serves_an_astro_site_with_no_checkout() {
    let Some(installed) = Installed::from_deb() else { return };
    let Some(site) = frameworks::installed(frameworks::ASTRO) else { return };
    installed.give(&site.path(), "astro");
    let up = installed.home.run(installed.shell("exec tindra up --listen 0 --api-listen 0"));
    up.wait_for_log("Ready in");
    run(&mut installed.shell("tindra deploy astro --site astro --prod"));
    let page =
        up.request("GET", "/").header("host", "astro.localhost").header("cookie", "name=Ada");
    assert!(page.send().ok().contains("Hello, Ada"));
}

#[test]
fn the_debian_package_has_sound_units_and_settings() {
    let Some(installed) = Installed::from_deb() else { return };
    assert_whole(&installed, "/usr/");
    let file = made(".deb").unwrap();
    run(Command::new("sha256sum")
        .args(["--check", "SHA256SUMS"])
        .current_dir(file.parent().unwrap()));
    let kept = run(Command::new("dpkg-deb").arg("--info").arg(file).arg("conffiles"));

    // Each file, with every commented setting in force, gets as far as a data folder that cannot be made.
    for role in ["up", "control", "edge", "agent"] {
        assert!(kept.contains(&format!("/etc/tindra/{role}.toml\n")));
        let text =
            fs::read_to_string(installed.top.join(format!("etc/tindra/{role}.toml"))).unwrap();
        installed.home.write("settings.toml", in_force(&text).replace("/var/lib", "/dev/null"));
        let ended =
            installed.home.run(installed.shell(&format!("exec tindra {role} settings.toml")));
        let ended = ended.wait();
        assert!(ended.log.contains("/dev/null/tindra") && !ended.status.success(), "{}", ended.log);
    }

    // The units are checked where they lie, so they must name the programs where those lie.
    let units =
        UNITS.map(|unit| installed.prefix.join(format!("lib/systemd/system/{unit}.service")));
    for unit in &units {
        let text = fs::read_to_string(unit).unwrap().replace("/bin/kill", "/bin/true");
        fs::write(unit, text.replace("/usr/", &format!("{}/", installed.prefix.display())))
            .unwrap();
    }
    let Ok(verified) = Command::new("systemd-analyze").arg("verify").args(units).output() else {
        return skip("systemd-analyze is not installed, so the units were not verified");
    };
    let said = String::from_utf8_lossy(&verified.stderr);
    assert!(verified.status.success() && !said.contains("tindra"), "{said}");
}

/// As the AWS provider starts one.
#[test]
fn the_packaged_agent_joins_the_control_plane_that_its_environment_names() {
    let Some(installed) = Installed::from_deb() else { return };
    let cluster = Plan { edges: 0, agents: 0, ..Plan::default() }.start();
    let mut agent =
        installed.shell(r#"exec tindra agent "$0" --data-dir data --isolation process"#);
    agent.arg(installed.top.join("etc/tindra/agent.toml"));
    agent.env("TINDRA_CONTROL", cluster.controls[0].printed("internal"));
    agent.env("TINDRA_JOIN_TOKEN", cluster.join_token("agent"));
    installed.home.run(agent).wait_for_log("Registered as");
}

/// The last of each key's settings, commented or not, with free loopback ports and no real authority.
fn in_force(text: &str) -> String {
    let mut lines = Vec::<String>::new();
    for line in text.lines().map(|line| line.trim_start_matches("# ")) {
        if line.starts_with('[') {
            lines.push(line.into());
        } else if let Some((key, _)) = line.split_once(" = ") {
            lines.retain(|earlier| !earlier.starts_with(&format!("{key} = ")));
            lines.push(if key.ends_with("listen") {
                format!("{key} = '127.0.0.1:0'")
            } else {
                line.into()
            });
        }
    }
    lines.join("\n").replace("letsencrypt.org", "invalid")
}
