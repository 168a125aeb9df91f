//! Two network namespaces joined by a link that can be cut. The host's own network is never touched.

use std::{
    fs::File,
    os::fd::AsRawFd,
    panic::resume_unwind,
    process::{self, Command},
    thread,
};

use nix::sched::{CloneFlags, unshare};

use crate::harness::skip;

/// The near side's address, which the far side can reach.
pub(crate) const NEAR: &str = "192.0.2.1";

pub(crate) struct Network {
    /// Keeps the far namespace alive.
    far: File,
}

impl Network {
    /// Runs `test` on a thread in the near namespace, which all that it starts inherits.
    pub(crate) fn with(test: impl FnOnce(&Self) + Send) {
        let missing = |tool: &&str| Command::new(tool).arg("-V").output().is_err();
        if let Some(tool) = ["ip", "nft", "nsenter"].into_iter().find(missing) {
            return skip(&format!("`{tool}` is not installed"));
        }
        let far = thread::spawn(|| {
            unshare(CloneFlags::CLONE_NEWNET).ok()?;
            File::open("/proc/thread-self/ns/net").ok()
        });
        let Some(far) = far.join().unwrap() else {
            return skip("making network namespaces needs root");
        };
        let near = || {
            unshare(CloneFlags::CLONE_NEWNET).unwrap();
            let network = Self { far };
            run(&format!("ip link add near type veth peer name far netns {}", network.path()));
            run(&format!("ip address add {NEAR}/24 dev near"));
            network.run_far("ip address add 192.0.2.2/24 dev far");
            ["lo", "near"].iter().for_each(|link| run(&format!("ip link set {link} up")));
            ["lo", "far"]
                .iter()
                .for_each(|link| network.run_far(&format!("ip link set {link} up")));
            test(&network);
        };
        thread::scope(|scope| scope.spawn(near).join())
            .unwrap_or_else(|panic| resume_unwind(panic));
    }

    /// Put before a command, it runs that on the far side.
    pub(crate) fn far_side(&self) -> String {
        format!("nsenter --net={}", self.path())
    }

    /// Drops every packet between the sides, so connections stay open and hear nothing.
    pub(crate) fn cut(&self) {
        self.run_far(
            "nft add table inet cut ; \
             add chain inet cut in { type filter hook input priority 0 ; } ; \
             add chain inet cut out { type filter hook output priority 0 ; } ; \
             add rule inet cut in iifname far drop ; add rule inet cut out oifname far drop",
        );
    }

    pub(crate) fn mend(&self) {
        self.run_far("nft delete table inet cut");
    }

    fn path(&self) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.far.as_raw_fd())
    }

    fn run_far(&self, line: &str) {
        run(&format!("{} {line}", self.far_side()));
    }
}

fn run(line: &str) {
    let mut words = line.split_whitespace();
    let output = Command::new(words.next().unwrap()).args(words).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
}
