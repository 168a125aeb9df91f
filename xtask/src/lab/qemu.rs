//! A machine with KVM on a host that has none: QEMU's software CPU emulates AMD-V.
//!
//! It boots Debian's cloud kernel, sees the host's files at their usual paths, and has no network.

use std::{
    ffi::OsStr,
    fs,
    io::{self, BufRead, BufReader, Write},
    os::unix::{
        fs::PermissionsExt,
        net::{UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};

use super::{
    console::{self, PULSE, PULSE_PERIOD, VERDICT},
    host::Host,
};
use crate::{
    packages,
    shell::{self, output, run},
};

const INIT: &str = include_str!("init.sh");
/// A kernel that lacks one has it built in.
const MODULES: [&str; 12] = [
    "virt/lib/irqbypass",
    "arch/x86/kvm/kvm",
    "arch/x86/kvm/kvm-amd",
    "fs/overlayfs/overlay",
    "drivers/virtio/virtio",
    "drivers/virtio/virtio_ring",
    "drivers/virtio/virtio_pci_legacy_dev",
    "drivers/virtio/virtio_pci_modern_dev",
    "drivers/virtio/virtio_pci",
    "drivers/block/virtio_blk",
    "fs/fuse/fuse",
    "fs/fuse/virtiofs",
];
/// It is sparse.
const DISK_BYTES: u64 = 16 << 30;
const VIRTIOFSD: [&str; 2] = ["/usr/lib/qemu/virtiofsd", "/usr/libexec/virtiofsd"];
const MEMORY: &str = "4G";
/// Long enough for a boot on a busy host.
const MAX_SILENCE: Duration = Duration::from_mins(3);

/// Gets all that [`run_inside`] needs.
pub(super) fn install(host: Host) -> Result<()> {
    packages::ensure(&[
        ("qemu-system-x86_64", "qemu-system-x86"),
        ("/var/lib/dpkg/info/busybox-static.list", "busybox-static"),
        ("cpio", "cpio"),
        ("mkfs.ext4", "e2fsprogs"),
        ("xz", "xz-utils"),
    ])?;
    if virtiofsd().is_none() {
        packages::ensure(&[(VIRTIOFSD[1], "virtiofsd")])?;
    }
    outer_kernel(host).map(drop)
}

fn virtiofsd() -> Option<&'static str> {
    VIRTIOFSD.into_iter().find(|path| Path::new(path).exists())
}

/// Runs `job` as root inside a new machine, hands each line of its output to `print`, and fails if it does.
pub(super) fn run_inside(host: Host, job: &Command, print: impl FnMut(&str)) -> Result<()> {
    let kernel = outer_kernel(host)?;
    let work = tempfile::tempdir()?;
    let initramfs = initramfs(&kernel, job, work.path())?;
    let (socket, monitor) = (work.path().join("files.sock"), work.path().join("monitor.sock"));
    let _files = share_files(&socket)?;

    // One CPU. With more, QEMU 7.2 races with the kernel patching its own code, as KVM does for each VM.
    let mut qemu = Command::new("qemu-system-x86_64");
    qemu.args(["-M", "q35,memory-backend=ram", "-accel", "tcg", "-cpu", host.cpu(), "-smp", "1"])
        .args([
            "-m",
            MEMORY,
            "-object",
            &format!("memory-backend-memfd,id=ram,size={MEMORY},share=on"),
        ])
        .args(["-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio"])
        .args(["-monitor", &format!("unix:{},server,nowait", monitor.display())])
        .args(["-chardev", &format!("socket,id=files,path={}", socket.display())])
        .args(["-device", "vhost-user-fs-pci,chardev=files,tag=host"])
        .args(["-append", "console=ttyS0 quiet loglevel=1 panic=-1 mitigations=off"])
        .args([OsStr::new("-kernel"), kernel.join("vmlinuz").as_ref()])
        .args([OsStr::new("-initrd"), initramfs.as_ref()]);
    // `init.sh` takes a disk as the sign of a stock host.
    if host != Host::Tuned {
        let disk = work.path().join("disk");
        fs::File::create(&disk)?.set_len(DISK_BYTES)?;
        output(Command::new(shell::find("mkfs.ext4").context("mkfs.ext4 is missing")?).arg(&disk))?;
        qemu.args([
            "-drive",
            &format!("file={},format=raw,if=virtio,cache=unsafe", disk.display()),
        ]);
    }
    let mut qemu = Running(qemu.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);

    let keyboard = qemu.0.stdin.take().context("no input")?;
    thread::spawn(|| keep_awake(keyboard));

    let port = qemu.0.stdout.take().context("no output")?;
    console::follow(port, MAX_SILENCE, print).inspect_err(|_| _ = show_cpu(&monitor))
}

/// The machine has been seen to idle with timers due, probably because QEMU lost an interrupt. So this keeps
/// sending others. It ends when QEMU does.
fn keep_awake(mut serial_port: impl Write) {
    /// A terminal neither echoes nor keeps it.
    const XON: u8 = 0x11;
    while serial_port.write_all(&[XON]).is_ok() {
        thread::sleep(Duration::from_millis(500));
    }
}

/// Tells a machine that waits for an interrupt (`HLT=1`) from one that spins, or that is only busy.
fn show_cpu(monitor: &Path) -> io::Result<()> {
    let mut socket = UnixStream::connect(monitor)?;
    socket.set_read_timeout(Some(Duration::from_secs(1)))?;
    for _ in 0..5 {
        socket.write_all(b"info registers\n")?;
        thread::sleep(Duration::from_millis(100));
    }
    let lines = BufReader::new(socket).lines().map_while(Result::ok);
    lines.filter(|line| line.starts_with("RIP=")).for_each(|line| eprintln!("Its CPU: {line}"));
    Ok(())
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// The socket is bound here, so QEMU can connect without waiting for the daemon to start.
fn share_files(socket: &Path) -> Result<Running> {
    let listener = std::os::fd::OwnedFd::from(UnixListener::bind(socket)?);
    let view = socket.with_extension("view");
    fs::create_dir(&view)?;
    // In a mount namespace of its own, the daemon gets a view of the root that it cannot write to.
    let script = r#"mount --rbind / "$1" && mount -o remount,bind,ro "$1" &&
        exec "$0" --fd=0 -o source="$1" -o cache=always -o log_level=err"#;
    let mut daemon = Command::new("unshare");
    daemon
        .args(["--mount", "sh", "-c", script, virtiofsd().context("virtiofsd is missing")?])
        .arg(view);
    Ok(Running(daemon.stdin(listener).spawn()?))
}

/// A folder with `vmlinuz` and `modules`, unpacked from Debian's package without installing it.
fn outer_kernel(host: Host) -> Result<PathBuf> {
    let dir = tindra_images::cache_dir().join("lab").join(host.kernel_packages()[0]);
    if dir.exists() {
        return Ok(dir);
    }
    packages::update_lists()?;
    let depends = |name| output(Command::new("apt-cache").args(["depends", name])).ok();
    let image =
        |text: String| Some(text.split_once("Depends: ")?.1.split_whitespace().next()?.to_owned());
    let package = host.kernel_packages().iter().copied().filter_map(depends).find_map(image);
    let package =
        package.context("the lab needs Debian's cloud kernel, and apt does not know it")?;
    let version = package.trim_start_matches("linux-image-");

    fs::create_dir_all(tindra_images::cache_dir().join("lab"))?;
    let work = tempfile::tempdir_in(tindra_images::cache_dir())?;
    let unpack =
        r#"apt-get download -qq -o APT::Sandbox::User=root "$0" && dpkg-deb -x ./*.deb tree"#;
    run(Command::new("sh").args(["-c", unpack, &package]).current_dir(&work))?;

    let (tree, staged) = (work.path().join("tree"), work.path().join("staged"));
    fs::create_dir_all(staged.join("modules"))?;
    fs::rename(tree.join(format!("boot/vmlinuz-{version}")), staged.join("vmlinuz"))?;
    let roots = ["lib", "usr/lib"].map(|lib| tree.join(format!("{lib}/modules/{version}/kernel")));
    let modules = roots.iter().find(|root| root.exists()).context("the package has no modules")?;
    for (order, module) in MODULES.iter().enumerate() {
        let (plain, packed) =
            (modules.join(format!("{module}.ko")), modules.join(format!("{module}.ko.xz")));
        if packed.exists() {
            output(Command::new("xz").arg("-d").arg(packed))?;
        }
        if plain.exists() {
            fs::rename(plain, staged.join(format!("modules/{order:02}.ko")))?;
        }
    }
    fs::rename(staged, &dir)?;
    Ok(dir)
}

fn initramfs(kernel: &Path, job: &Command, work: &Path) -> Result<PathBuf> {
    let tree = work.join("tree");
    fs::create_dir(&tree)?;
    run(Command::new("cp").arg("-R").arg(kernel.join("modules")).arg(&tree))?;
    fs::copy("/bin/busybox", tree.join("busybox"))?;
    fs::write(tree.join("job"), job_script(job)?)?;
    fs::write(tree.join("init"), INIT)?;
    fs::set_permissions(tree.join("init"), fs::Permissions::from_mode(0o755))?;
    run(Command::new("sh")
        .args(["-c", "find . | cpio --quiet -o -H newc >../initramfs"])
        .current_dir(tree))?;
    Ok(work.join("initramfs"))
}

fn job_script(job: &Command) -> Result<String> {
    let quote = |word: &OsStr| format!("'{}'", word.to_string_lossy().replace('\'', r"'\''"));
    let mut words = vec!["TMPDIR=/run/tmp".to_owned()];
    let cache = ("TINDRA_CACHE_DIR".into(), tindra_images::cache_dir().into());
    let passed = std::env::vars_os()
        .filter(|(name, _)| name == "PATH" || name == "HOME" || name == "TINDRA_STRICT_SKIPS")
        .chain([cache]);
    words.extend(passed.map(|(name, value)| format!("{}={}", name.display(), quote(&value))));
    words.extend(std::iter::once(job.get_program()).chain(job.get_args()).map(quote));
    let dir = quote(std::env::current_dir()?.as_ref());
    // Deno's databases may be in use on the host, and it would wait 10 s for each. They go only in here.
    let databases = quote(tindra_images::cache_dir().join("site/bundler/deno").as_ref());
    // Through a pipe, so that nothing takes the serial port for a terminal.
    Ok(format!(
        "rm -f {databases}/*_cache_v*\n\
         while :; do /run/busybox sleep {}; echo {PULSE}; done &\n\
         (cd {dir} && {} </dev/null; printf '\\n{VERDICT}%s\\n' $?) 2>&1 | cat\n/run/busybox poweroff -f\n",
        PULSE_PERIOD.as_secs(),
        words.join(" ")
    ))
}
