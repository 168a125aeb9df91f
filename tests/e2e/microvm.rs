//! Jails and snapshots.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::Duration,
};

use nix::sys::signal::Signal;

use crate::harness::{Dev, METRICS, Process, Site, scaled_flag, skip, tindra, wait_for};

const MADE: &str = r#"snapshots_total{outcome="made"}"#;

/// `loaded` is the same in every clone of one snapshot, and `served` shows what a clone has seen.
const FUNCTION: &str = r#"
    const loaded = Math.random();
    let served = 0;
    export default () => Response.json({ loaded, served: served++ });"#;

fn serve(site: &Site, flags: &[&str]) -> Dev {
    // By default `URL` holds the port, and other variables would make another service.
    let own = [
        "--idle-timeout",
        &scaled_flag(100),
        "--env",
        "URL=http://localhost",
        "--frozen-memory-mib",
        "0",
    ];
    site.serve(&[&METRICS[..], &own, flags].concat())
}

fn snapshots(site: &Site) -> Vec<PathBuf> {
    let stored = fs::read_dir(site.data_dir().join("agent/store"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    stored.filter(|path| path.extension().is_some_and(|kind| kind == "snapshot")).collect()
}

#[track_caller]
fn wake(dev: &Dev, kind: &str) -> serde_json::Value {
    dev.wait_for_zero_instances();
    let reply = dev.get("/");
    assert_eq!(reply.start_kind(), kind);
    reply.json()
}

#[test]
#[ignore = "needs a microVM"]
fn a_service_boots_is_snapshotted_goes_to_zero_and_is_restored_even_after_kill_9() {
    let site = Site::new().function("f", "/*", FUNCTION);
    let dev = serve(&site, &["--pool-size", "0"]);
    let booted = wake(&dev, "booted");
    dev.wait_for_snapshots(1.0);

    let restored = wake(&dev, "restored");
    assert_eq!(restored["served"], 0, "the snapshot's instance had seen a visitor");
    assert_ne!(restored["loaded"], booted["loaded"]);
    assert_eq!(dev.metric("restore_seconds_count"), 1.0);

    let memory = fs::metadata(snapshots(&site)[0].join("memory")).unwrap();
    assert!(memory.blocks() * 512 < memory.len() / 2, "the memory file is not sparse");
    assert_eq!((memory.uid(), memory.mode() & 0o777), (0, 0o444));
    let folder = fs::metadata(site.data_dir().join("agent")).unwrap();
    assert_eq!(folder.permissions().mode() & 0o077, 0);

    dev.stop_with(Signal::SIGKILL);
    assert_eq!(wake(&serve(&site, &[]), "restored"), restored);
}

#[test]
#[ignore = "needs a microVM"]
fn a_torn_snapshot_is_quarantined_and_rebuilt_and_another_kernel_misses_it() {
    let site = Site::new().function("f", "/*", FUNCTION);
    let dev = serve(&site, &["--start-timeout", &scaled_flag(4000)]);
    wake(&dev, "pooled");
    dev.wait_for_snapshots(1.0);

    // First a state that does not load, then one that loads and leaves the guest silent.
    for (count, file) in [(1.0, "state"), (2.0, "memory")] {
        let torn = fs::File::options().write(true).open(snapshots(&site)[0].join(file)).unwrap();
        let length = torn.metadata().unwrap().len();
        torn.set_len(0).and_then(|()| torn.set_len(length)).unwrap();
        wake(&dev, "pooled");
        assert_eq!(dev.metric(r#"snapshots_total{outcome="quarantined"}"#), count);
        dev.wait_for_snapshots(count + 1.0);
    }
    wake(&dev, "restored");

    // A restore that the host fails leaves the snapshot alone.
    let state = snapshots(&site)[0].join("state");
    fs::set_permissions(&state, Permissions::from_mode(0o400)).unwrap();
    wake(&dev, "pooled");
    fs::set_permissions(&state, Permissions::from_mode(0o444)).unwrap();
    wait_for("the backoff to end", || {
        dev.wait_for_zero_instances();
        (dev.get("/").start_kind() == "restored").then_some(())
    });
    assert_eq!((dev.metric(r#"snapshots_total{outcome="skipped"}"#), dev.metric(MADE)), (1.0, 3.0));
    drop(dev);

    let mut kernel = fs::read(tindra_images::kernel(None).unwrap()).unwrap();
    kernel.push(0);
    let path = site.root().join("kernel");
    fs::write(&path, kernel).unwrap();
    let other = serve(&site, &["--kernel", path.to_str().unwrap(), "--pool-size", "0"]);
    wake(&other, "booted");
    assert_eq!(other.metric(r#"snapshots_total{outcome="quarantined"}"#), 0.0);
}

#[test]
#[ignore = "needs a microVM"]
fn a_vm_is_jailed_and_maps_its_images_and_memory() {
    let site = Site::new().function(
        "f",
        "/*",
        r#"export default () => new Response(Deno.readTextFileSync("/proc/mounts"));"#,
    );
    let dev = site.serve(&[]);
    let mounts = dev.get("/").ok();
    let has_pmem = !fs::read_to_string("/proc/cpuinfo").unwrap().contains(": 39 bits physical");
    let images = mounts.lines().filter(|line| line.contains(" erofs ro"));
    assert_eq!(
        images.filter(|line| line.contains("dax=always") == has_pmem).count(),
        3,
        "{mounts}"
    );
    let host = fs::read_to_string("/proc/mounts").unwrap();
    assert!(host.contains("favordynmods") && !host.contains("runtimes"), "{host}");

    let runs_a_guest = |process: &Process| process.read("maps").contains("/memory");
    let vm = wait_for("the VM", || dev.descendants().into_iter().find(runs_a_guest));
    let maps = vm.read("maps");
    let mapping = |file: &str| maps.lines().find(|line| line.contains(file))?.split(' ').nth(1);
    assert_eq!(
        (mapping("/memory"), mapping("/runtimes/")),
        (Some("rw-p"), has_pmem.then_some("r--s"))
    );
    let in_huge_pages = !vm.read("smaps_rollup").replace(' ', "").contains("ShmemPmdMapped:0kB");
    assert!(in_huge_pages || !has_pmem, "{}", vm.read("smaps"));

    assert!(vm.status("Uid") >= 0x7000_0000);
    let root = fs::read_dir(format!("/proc/{}/root", vm.pid)).unwrap();
    let root: Vec<_> = root.map(|entry| entry.unwrap().file_name()).collect();
    assert!(root.contains(&"firecracker".into()) && !root.contains(&"usr".into()), "{root:?}");

    let groups = vm.read("cgroup");
    let group = groups.lines().find_map(|line| line.strip_prefix("0::")).unwrap();
    let limit = |name| fs::read_to_string(format!("/sys/fs/cgroup{group}/{name}")).unwrap();
    assert_eq!(limit("cpu.max").trim(), "100000 100000");
    assert_eq!(limit("memory.max").trim(), ((512 + 96) << 20).to_string());

    // Touched pages only: the runtime image alone is over 100 MB.
    assert!(vm.status("VmRSS") < 100 << 10, "{} KiB", vm.status("VmRSS"));
}

#[test]
#[ignore = "needs a microVM"]
fn a_firecracker_without_seccomp_is_refused_unless_allowed_by_name() {
    let site = Site::new().function("f", "/*", FUNCTION);
    // Firecracker has filters for musl alone, so a program that names glibc has none.
    let program = fs::read(tindra_images::firecracker(None).unwrap().firecracker).unwrap();
    let has_filters = !String::from_utf8_lossy(&program).contains("GLIBC_");

    let lenient = site.dev_command();
    let mut strict = tindra();
    strict.args(lenient.get_args().filter(|flag| *flag != "--allow-firecracker-without-seccomp"));
    strict.args(["--listen", "127.0.0.1:0", "--data-dir"]).arg(site.data_dir());
    let dev = site.run(strict);
    if has_filters {
        dev.get("/").ok();
        return skip("the refusal: this Firecracker has its filters, and was accepted");
    }
    assert!(dev.wait().only_error().contains("has no seccomp filters"));
    skip("running under Firecracker's seccomp filters: only its official release has them");
}

#[test]
#[ignore = "needs a microVM"]
fn a_full_disk_leaves_a_service_running_without_a_snapshot() {
    // The data folder is a small file system in a mount namespace of the server's own.
    let site = Site::new().function("f", "/*", FUNCTION);
    let (dev, small) = (site.dev_command(), site.root().join("small"));
    let script = r#"mkdir "$0" && mount -t tmpfs -o size=600m tmpfs "$0" && cp -a "$0/../data/." "$0" && exec "$@""#;
    let mut command = Command::new("unshare");
    command
        .args(["--mount", "sh", "-c", script])
        .arg(&small)
        .arg(dev.get_program())
        .args(dev.get_args());
    command
        .args(METRICS)
        .args(["--idle-timeout", "100ms", "--listen", "127.0.0.1:0", "--data-dir"])
        .arg(&small);
    let dev = site.run(command);
    dev.wait_for_log("Ready in");

    // There is room left for jails, and none for a snapshot.
    let inside = PathBuf::from(format!("/proc/{}/root{}", dev.process().pid, small.display()));
    let space = nix::sys::statvfs::statvfs(&inside).unwrap();
    let filler = space.blocks_available() * space.block_size() - (45 << 20);
    nix::fcntl::posix_fallocate(
        fs::File::create(inside.join("filler")).unwrap(),
        0,
        filler.cast_signed(),
    )
    .unwrap();

    wake(&dev, "pooled");
    dev.wait_for_log("cannot take a snapshot");
    wake(&dev, "pooled");
    assert_eq!(dev.metric(MADE), 0.0);
}

#[test]
#[ignore = "needs a microVM"]
fn a_sleeping_service_is_kept_frozen_and_each_such_clone_is_new() {
    const FROZEN: &str = r#"now{of="frozen_clones"}"#;
    let function = "let served = 0;
        export default () => Response.json({ served: served++, id: crypto.randomUUID(), now: Date.now() });";
    let site = Site::new().function("f", "/*", function);
    let dev = serve(&site, &["--frozen-memory-mib", "16"]);
    wake(&dev, "pooled");
    dev.wait_for_snapshots(1.0);
    wake(&dev, "restored");

    let [one, other] = [(); 2].map(|()| {
        dev.wait_for_metric(FROZEN, 1.0);
        thread::sleep(Duration::from_secs(5));
        let (asked, reply) = (tindra_net::unix_millis(), dev.get("/"));
        assert_eq!(reply.start_kind(), "restored");
        assert!(
            reply.header_lines("server-timing").concat().contains("thaw;"),
            "{:?}",
            reply.headers
        );
        let seen = reply.json();
        assert!(
            seen["served"] == 0 && seen["now"].as_u64().unwrap() + 3000 > asked,
            "{seen} at {asked}"
        );
        seen
    });
    assert_ne!(one["id"], other["id"]);
}

#[test]
#[ignore = "needs a microVM"]
fn a_host_whose_guests_cannot_boot_is_found_out_before_it_serves() {
    // Firecracker starts and takes this kernel, which gets nowhere: its code is all `hlt` instructions.
    let (site, mut kernel) =
        (Site::bare(), fs::read(tindra_images::kernel(None).unwrap()).unwrap());
    kernel[2 << 20..8 << 20].fill(0xf4);
    site.write("kernel", kernel);
    let mut up = tindra();
    up.args(
        "up --listen 127.0.0.1:0 --api-listen 127.0.0.1:0 --pool-size 0 --start-timeout 20s"
            .split(' '),
    );
    up.arg("--kernel")
        .arg(site.path().join("kernel"))
        .arg("--data-dir")
        .arg(site.root().join("up"));
    let up = site.run(up);
    assert!(up.wait_for_log("process after all").contains("cannot boot a microVM"), "{}", up.log());
    up.wait_for_log("Ready in");
}

fn host_kib(field: &str) -> i64 {
    let memory = fs::read_to_string("/proc/meminfo").unwrap();
    let line = memory.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
#[ignore = "needs a microVM"]
fn a_host_that_is_short_of_memory_evicts_an_idle_vm_which_is_restored_afterwards() {
    let maker = fs::read_to_string("/sys/class/dmi/id/sys_vendor").unwrap_or_default();
    if maker.trim() != "QEMU" || std::env::temp_dir() != Path::new("/run/tmp") {
        return skip("it fills the host's memory, so it runs only in the lab's own machine");
    }
    let dirty = format!("globalThis.kept = []; {FUNCTION}")
        .replace("Response.json", "kept.push(new Uint8Array(32 << 20).fill(1)) && Response.json");
    let site = Site::new().function("f", "/*", &dirty);
    let dev = serve(&site, &["--idle-timeout", "1h"]);
    wake(&dev, "pooled");
    dev.wait_for_snapshots(1.0);
    let score = |process: &Process| process.read("oom_score_adj").trim().parse::<i32>().ok();
    let highest = dev.descendants().iter().filter_map(score).max();
    assert!(highest > score(&dev.process()), "the kernel could pick the agent before a VM");

    // `/run` is in memory. The agent keeps a twentieth free.
    let filler = tempfile::tempfile_in("/run").unwrap();
    let mut length = 0;
    while dev.metric(r#"now{of="instances"}"#) > 0.0 {
        let excess = (host_kib("MemAvailable:") - host_kib("MemTotal:") / 25).min(256 << 10) << 10;
        if excess > 0 {
            nix::fcntl::posix_fallocate(&filler, length, excess).unwrap();
            length += excess;
        } else {
            dev.wait_for_zero_instances();
        }
    }
    assert!(length > 0);
    filler.set_len(0).unwrap();
    wake(&dev, "restored");
}
