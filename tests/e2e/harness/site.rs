//! A site in a temporary folder, with a data folder beside it.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use tempfile::TempDir;

/// Clones share the folders, which are removed with the last of them.
#[derive(Clone)]
pub(crate) struct Site {
    root: Arc<TempDir>,
}

impl Site {
    /// A site that publishes its empty `public` folder.
    pub(crate) fn new() -> Self {
        let site = Self::bare().file("netlify.toml", "[build]\npublish = \"public\"\n");
        fs::create_dir(site.path().join("public")).unwrap();
        site
    }

    /// An empty folder.
    pub(crate) fn bare() -> Self {
        let root = tempfile::Builder::new().prefix("tindra-e2e-").tempdir().unwrap();
        let site = Self { root: Arc::new(root) };
        fs::create_dir(site.path()).unwrap();
        if let Some(seed) = env::var_os("TINDRA_TEST_SEED_DIR") {
            copy("-al", seed.as_ref(), &site.data_dir());
        }
        site
    }

    /// A copy of `source`, which is absolute or starts from `tests`.
    pub(crate) fn copy_of(source: impl AsRef<Path>) -> Self {
        let site = Self::bare();
        copy(
            "-R",
            &Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests").join(source),
            &site.path(),
        );
        site
    }

    #[must_use]
    pub(crate) fn file(self, path: &str, contents: impl AsRef<[u8]>) -> Self {
        self.write(path, contents);
        self
    }

    #[must_use]
    pub(crate) fn function(self, name: &str, route: &str, source: &str) -> Self {
        self.write_function(name, route, source);
        self
    }

    pub(crate) fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        let path = self.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// Writes `netlify/edge-functions/NAME.ts`: `source`, then a `config` with `route` as its path.
    pub(crate) fn write_function(&self, name: &str, route: &str, source: &str) {
        let module = format!("{source}\nexport const config = {{ path: {route:?} }};\n");
        self.write(&format!("netlify/edge-functions/{name}.ts"), module);
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.root().join("site")
    }

    pub(crate) fn data_dir(&self) -> PathBuf {
        self.root().join("data")
    }

    /// The parent of both folders, for a test's other files.
    pub(crate) fn root(&self) -> &Path {
        self.root.path()
    }
}

fn copy(how: &str, from: &Path, to: &Path) {
    let status = Command::new("cp").args([how, "-T"]).args([from, to]).status().unwrap();
    assert!(status.success(), "cannot copy {from:?}");
}
