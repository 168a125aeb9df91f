//! A package of the program under test, unpacked for a user who has never run it.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::LazyLock,
};

use nix::unistd::geteuid;

use crate::harness::{Site, in_microvm, skip, tindra};

const NOBODY: &str = "65534";
/// The real kernel takes minutes to build, and only the lab can boot it.
pub(super) const KERNEL: &str = "\x7fELF Linux version 6.12.999 ";

/// The folder that `cargo xtask dist` has filled. `cargo xtask test` has just built that program.
static DIST: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let program = Path::new(env!("CARGO_BIN_EXE_tindra"));
    let xtask = Some(program.with_file_name("xtask")).filter(|xtask| xtask.exists())?;
    let out = Path::new(env!("CARGO_TARGET_TMPDIR")).join("dist");
    _ = fs::remove_dir_all(&out);
    let given = Site::new().file("vmlinux", KERNEL).file("linux.tar.xz", "its source");
    let mut dist = Command::new(xtask);
    dist.args("dist --quick --kernel vmlinux --kernel-source linux.tar.xz --tindra".split(' '));
    run(dist.arg(program).arg("--out").arg(&out).current_dir(given.path()));

    // This puts the bundler in the cache, from where each user gets a copy.
    given.write_function("any", "/", "export default () => {};");
    run(tindra().args(["explain", "/"]).current_dir(given.path()));
    Some(out)
});

/// What `command` prints. It must succeed.
#[track_caller]
pub(crate) fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{command:?}: {}\n{out}{err}", output.status);
    out.into_owned()
}

/// The file made by `dist` whose name ends so. Without one, the test has been told to skip.
pub(crate) fn made(ending: &str) -> Option<PathBuf> {
    if in_microvm() {
        skip("an ordinary user cannot start microVMs");
        return None;
    }
    let Some(out) = DIST.as_ref() else {
        skip("it needs `cargo build --package xtask`");
        return None;
    };
    let mut files = fs::read_dir(out).unwrap().map(|entry| entry.unwrap().path());
    Some(files.find(|file| file.to_str().unwrap().ends_with(ending)).unwrap())
}

pub(crate) struct Installed {
    /// Its folder is the user's home.
    pub(crate) home: Site,
    /// Stands for `/`.
    pub(crate) top: PathBuf,
    /// The parent of `bin`.
    pub(crate) prefix: PathBuf,
}

impl Installed {
    pub(crate) fn from_deb() -> Option<Self> {
        let (file, this) = (made(".deb")?, Self::empty("usr"));
        run(Command::new("dpkg-deb").arg("--extract").args([&file, &this.top]));
        Some(this)
    }

    pub(crate) fn from_tarball() -> Option<Self> {
        let (file, this) = (made("-linux.tar.gz")?, Self::empty("usr/local"));
        run(Command::new("tar")
            .args(["--strip-components=1", "-xf"])
            .arg(file)
            .current_dir(&this.prefix));
        Some(this)
    }

    /// The user has Deno, Node and the bundler, so that no test downloads them again.
    fn empty(prefix: &str) -> Self {
        let home = Site::bare();
        fs::set_permissions(home.root(), fs::Permissions::from_mode(0o755)).unwrap();
        let top = home.root().join("top");
        let prefix = top.join(prefix);
        fs::create_dir_all(&prefix).unwrap();

        let lend = |file: &Path, folder: &str| {
            let (folder, original) = (home.root().join(folder), file.canonicalize().unwrap());
            fs::create_dir_all(&folder).unwrap();
            let copy = folder.join(file.file_name().unwrap());
            fs::hard_link(&original, &copy)
                .or_else(|_| fs::copy(&original, &copy).map(drop))
                .unwrap();
        };
        let node = tindra_images::node(None).unwrap();
        lend(&tindra_images::deno(None).unwrap(), "bin");
        lend(&node, "bin");
        // conda-forge's Node has libraries of its own.
        let libraries = run(Command::new("ldd").arg(node.canonicalize().unwrap()));
        for library in libraries.split(' ').filter(|word| word.contains("/../lib/")) {
            lend(library.as_ref(), "lib");
        }
        let bundler = home.path().join(".cache/tindra/site/bundler");
        fs::create_dir_all(&bundler).unwrap();
        let mut seed = Command::new("sh");
        seed.args(["-c", r#"cp -R --parents scripts-* deno/npm "$0""#]).arg(bundler);
        run(seed.current_dir(tindra_images::cache_dir().join("site/bundler")));
        if geteuid().is_root() {
            run(Command::new("chown").args(["-R", NOBODY]).arg(home.path()));
        }
        Self { home, top, prefix }
    }

    /// Moves a folder into the user's home.
    pub(crate) fn give(&self, folder: &Path, name: &str) {
        let to = self.home.path().join(name);
        fs::rename(folder, &to).unwrap();
        if geteuid().is_root() {
            run(Command::new("chown").args(["-R", NOBODY]).arg(to));
        }
    }

    /// `script` in the user's shell. Under root that is `nobody`, for whom the checkout is an empty folder.
    pub(crate) fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("/usr/bin/env");
        if geteuid().is_root() {
            let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
            let hide = r#"mount -t tmpfs none "$0" && exec "$@""#;
            command.args(["unshare", "--mount", "sh", "-c", hide]).arg(checkout);
            command.args(["setpriv", "--clear-groups", "--reuid", NOBODY, "--regid", NOBODY]);
        }
        let path = format!(
            "{}/bin:{}/bin:/usr/bin:/bin",
            self.prefix.display(),
            self.home.root().display()
        );
        command.args(["sh", "-ec", script]).current_dir(self.home.path()).stdin(Stdio::null());
        command.env_clear().env("HOME", self.home.path()).env("PATH", path);
        command
    }
}
