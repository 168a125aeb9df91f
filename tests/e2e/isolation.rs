//! What a function can and cannot see, and what is left when the server dies.

use std::{
    fs,
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::PathBuf,
    process::Command,
};

use nix::{sys::signal::Signal, unistd::geteuid};
use serde_json::json;

use crate::harness::{Dev, METRICS, Site, in_microvm, skip, wait_until};

const NOBODY: u32 = 65534;

const LOOK_AROUND: &str = r#"
    const works = (action) => { try { action(); return true; } catch { return false; } };
    const list = (dir) => [...Deno.readDirSync(dir)].map((entry) => entry.name);
    export default async (request) => {
        const host = await request.json();
        const status = Deno.readTextFileSync("/proc/self/status");
        const programs = list("/proc").filter(Number).map((pid) => {
            try { return Deno.readTextFileSync(`/proc/${pid}/cmdline`).split("\0")[0]; } catch { return ""; }
        });
        return Response.json({
            hostFiles: host.files.filter((path) => works(() => Deno.statSync(path))),
            programs: programs.filter((name) => name && !name.endsWith("tindra-init")),
            hostVariable: Deno.env.has("HOST_ONLY"),
            writable: ["/", "/bin", "/function", "/platform", "/run", "/run/agent", "/dev", "/tmp"]
                .filter((dir) => works(() => Deno.writeTextFileSync(`${dir}/mark`, ""))),
            throughInit: works(() => list("/proc/1/root")) || works(() => Deno.readFileSync("/proc/1/environ")),
            capabilities: Number.parseInt(status.match(/CapEff:\s*(\w+)/)[1], 16),
            uid: Deno.uid(),
            interfaces: [...new Set(Deno.networkInterfaces().map((found) => found.name))],
        });
    };"#;

fn site() -> Site {
    let mark = r#"export default () => Response.json([...Deno.readDirSync("/tmp")].some((e) => e.name == "mark"));"#;
    Site::new().function("look", "/look", LOOK_AROUND).function("mark", "/mark", mark)
}

#[track_caller]
fn assert_sees_nothing(dev: &Dev) {
    dev.wait_for_log("Ready in");
    let files: [PathBuf; 4] = [dev.site.path(), dev.site.data_dir(), "/usr".into(), "/home".into()];
    assert!(files[..3].iter().all(|path| path.exists()));
    let seen =
        dev.request("POST", "/look").body(json!({ "files": files }).to_string()).send().json();
    let expected = json!({
        "hostFiles": [],
        "programs": ["/bin/deno"],
        "hostVariable": false,
        "writable": ["/tmp"],
        "throughInit": false,
        "capabilities": 0,
        "uid": 1000,
        "interfaces": ["lo"],
    });
    assert_eq!(seen, expected);
}

fn flags(command: &mut Command, site: &Site) {
    command
        .args(["--listen", "127.0.0.1:0", "--data-dir"])
        .arg(site.data_dir())
        .env("HOST_ONLY", "1");
}

#[test]
fn a_function_sees_no_host_file_or_process_and_nothing_of_another_service() {
    let site = site();
    let mut command = site.dev_command();
    flags(&mut command, &site);
    let dev = site.run(command);
    assert_sees_nothing(&dev);
    assert_eq!(dev.get("/mark").json(), true);

    if !in_microvm() {
        let denos = dev.descendants().into_iter().filter(|process| process.name == "deno");
        let denos: Vec<_> =
            denos.map(|deno| (deno.status("Seccomp"), deno.status("Uid"))).collect();
        assert!(
            !denos.is_empty() && denos.iter().all(|&(seccomp, uid)| seccomp == 2 && uid != 0),
            "{denos:?}"
        );
    }

    // Other code is another service, beside the first, which is still running.
    site.write_function("more", "/more", "export default () => {};");
    assert_eq!(dev.get("/mark").json(), false);
}

#[test]
fn an_ordinary_user_gets_the_same_isolation() {
    if in_microvm() {
        return skip("Firecracker's jailer needs root");
    }
    if !geteuid().is_root() {
        return skip("every other test already runs as an ordinary user");
    }
    // Makes sure that the cache has all that a build needs.
    let site = site();
    drop(site.serve(&[]));
    fs::remove_dir_all(site.data_dir()).unwrap();

    // Root's checkout and cache may be closed to other users.
    let (bin, cache) = (site.root().join("bin"), site.root().join("cache"));
    fs::create_dir(&bin).unwrap();
    fs::create_dir(&cache).unwrap();
    fs::copy(env!("CARGO_BIN_EXE_tindra"), bin.join("tindra")).unwrap();
    fs::copy(env!("CARGO_BIN_EXE_tindra-init"), bin.join("tindra-init")).unwrap();
    fs::copy(tindra_images::deno(None).unwrap(), bin.join("deno")).unwrap();
    let tools = tindra_images::cache_dir().join("site");
    assert!(Command::new("cp").arg("-a").args([&tools, &cache]).status().unwrap().success());
    assert!(
        Command::new("chown")
            .args(["-R", &NOBODY.to_string()])
            .arg(&cache)
            .status()
            .unwrap()
            .success()
    );
    chown(site.root(), Some(NOBODY), None).unwrap();
    fs::set_permissions(site.root(), fs::Permissions::from_mode(0o755)).unwrap();

    let mut command = Command::new(bin.join("tindra"));
    command.args(site.dev_command().get_args()).current_dir(site.root()).uid(NOBODY).gid(NOBODY);
    command.env("TINDRA_CACHE_DIR", cache).env("PATH", &bin).env("HOME", site.root());
    flags(&mut command, &site);
    assert_sees_nothing(&site.run(command));
}

#[test]
fn a_host_that_forbids_user_namespaces_is_told_what_to_change() {
    if in_microvm() {
        return skip("microVMs need no user namespace");
    }
    // The limit is lowered in a user namespace of the test's own, so the host's is not touched.
    let site = site();
    let (dev, mut command) = (site.dev_command(), Command::new("unshare"));
    let forbid = r#"echo 0 >/proc/sys/user/max_user_namespaces && exec "$@""#;
    command
        .args(["--map-root-user", "sh", "-c", forbid, "sh"])
        .arg(dev.get_program())
        .args(dev.get_args());
    flags(&mut command, &site);
    let ended = site.run(command).wait();
    assert!(ended.only_error().contains("sysctl -w user.max_user_namespaces="), "{}", ended.log);
}

/// The cgroups that the server's processes are in and the server is not.
fn instance_cgroups(dev: &Dev) -> Vec<String> {
    let own = dev.process().read("cgroup");
    let lines: String = dev.descendants().iter().map(|process| process.read("cgroup")).collect();
    let theirs = lines.lines().filter(|line| !own.contains(line));
    theirs.map(|line| line.rsplit('/').next().unwrap().to_owned()).collect()
}

#[test]
fn kill_9_ends_every_instance_and_the_next_agent_clears_the_rest() {
    let site = Site::new().function("hello", "/*", r#"export default () => new Response("hi");"#);
    let runs = site.data_dir().join("agent/run/firecracker");
    let mut cgroups = Vec::new();
    let mut folders = Vec::new();
    // While the pool fills, with an instance running, and with one frozen.
    let moments: [fn(&Dev); 3] = [
        |dev| {
            wait_until("an instance to begin", || {
                dev.descendants().iter().any(|p| p.name.starts_with(['t', 'f', 'j']))
            })
        },
        |dev| assert_eq!(dev.get("/").ok(), "hi"),
        |dev| {
            dev.get("/").ok();
            wait_until("a thaw or a pause", || {
                std::thread::sleep(crate::harness::scaled(std::time::Duration::from_millis(100)));
                !geteuid().is_root() || dev.get("/").start_kind() == "thawed"
            });
            std::thread::sleep(crate::harness::scaled(std::time::Duration::from_millis(100)));
        },
    ];
    for reach in moments {
        let dev = site.spawn(&["--freeze-after", "10ms"]);
        reach(&dev);
        cgroups.extend(instance_cgroups(&dev));
        folders
            .extend(fs::read_dir(&runs).into_iter().flatten().map(|entry| entry.unwrap().path()));
        // This checks that no process is left.
        dev.stop_with(Signal::SIGKILL);
    }
    assert!(folders.iter().any(|folder| folder.exists()));
    assert!(!cgroups.is_empty() || !geteuid().is_root());

    let dev = site.serve(&[]);
    assert_eq!(dev.get("/").ok(), "hi");
    assert!(!folders.iter().any(|folder| folder.exists()));
    let all = Command::new("find").args(["/sys/fs/cgroup", "-type", "d"]).output().unwrap().stdout;
    let all = String::from_utf8_lossy(&all);
    assert!(!cgroups.iter().any(|name| all.contains(name)), "{all}");

    dev.stop_with(Signal::SIGTERM);
    assert_eq!(fs::read_dir(&runs).unwrap().count(), 0);
}

#[test]
fn a_corrupt_image_is_fetched_again_or_is_one_clear_error() {
    let site =
        Site::new().function("hello", "/*", r#"export default () => new Response("first");"#);
    let dev = site.serve(&[&METRICS[..], &["--idle-timeout", "10ms"]].concat());
    let list =
        |dir| fs::read_dir(site.data_dir().join(dir)).unwrap().map(|entry| entry.unwrap().path());
    let is_ours = |path: &PathBuf| {
        path.metadata().unwrap().len() < 1 << 20
            && String::from_utf8_lossy(&fs::read(path).unwrap()).contains(r#"Response("first")"#)
    };
    let image = list("blobs").find(is_ours).unwrap();
    let digest = image.file_name().unwrap().to_str().unwrap();
    let damage_the_agents_copy = || {
        dev.wait_for_zero_instances();
        let stored =
            list("agent/store").find(|path| path.to_string_lossy().contains(digest)).unwrap();
        if stored.is_dir() {
            fs::remove_dir_all(stored.join("node_modules")).unwrap();
        } else {
            fs::write(stored, "").unwrap();
        }
    };
    damage_the_agents_copy();
    assert_eq!(dev.get("/").ok(), "first");

    let mut bytes = fs::read(&image).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::remove_file(&image).unwrap();
    fs::write(&image, bytes).unwrap();
    damage_the_agents_copy();
    assert_eq!(dev.get("/").error(), Some("image_corrupt"));
    dev.wait_for_log(&format!("image {} is corrupt", &digest[..12]));
}
