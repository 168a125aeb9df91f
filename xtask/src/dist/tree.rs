//! The files that both packages hold, laid out as under `/usr`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::shell::{self, root};

/// From the checkout, to the tree.
const COPIED: [(&str, &str); 13] = [
    ("xtask/packaging/in-subgroup", "lib/tindra/in-subgroup"),
    ("xtask/packaging/sysusers.conf", "lib/sysusers.d/tindra.conf"),
    ("xtask/packaging/config", "share/tindra/config"),
    ("xtask/packaging/alerts.yml", "share/tindra/alerts.yml"),
    ("xtask/packaging/copyright", "share/doc/tindra/copyright"),
    ("LICENSE", "share/doc/tindra/LICENSE"),
    ("README.md", "share/doc/tindra/README.md"),
    ("CHANGELOG.md", "share/doc/tindra/CHANGELOG.md"),
    ("CONTRIBUTING.md", "share/doc/tindra/CONTRIBUTING.md"),
    ("docs", "share/doc/tindra/docs"),
    ("examples", "share/doc/tindra/examples"),
    ("images/kernel", "share/doc/tindra/kernel"),
    ("/usr/share/common-licenses/GPL-2", "share/doc/tindra/kernel/COPYING"),
];

pub(super) struct Contents {
    /// With `tindra-init` beside it.
    pub(super) tindra: PathBuf,
    pub(super) kernel: Kernel,
    pub(super) third_party: String,
}

pub(super) struct Kernel {
    pub(super) file: PathBuf,
    pub(super) version: String,
    /// Of the archive that is published beside the packages.
    pub(super) source_name: String,
}

pub(super) struct Tree(PathBuf);

impl Tree {
    pub(super) fn new(top: PathBuf) -> Self {
        Self(top)
    }

    /// `prefix` is where the tree is to be installed. Only the units depend on it.
    pub(super) fn fill(&self, contents: &Contents, prefix: &str) -> Result<()> {
        let Contents { tindra, kernel, third_party } = contents;
        self.copy(tindra, "bin/tindra")?;
        self.copy(&tindra.with_file_name("tindra-init"), "bin/tindra-init")?;
        self.copy(&kernel.file, "lib/tindra/vmlinux")?;
        for (from, to) in COPIED {
            self.copy(&root().join(from), to)?;
        }
        self.write("share/doc/tindra/THIRD-PARTY", third_party)?;
        let notice = root().join("xtask/packaging/kernel-notice");
        let values = [("@KERNEL@", &*kernel.version), ("@SOURCE@", &kernel.source_name)];
        self.fill_in(&notice, "share/doc/tindra/kernel/NOTICE", &values)?;

        for unit in fs::read_dir(root().join("xtask/packaging/systemd"))? {
            let unit = unit?;
            let to = format!("lib/systemd/system/{}", unit.file_name().display());
            self.fill_in(&unit.path(), &to, &[("@PREFIX@", prefix)])?;
        }
        // The folder that zsh reads has another name under /usr/local.
        let zsh = if prefix == "/usr" { "vendor-completions" } else { "site-functions" };
        for (shell, to) in [
            ("bash", "share/bash-completion/completions/tindra"),
            ("fish", "share/fish/vendor_completions.d/tindra.fish"),
            ("zsh", &format!("share/zsh/{zsh}/_tindra")),
        ] {
            self.write(to, &shell::output(Command::new(tindra).args(["completions", shell]))?)?;
        }
        Ok(())
    }

    /// A file or a folder, without hidden files and installed packages, which a trial may have left.
    pub(super) fn copy(&self, from: &Path, to: &str) -> Result<()> {
        if !from.is_dir() {
            let copied = fs::copy(from, self.place(to)?);
            return copied.map(drop).with_context(|| format!("cannot copy {}", from.display()));
        }
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if !name.starts_with('.') && name != "node_modules" {
                self.copy(&from.join(&name), &format!("{to}/{name}"))?;
            }
        }
        Ok(())
    }

    /// Copies a text, with a value in place of each mark.
    pub(super) fn fill_in(&self, from: &Path, to: &str, values: &[(&str, &str)]) -> Result<()> {
        let text =
            fs::read_to_string(from).with_context(|| format!("cannot read {}", from.display()))?;
        self.write(to, &values.iter().fold(text, |text, (mark, value)| text.replace(mark, value)))
    }

    pub(super) fn write(&self, to: &str, text: &str) -> Result<()> {
        fs::write(self.place(to)?, text).with_context(|| format!("cannot write {to}"))
    }

    fn place(&self, path: &str) -> Result<PathBuf> {
        let path = self.0.join(path);
        fs::create_dir_all(path.parent().context("the path has no folder")?)?;
        Ok(path)
    }
}
