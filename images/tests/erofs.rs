//! Our writer and reader, against each other, `fsck.erofs` and the kernel.

#[path = "../../tests/skip.rs"]
mod skip;

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::{TempDir, tempdir};
use tindra_images::{Error, MAX_DEPTH, Tree, UnpackError, unpack};
use tindra_protocol::Digest;

#[derive(Debug, PartialEq)]
enum Entry {
    Dir,
    File(Vec<u8>),
    Program(Vec<u8>),
    Link(PathBuf),
}

type Listing = BTreeMap<PathBuf, Entry>;

fn sample() -> Listing {
    let mut random = fastrand::Rng::with_seed(1);
    let mut bytes = |size| std::iter::repeat_with(|| random.u8(..)).take(size).collect::<Vec<_>>();
    let mut listing = Listing::new();
    let mut add = |path: &str, entry| listing.insert(path.into(), entry);
    for dir in ["empty", "many", "sizes", "sizes/inner"] {
        add(dir, Entry::Dir);
    }
    for size in [0, 1, 4095, 4096, 4097, 8192] {
        add(&format!("sizes/{size}"), Entry::File(bytes(size)));
    }
    // These sort before, between and after `.` and `..`.
    for name in ["!", "+page.js", "-", ".-", "...", ".a", "a b", "é", "日本語", &"n".repeat(255)]
    {
        add(name, Entry::File(name.into()));
    }
    for number in 0..1500 {
        add(&format!("many/{number}{}", "x".repeat(number % 200)), Entry::File(Vec::new()));
    }
    add("sizes/inner/program", Entry::Program(bytes(700_001)));
    add("relative", Entry::Link("sizes/1".into()));
    add("absolute", Entry::Link("/nowhere".into()));
    add("long", Entry::Link("t/".repeat(500).into()));
    listing
}

fn publish<'a>(entries: impl Iterator<Item = (&'a PathBuf, &'a Entry)>) -> (TempDir, PathBuf) {
    let dir = tempdir().unwrap();
    let mut tree = Tree::new();
    for (path, entry) in entries {
        match entry {
            Entry::Dir => tree.add_dir(path),
            Entry::File(bytes) => tree.add_bytes(path, &bytes[..]),
            Entry::Link(target) => tree.add_symlink(path, target),
            Entry::Program(bytes) => {
                let host = dir.path().join("program");
                fs::write(&host, bytes).unwrap();
                fs::set_permissions(&host, Permissions::from_mode(0o4700)).unwrap();
                tree.add_file(path, host)
            }
        }
        .unwrap();
    }
    let image = dir.path().join(tree.publish(&dir).unwrap().to_string());
    (dir, image)
}

fn list(root: &Path) -> Listing {
    let mut listing = Listing::new();
    let mut dirs = vec![root.to_owned()];
    while let Some(dir) = dirs.pop() {
        for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
            let entry = match fs::symlink_metadata(&path).unwrap().mode() {
                0o040_755 => Entry::Dir,
                0o100_644 => Entry::File(fs::read(&path).unwrap()),
                0o100_755 => Entry::Program(fs::read(&path).unwrap()),
                0o120_777 => Entry::Link(fs::read_link(&path).unwrap()),
                mode => panic!("{path:?} has mode {mode:o}"),
            };
            if entry == Entry::Dir {
                dirs.push(path.clone());
            }
            listing.insert(path.strip_prefix(root).unwrap().into(), entry);
        }
    }
    listing
}

/// Goes around the test runner's capture, so that it is seen.

#[test]
fn an_image_unpacks_to_what_went_in() {
    let (dir, image) = publish(sample().iter());
    unpack(image, dir.path().join("out")).unwrap();
    assert!(list(&dir.path().join("out")) == sample());
}

#[test]
fn the_same_contents_give_the_same_bytes_under_their_digest() {
    let (_first, forwards) = publish(sample().iter());
    let (_second, backwards) = publish(sample().iter().rev());
    assert_eq!(forwards.file_name(), backwards.file_name());
    assert!(forwards.ends_with(Digest::of(fs::read(&backwards).unwrap()).to_string()));
}

#[test]
fn fsck_accepts_an_image_and_reads_the_same_files() {
    for listing in [sample(), Listing::new()] {
        let (dir, image) = publish(listing.iter());
        let out = dir.path().join("out");
        let mut fsck = Command::new("fsck.erofs");
        fsck.arg(format!("--extract={}", out.display())).arg("--preserve-perms").arg(image);
        let Ok(output) = fsck.output() else {
            return skip::skip("fsck.erofs: install erofs-utils");
        };
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        assert!(list(&out) == listing);
    }
}

#[test]
fn the_kernel_mounts_an_image_and_reads_the_same_files() {
    struct Mounted<'a>(&'a Path);
    impl Drop for Mounted<'_> {
        fn drop(&mut self) {
            nix::mount::umount(self.0).unwrap();
        }
    }
    let mount = |kind: &str, image: &Path, at: &Path| {
        Command::new("mount")
            .args(["-t", kind, "-o", "ro,loop"])
            .args([image, at])
            .output()
            .unwrap()
    };

    // An image from the reference tool tells a host that cannot mount from an image that is wrong.
    let at = tempdir().unwrap();
    let (dir, image) = publish(sample().iter());
    let control = dir.path().join("control");
    let made = Command::new("mkfs.erofs").args([&control, at.path()]).output();
    if made.is_err() || !mount("erofs", &control, at.path()).status.success() {
        return skip::skip("the kernel mount: it needs root, erofs-utils, a loop device and EROFS");
    }
    drop(Mounted(at.path()));

    let output = mount("erofs", &image, at.path());
    assert!(output.status.success(), "{output:?}");
    let mounted = Mounted(at.path());
    assert!(list(mounted.0) == sample());
    let sizes = fs::metadata(mounted.0.join("sizes")).unwrap();
    assert_eq!((sizes.uid(), sizes.gid(), sizes.nlink()), (0, 0, 3));
}

#[test]
fn entries_that_an_image_cannot_hold_are_refused() {
    let mut tree = Tree::new();
    tree.add_bytes("dir/file", "x").unwrap();
    let (long, deep) = ("n".repeat(256), "d/".repeat(MAX_DEPTH + 1));
    for path in ["", "/", "dir", "dir/file/under", "../up", "a/../b", "ze\0ro", &long, &deep] {
        assert!(matches!(tree.add_bytes(path, "x"), Err(Error::BadEntry { .. })), "{path}");
    }
    assert!(tree.add_dir("dir/file").is_err());
    assert!(tree.add_symlink("link", "").is_err());
    assert!(tree.add_file("device", "/dev/null").is_err());
}

#[test]
fn the_deepest_path_unpacks() {
    let (dir, mut tree, path) = (tempdir().unwrap(), Tree::new(), ["d"; MAX_DEPTH].join("/"));
    tree.add_bytes(&path, "deep").unwrap();
    let image = dir.path().join(tree.publish(&dir).unwrap().to_string());
    unpack(image, dir.path().join("out")).unwrap();
    assert_eq!(fs::read(dir.path().join("out").join(path)).unwrap(), b"deep");
}

#[test]
fn a_file_that_changes_size_meanwhile_publishes_nothing() {
    for later in ["longer", "s"] {
        let (dir, mut tree) = (tempdir().unwrap(), Tree::new());
        let (host, objects) = (dir.path().join("host"), dir.path().join("blobs"));
        fs::write(&host, "first").unwrap();
        tree.add_file("file", &host).unwrap();
        fs::write(&host, later).unwrap();
        assert!(tree.publish(&objects).is_err());
        assert_eq!(fs::read_dir(objects).unwrap().count(), 0);
    }
}

/// The root, then the inodes of `aaaa`, `bbbb`, `cccc`, `dddd` and `bbbb/file`.
fn small_image() -> Vec<u8> {
    let listing = Listing::from([
        ("aaaa".into(), Entry::Link("..".into())),
        ("bbbb/file".into(), Entry::File(b"text".into())),
        ("cccc".into(), Entry::File(vec![7; 20_000])),
        ("dddd".into(), Entry::File(Vec::new())),
    ]);
    fs::read(publish(listing.iter()).1).unwrap()
}

const fn inode(index: usize) -> usize {
    1152 + 64 * index
}

/// Unpacks `bytes`, checking that nothing appears beside the target and nothing odd inside it.
fn try_unpack(bytes: &[u8]) -> Result<(), UnpackError> {
    let dir = tempdir().unwrap();
    let (image, out) = (dir.path().join("image"), dir.path().join("out"));
    fs::write(&image, bytes).unwrap();
    fs::create_dir(&out).unwrap();
    let result = unpack(image, &out);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 2);
    list(&out);
    result
}

#[test]
fn each_kind_of_damage_is_named() {
    let image = small_image();
    try_unpack(&image).unwrap();
    let name = |name: &[u8]| image.windows(4).position(|found| found == name).unwrap();
    let root_entry = |index: usize| 4096 + 12 * index;
    let cases: [(usize, &[u8], &str); 10] = [
        (1024, b"ext4", "not an EROFS image"),
        (name(b"cccc"), b"c/..", "slash"),
        (name(b"bbbb"), b"aaaa", "repeat"),
        (root_entry(3), &36_u64.to_le_bytes(), "two names"),
        (root_entry(3), &u64::MAX.to_le_bytes(), "inode lies outside"),
        (inode(3) + 4, &0o104_755_u16.to_le_bytes(), "not a plain"),
        (inode(3) + 4, &0o020_644_u16.to_le_bytes(), "not a plain"),
        (inode(3) + 8, &u64::MAX.to_le_bytes(), "file lies outside"),
        (inode(4) + 8, &20_000_u64.to_le_bytes(), "more than its size"),
        (inode(1) + 8, &3_u64.to_le_bytes(), "target"),
    ];
    for (at, bytes, expected) in cases {
        let mut damaged = image.clone();
        damaged[at..at + bytes.len()].copy_from_slice(bytes);
        let error = try_unpack(&damaged).unwrap_err().to_string();
        assert!(error.contains(expected), "{expected}: {error}");
    }
    for length in [0, 1100, image.len() - 1] {
        assert!(try_unpack(&image[..length]).unwrap_err().to_string().contains("cut short"));
    }
}

#[test]
fn folders_nested_past_the_limit_are_refused() {
    // Two chains, of which the second is then hung from the end of the first.
    let listing = Listing::from([
        (format!("a/{}end", "d/".repeat(99)).into(), Entry::Dir),
        (format!("b/{}end", "d/".repeat(99)).into(), Entry::Dir),
    ]);
    let mut image = fs::read(publish(listing.iter()).1).unwrap();
    let last_entry = image.windows(6).position(|found| found == b"...end").unwrap() - 12;
    image[last_entry..last_entry + 8].copy_from_slice(&(inode(2) as u64 / 32).to_le_bytes());
    assert!(try_unpack(&image).unwrap_err().to_string().contains("too deep"));
}

#[test]
fn random_damage_is_never_blamed_on_the_host() {
    let (image, mut random) = (small_image(), fastrand::Rng::with_seed(2));
    let mut refused = 0;
    for _ in 0..400 {
        let mut damaged = image.clone();
        let region = random.choice([inode(0)..inode(6), 4096..4096 + 100]).unwrap();
        for _ in 0..random.usize(1..3) {
            damaged[random.usize(region.clone())] = random.u8(..);
        }
        match try_unpack(&damaged) {
            Ok(()) => {}
            Err(UnpackError::Corrupt(_)) => refused += 1,
            Err(error) => panic!("{error:?}"),
        }
    }
    assert!(refused > 100, "{refused}");
}
