//! The image unpacker. Random bytes would never pass the superblock, so an input is a script that has the
//! real writer make an image, and then damages it. Text may hold `%XX` escapes.
//!
//! | Line | Meaning |
//! |---|---|
//! | `dir PATH`, `file PATH BYTES`, `link PATH TARGET` | adds an entry |
//! | `deep NAME COUNT` | adds so many folders, one inside the other |
//! | `wide NAME COUNT` | adds a folder with so many empty files |
//! | `rename OLD NEW` | writes over the first place where `OLD` stands |
//! | `inode NUMBER OFFSET BYTES`, `block NUMBER OFFSET BYTES` | writes into an inode or a block |
//! | `swap NUMBER NUMBER` | swaps two inodes |
//! | `cut BYTES` | shortens the image |

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::MetadataExt,
    },
    path::{Component, Path, PathBuf},
};

use tindra_images::{MAX_DEPTH, Tree, UnpackError, unpack_bytes};

const BLOCK: usize = 4096;
const FIRST_INODE: usize = 1152;
const INODE: usize = 64;
/// These keep one input quick.
const MAX_LINES: usize = 16;
const MAX_COUNT: usize = 140;

#[derive(Clone, Debug, PartialEq)]
enum Entry {
    Dir,
    File(Vec<u8>),
    Link(Vec<u8>),
}

type Entries = BTreeMap<PathBuf, Entry>;

pub(crate) fn check(input: &[u8]) -> bool {
    let words = |line: &[u8]| line.split(|&byte| byte == b' ').map(unescape).collect::<Vec<_>>();
    let script: Vec<_> = input.split(|&byte| byte == b'\n').take(MAX_LINES).map(words).collect();
    let script: Vec<Vec<&[u8]>> =
        script.iter().map(|line| line.iter().map(Vec::as_slice).collect()).collect();

    let scratch = tempfile::tempdir().unwrap();
    let [outside, inside] = ["outside", "inside"].map(|name| scratch.path().join(name));
    let (mut tree, mut added) = (Tree::new(), Entries::new());
    for (path, entry) in script.iter().flat_map(|line| entries(line)) {
        add(&mut tree, &mut added, Path::new(OsStr::from_bytes(&path)), entry);
    }
    // The image's own file is the bait for links to `../outside`.
    let file = outside.join(tree.publish(&outside).unwrap().to_string());
    let whole = fs::read(&file).unwrap();
    let mut image = whole.clone();
    script.iter().for_each(|line| _ = damage(&mut image, line));

    fs::create_dir(&inside).unwrap();
    let surroundings = || {
        [scratch.path(), &outside, &file].map(|path| {
            let it = fs::symlink_metadata(path).unwrap();
            let names = fs::read_dir(path).map_or(0, Iterator::count);
            (it.ino(), it.mode(), it.len(), it.ctime(), it.ctime_nsec(), names)
        })
    };
    let before = surroundings();
    let result = unpack_bytes(&image, &inside);
    assert!(surroundings() == before && fs::read(&file).unwrap() == whole, "it wrote outside");
    assert!(!matches!(result, Err(UnpackError::Io(_))), "the host is blamed: {result:?}");

    // What a failure leaves behind is bounded too.
    let mut found = Entries::new();
    let bytes = survey(&inside, Path::new(""), &mut found);
    assert!(bytes <= image.len(), "{} bytes became {bytes}", image.len());
    if image == whole {
        assert!(result.is_ok() && found == added, "{result:?}: {added:?} became {found:?}");
    }
    result.is_ok()
}

fn unescape(mut word: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let [first, rest @ ..] = word {
        let digits = rest.get(..2).filter(|_| *first == b'%');
        let escaped = digits.and_then(|it| u8::from_str_radix(str::from_utf8(it).ok()?, 16).ok());
        bytes.push(escaped.unwrap_or(*first));
        word = if escaped.is_some() { &rest[2..] } else { rest };
    }
    bytes
}

fn number(word: &[u8]) -> usize {
    str::from_utf8(word).ok().and_then(|text| text.parse::<u16>().ok()).unwrap_or(0).into()
}

fn entries(line: &[&[u8]]) -> Vec<(Vec<u8>, Entry)> {
    match *line {
        [b"dir", path] => vec![(path.into(), Entry::Dir)],
        [b"file", path, bytes] => {
            let contents = path.iter().copied().cycle().take(number(bytes) % (4 * BLOCK));
            vec![(path.into(), Entry::File(contents.collect()))]
        }
        [b"link", path, target] => vec![(path.into(), Entry::Link(target.into()))],
        [b"deep", &[name], count] => {
            vec![([name, b'/'].repeat(number(count).min(MAX_COUNT)), Entry::Dir)]
        }
        [b"wide", name, count] => (0..number(count).min(MAX_COUNT))
            .map(|index| [name, format!("/{index:040}").as_bytes()].concat())
            .map(|path| (path, Entry::File(Vec::new())))
            .collect(),
        _ => Vec::new(),
    }
}

/// Adds to the tree, and notes what it should then hold.
fn add(tree: &mut Tree, added: &mut Entries, path: &Path, entry: Entry) {
    let result = match &entry {
        Entry::Dir => tree.add_dir(path),
        Entry::File(bytes) => tree.add_bytes(path, bytes.clone()),
        Entry::Link(target) => tree.add_symlink(path, OsStr::from_bytes(target)),
    };
    if result.is_ok() {
        let names =
            path.components().filter(|it| !matches!(it, Component::RootDir | Component::CurDir));
        let path: PathBuf = names.collect();
        added.extend(path.ancestors().map(|folder| (folder.into(), Entry::Dir)));
        added.insert(path, entry);
        added.remove(Path::new(""));
    }
}

/// `None` if the line does no damage.
fn damage(image: &mut Vec<u8>, line: &[&[u8]]) -> Option<()> {
    let inode = |word| FIRST_INODE + number(word) * INODE;
    let (at, bytes) = match *line {
        [b"rename", old @ [_, ..], new] => {
            (image.windows(old.len()).position(|it| it == old)?, new)
        }
        [b"inode", which, offset, bytes] => (inode(which) + number(offset), bytes),
        [b"block", which, offset, bytes] => (number(which) * BLOCK + number(offset), bytes),
        [b"swap", one, other] => {
            let records = [inode(one), inode(other)].map(|at| at..at + INODE);
            let [one, other] = image.get_disjoint_mut(records).ok()?;
            one.swap_with_slice(other);
            return Some(());
        }
        [b"cut", bytes] => {
            image.truncate(image.len().checked_sub(number(bytes))?);
            return Some(());
        }
        _ => return None,
    };
    image.get_mut(at..at + bytes.len())?.copy_from_slice(bytes);
    Some(())
}

/// Lists `folder` of `root`, and returns the least that an image of it would take.
fn survey(root: &Path, folder: &Path, found: &mut Entries) -> usize {
    let mut bytes = 0;
    for child in fs::read_dir(root.join(folder)).unwrap().map(Result::unwrap) {
        let (path, metadata) = (folder.join(child.file_name()), child.metadata().unwrap());
        assert!(path.iter().count() <= MAX_DEPTH, "{path:?} is too deep");
        let entry = match metadata.mode() {
            0o040_755 => Entry::Dir,
            0o100_644 | 0o100_755 => Entry::File(fs::read(child.path()).unwrap()),
            0o120_777 => {
                Entry::Link(fs::read_link(child.path()).unwrap().into_os_string().into_vec())
            }
            mode => panic!("{path:?} has the mode {mode:o}"),
        };
        bytes += INODE
            + match &entry {
                Entry::Dir => survey(root, &path, found),
                Entry::File(data) | Entry::Link(data) => data.len().next_multiple_of(BLOCK),
            };
        found.insert(path, entry);
    }
    bytes
}
