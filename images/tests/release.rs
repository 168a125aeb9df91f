//! The runtime and platform images, built from the real Deno.

#[path = "../../tests/skip.rs"]
mod skip;

use std::{fs, path::Path, process::Command};

use tindra_images::{deno, release, unpack};
use tindra_protocol::{
    Runtime,
    guest::{INIT_PATH, PLATFORM_DIR},
};

#[test]
fn the_images_hold_all_that_deno_and_the_platform_need() {
    let dir = tempfile::tempdir().unwrap();
    let (objects, root) = (dir.path().join("blobs"), dir.path().join("root"));
    let platform = root.join(&PLATFORM_DIR[1..]);
    let deno = deno(None).unwrap();
    let images = release(&deno, Path::new("/bin/true"), &objects).unwrap();
    unpack(objects.join(images.deno.to_string()), &root).unwrap();
    unpack(objects.join(images.platform.to_string()), &platform).unwrap();

    let roots = fs::read_to_string(root.join("etc/ssl/certs/ca-certificates.crt")).unwrap();
    assert!(roots.matches("-----BEGIN CERTIFICATE-----\n").count() > 50);

    let mut info = Command::new(&deno);
    info.args(["info", "--no-config", "--no-remote", "--no-npm", "--json"]);
    info.arg(format!("{}/main.mjs", Runtime::Deno.platform_folder()));
    let graph = String::from_utf8(info.current_dir(&platform).output().unwrap().stdout).unwrap();
    assert!(graph.contains("\"Mjs\""), "{graph}");
    assert!(!graph.contains("\"error\"") && !graph.contains("\"TypeScript\""), "{graph}");

    let inside = |root: &Path, command: &[&str]| {
        let mut unshare = Command::new("unshare");
        unshare.args(["--map-root-user", "--fork", "--pid", "--mount-proc", "--root"]).arg(root);
        unshare.args(command).env("DENO_DIR", "/tmp").env_remove("LD_LIBRARY_PATH").output()
    };
    if !inside(Path::new("/"), &["/bin/true"]).is_ok_and(|output| output.status.success()) {
        return skip::skip("running in the image: no user namespaces");
    }
    assert!(inside(&root, &[INIT_PATH]).unwrap().status.success());
    let script = "Deno.dlopen('libstdc++.so.6', {}); console.log(Deno.version.deno)";
    let output = inside(&root, &[&Runtime::Deno.program(), "eval", script]).unwrap();
    assert_eq!(output.stdout.trim_ascii(), tindra_images::DENO_VERSION.as_bytes(), "{output:?}");
}
