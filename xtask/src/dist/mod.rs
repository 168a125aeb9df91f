//! `cargo xtask dist`: a tarball and a Debian package, from one tree of files.

mod licences;
mod tree;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use self::tree::{Contents, Kernel, Tree};
use crate::{
    packages,
    shell::{self, Program, root},
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    program: Program,
    /// Pack this guest kernel [default: the cached one, which is built if need be]
    #[arg(long, value_name = "FILE", requires = "kernel_source")]
    kernel: Option<PathBuf>,
    /// The archive that it was built from, which its licence has us pass on
    #[arg(long, value_name = "FILE", requires = "kernel")]
    kernel_source: Option<PathBuf>,
    /// Hardly compress, for a trial
    #[arg(long)]
    quick: bool,
    /// Where to write them [default: dist in the target folder]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

/// Prints the path of each file that it makes.
pub(crate) fn run(flags: &Flags) -> Result<()> {
    packages::ensure(&[("dpkg-deb", "dpkg"), ("gzip", "gzip"), ("tar", "tar")])?;
    let out = flags.out.clone().map_or_else(|| shell::target_dir("dist"), Ok)?;
    fs::create_dir_all(&out).with_context(|| format!("cannot create {}", out.display()))?;
    let out = out.canonicalize()?;
    let (kernel, source) = kernel(flags)?;
    let contents =
        Contents { tindra: flags.program.build()?, kernel, third_party: licences::text()? };

    // Nothing takes its name until all is made.
    let work = tempfile::tempdir_in(&out)?;
    let made = [
        tarball(&contents, work.path(), flags.quick)?,
        debian_package(&contents, work.path(), flags.quick)?,
        work.path().join(&contents.kernel.source_name),
    ];
    fs::copy(&source, &made[2]).with_context(|| format!("cannot copy {}", source.display()))?;
    let names: Vec<_> = made.iter().filter_map(|file| file.file_name()).collect();
    let sums = shell::output(Command::new("sha256sum").args(&names).current_dir(&work))?;
    fs::write(work.path().join("SHA256SUMS"), sums)?;
    for name in names.into_iter().chain(["SHA256SUMS".as_ref()]) {
        fs::rename(work.path().join(name), out.join(name))?;
        println!("{}", out.join(name).display());
    }
    Ok(())
}

/// With the archive of its source.
fn kernel(flags: &Flags) -> Result<(Kernel, PathBuf)> {
    let given = flags.kernel.clone().zip(flags.kernel_source.clone());
    let (file, source) = given.map_or_else(cached_kernel, Ok)?;
    ensure!(source.is_file(), "cannot find the kernel's source at {}", source.display());
    let version = tindra_images::kernel_version(&file)?;
    let compression = source.extension().unwrap_or_default().to_string_lossy();
    let source_name = format!("tindra-{VERSION}-linux-{version}-source.tar.{compression}");
    Ok((Kernel { file, version, source_name }, source))
}

fn cached_kernel() -> Result<(PathBuf, PathBuf)> {
    packages::ensure(&tindra_images::KERNEL_PACKAGES)?;
    let file = tindra_images::build_kernel(None)?;
    // Debian may have moved on since the kernel was cached, and then this would not be its source.
    let (_, package) = tindra_images::KERNEL_PACKAGES[0];
    let mut query = Command::new("dpkg-query");
    let installed = shell::output(query.args(["--show", "--showformat=${Version}", package]))?;
    let built = tindra_images::kernel_version(&file)?;
    ensure!(
        installed.split('-').next() == built.split('-').next(),
        "the cached kernel is {built}, but {package} is now {installed}: remove {}, and run this again",
        file.display()
    );
    Ok((file, tindra_images::KERNEL_SOURCE.into()))
}

/// Its one folder can be run from anywhere. The units expect it to be unpacked over `/usr/local`.
fn tarball(contents: &Contents, work: &Path, quick: bool) -> Result<PathBuf> {
    let name = format!("tindra-{VERSION}-x86_64-linux");
    Tree::new(work.join(&name)).fill(contents, "/usr/local")?;
    let file = work.join(format!("{name}.tar.gz"));
    let mut tar = Command::new("tar");
    tar.args(["--create", "--sort=name", "--owner=0", "--group=0", "--numeric-owner"]);
    tar.args(["--mode=u=rwX,go=rX", "--use-compress-program"]);
    tar.arg(if quick { "gzip -n1" } else { "gzip -n9" }).arg("--file").arg(&file);
    shell::output(tar.arg(name).current_dir(work))?;
    Ok(file)
}

fn debian_package(contents: &Contents, work: &Path, quick: bool) -> Result<PathBuf> {
    let top = work.join("debian");
    Tree::new(top.join("usr")).fill(contents, "/usr")?;
    let (tree, packaging) = (Tree::new(top.clone()), root().join("xtask/packaging"));
    tree.copy(&packaging.join("config"), "etc/tindra")?;
    let mut settings = Vec::new();
    for entry in fs::read_dir(top.join("etc/tindra"))? {
        settings.push(format!("/etc/tindra/{}\n", entry?.file_name().display()));
    }
    settings.sort();

    let first_word = |text: &str| text.split_whitespace().next().unwrap_or_default().to_owned();
    let size = first_word(&shell::output(Command::new("du").arg("-sk").arg(&top))?);
    let glibc = shell::output(Command::new("getconf").arg("GNU_LIBC_VERSION"))?;
    let glibc = first_word(glibc.trim_start_matches("glibc"));
    // In Debian's order, a tilde puts a pre-release before its release.
    let version = VERSION.replace('-', "~");
    tree.copy(&packaging.join("debian"), "DEBIAN")?;
    let values = [("@VERSION@", &*version), ("@SIZE@", &size), ("@GLIBC@", &glibc)];
    tree.fill_in(&packaging.join("debian/control"), "DEBIAN/control", &values)?;
    tree.write("DEBIAN/conffiles", &settings.concat())?;
    shell::output(Command::new("chmod").args(["-R", "u=rwX,go=rX,a-s"]).arg(&top))?;

    let file = work.join(format!("tindra_{version}_amd64.deb"));
    let mut dpkg = Command::new("dpkg-deb");
    dpkg.args(["--root-owner-group", if quick { "-Znone" } else { "-Zxz" }, "--build"]);
    shell::output(dpkg.args([&top, &file]))?;
    Ok(file)
}
