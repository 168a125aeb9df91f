//! Servers on a small disk of their own, which is then filled.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use nix::{
    fcntl::posix_fallocate,
    mount::{MntFlags, MsFlags, mount, umount2},
    sched::{CloneFlags, unshare},
    sys::signal::Signal,
};
use tindra_daemon::disk::space;

use crate::{
    harness::{Plan, Site, skip, tindra},
    operations::up::Up,
};

struct Disk(PathBuf);

impl Disk {
    /// Only this thread sees it, and the processes that it starts.
    fn mount(at: &Path, mib: u32) -> Option<Self> {
        fs::create_dir_all(at).unwrap();
        let size = format!("size={mib}m");
        if unshare(CloneFlags::CLONE_NEWNS).is_err() {
            skip("mounting a small disk needs root");
            return None;
        }
        mount::<str, _, str, str>(None, "/", None, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None)
            .unwrap();
        mount(Some("tmpfs"), at, Some("tmpfs"), MsFlags::empty(), Some(&*size)).unwrap();
        Some(Self(at.into()))
    }

    /// Returns the file that takes up the rest.
    fn fill(&self) -> PathBuf {
        let (filler, free) = (self.0.join("filler"), space(&self.0).unwrap().free);
        posix_fallocate(File::create(&filler).unwrap(), 0, free.cast_signed()).unwrap();
        filler
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        _ = umount2(&self.0, MntFlags::MNT_DETACH);
    }
}

fn page(text: impl AsRef<[u8]>) -> Site {
    Site::new().file("public/index.html", text)
}

#[test]
fn up_starts_on_a_full_disk_serves_what_it_has_and_refuses_a_deploy_at_once() {
    let home = Site::bare();
    let Some(disk) = Disk::mount(&home.data_dir(), 2048) else { return };
    let up = Up::start(&home);
    let token = up.token();
    let site =
        page("kept").function("hello", "/hello", "export default () => new Response('hello');");
    up.deploy(&site, &token);
    up.0.stop_with(Signal::SIGTERM);

    let filler = disk.fill();
    let up = Up::start(&home);
    assert_eq!(up.visit("shop.localhost", "/").send().ok(), "kept");
    assert_eq!(up.visit("shop.localhost", "/hello").send().ok(), "hello");
    let next = site.file("public/index.html", "next");
    let mut deploy = tindra();
    deploy
        .arg("deploy")
        .arg(next.path())
        .args(["--site", "shop", "--prod"])
        .env("TINDRA_TOKEN", &token);
    let refused =
        deploy.env("TINDRA_API", format!("http://{}", up.printed("API on"))).output().unwrap();
    let said = String::from_utf8_lossy(&refused.stderr);
    assert!(said.contains("disk is full") && !said.contains("trying again"), "{said}");

    fs::remove_file(filler).unwrap();
    up.deploy(&next, &token);
    assert_eq!(up.visit("shop.localhost", "/").send().ok(), "next");
}

#[test]
fn a_deploy_that_does_not_fit_an_edge_fails_says_why_and_leaves_its_disk_alone() {
    let home = Site::bare();
    let Some(disk) = Disk::mount(&home.data_dir(), 40) else { return };
    let mut cluster = Plan { edges: 0, agents: 0, ..Plan::default() }.start();
    cluster.add_edge("small", &format!("data_dir = '{}'", disk.0.display()));
    cluster.deploy(&page("old"), "shop");

    let large = page("new").file("public/large.bin", vec![7; 38 << 20]);
    let said =
        cluster.refuse(&["deploy", large.path().to_str().unwrap(), "--site", "shop", "--prod"]);
    assert!(said.contains("small cannot serve") && said.contains("disk is full"), "{said}");
    assert_eq!(cluster.get("shop", "/").ok(), "old");
    assert!(space(&disk.0).unwrap().free > 20 << 20);

    // Published all the same, it fails after taking effect, and its row says why.
    let newest = || cluster.api("GET", "/v1/sites/shop/deploys").send().json()[0].take();
    let id = newest()["id"].as_str().unwrap().to_owned();
    assert!(
        cluster.refuse(&["deploys", "publish", &id, "--site", "shop"]).contains("disk is full")
    );
    let row = newest();
    assert_eq!(row["state"], "published");
    assert!(row["failure"].as_str().is_some_and(|why| why.contains("disk is full")), "{row}");
    assert_eq!(cluster.get("shop", "/").ok(), "old");

    cluster.deploy(&page("fits"), "shop");
    assert_eq!(cluster.get("shop", "/").ok(), "fits");
}
