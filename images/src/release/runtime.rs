//! The runtime image, which is an instance's root.

use std::path::Path;

use pem::{EncodeConfig, LineEnding, Pem};
use tindra_protocol::{
    Runtime,
    guest::{CA_BUNDLE, FUNCTION_DIR, INIT_PATH, PLATFORM_DIR, RESOLVER},
};

use super::libraries;
use crate::{Tree, error::Result};

const MOUNT_POINTS: [&str; 7] =
    ["/proc", "/sys", "/dev", "/tmp", "/run", PLATFORM_DIR, FUNCTION_DIR];

const FILES: [(&str, &str); 4] = [
    ("/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n"),
    ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"),
    ("/etc/passwd", "root:x:0:0::/:/bin/false\nfunction:x:1000:1000::/tmp:/bin/false\n"),
    ("/etc/group", "root:x:0:\nfunction:x:1000:\n"),
];

pub(super) fn tree(runtime: Runtime, program: &Path, init: &Path) -> Result<Tree> {
    let mut tree = Tree::new();
    tree.add_file(runtime.program(), program)?;
    tree.add_file(INIT_PATH, init)?;
    for (path, host_path) in libraries::needed_by(&[init, program])? {
        tree.add_file(path, host_path)?;
    }
    for dir in MOUNT_POINTS {
        tree.add_dir(dir)?;
    }
    for (path, text) in FILES {
        tree.add_bytes(path, text)?;
    }
    tree.add_bytes("/etc/resolv.conf", format!("nameserver {RESOLVER}\n"))?;
    tree.add_bytes(CA_BUNDLE, ca_bundle())?;
    // Where Lambda has a function, and some frameworks look for theirs.
    tree.add_symlink("/var/task", FUNCTION_DIR)?;
    Ok(tree)
}

/// Mozilla's roots, for native addons and for a Node that has no copy of its own.
fn ca_bundle() -> String {
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    let roots = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter();
    roots.map(|root| pem::encode_config(&Pem::new("CERTIFICATE", root.to_vec()), config)).collect()
}
