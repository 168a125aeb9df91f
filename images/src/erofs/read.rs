//! Unpacks an untrusted image in user space.
//!
//! It reads only the layout that our writer makes, which is what lets it be strict: in that layout no two
//! entries share an inode or a block, so an image can never unpack to more than its own size.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, Write},
    os::fd::{AsFd, BorrowedFd},
    path::Path,
};

use nix::{
    fcntl::{OFlag, open, openat},
    sys::stat::{Mode, fchmod, mkdirat},
    unistd::symlinkat,
};

use super::{
    MAX_DEPTH,
    format::{
        BLOCK, INODE_BYTES, Inode, Kind, MAX_NAME_BYTES, MAX_TARGET_BYTES, ROOT_NID, SLOT_BYTES,
        SUPERBLOCK_AT, Superblock, decode_dir_block,
    },
};

#[derive(Debug, thiserror::Error)]
pub enum UnpackError {
    /// The image is at fault, and will fail on any host.
    #[error("the image is corrupt: {0}")]
    Corrupt(&'static str),
    /// This host is at fault.
    #[error("cannot unpack the image")]
    Io(#[from] io::Error),
}

impl From<nix::Error> for UnpackError {
    fn from(error: nix::Error) -> Self {
        Self::Io(error.into())
    }
}

use UnpackError::Corrupt;

const OPEN_DIR: OFlag = OFlag::O_DIRECTORY.union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);
const NEW_FILE: OFlag =
    OFlag::O_WRONLY.union(OFlag::O_CREAT).union(OFlag::O_EXCL).union(OFlag::O_CLOEXEC);

/// Unpacks `image` into `dir`, which must be empty or absent. On failure `dir` may hold a part of it.
///
/// Nothing is written outside `dir`. Links keep their targets, which may point anywhere: follow them only
/// from inside a sandbox.
pub fn unpack(image: impl AsRef<Path>, dir: impl AsRef<Path>) -> Result<(), UnpackError> {
    unpack_bytes(&tindra_sys::map_file(&File::open(image)?)?, dir)
}

/// As [`unpack`], for an image in memory.
pub fn unpack_bytes(map: &[u8], dir: impl AsRef<Path>) -> Result<(), UnpackError> {
    if map.len() < BLOCK {
        return Err(Corrupt("it is cut short"));
    }
    let superblock = map[SUPERBLOCK_AT..].first_chunk().and_then(Superblock::decode);
    let superblock = superblock.ok_or(Corrupt("it is not an EROFS image that Tindra wrote"))?;
    let bytes = map.get(..superblock.blocks as usize * BLOCK).ok_or(Corrupt("it is cut short"))?;

    let mut reader = Reader { bytes, unclaimed: bytes.len(), seen: HashSet::new() };
    let (Kind::Dir, data) = reader.claim(ROOT_NID.into())? else {
        return Err(Corrupt("its root is not a folder"));
    };
    fs::create_dir_all(&dir)?;
    let root = open(dir.as_ref(), OPEN_DIR, Mode::empty())?;
    reader.fill(root.as_fd(), data, 1)
}

struct Reader<'a> {
    bytes: &'a [u8],
    /// The bytes of the image that no entry has yet accounted for.
    unclaimed: usize,
    seen: HashSet<u64>,
}

impl<'a> Reader<'a> {
    /// An inode's kind and data, given once only.
    fn claim(&mut self, nid: u64) -> Result<(Kind, &'a [u8]), UnpackError> {
        if !self.seen.insert(nid) {
            return Err(Corrupt("an inode has two names"));
        }
        let at = usize::try_from(nid).ok().and_then(|nid| nid.checked_mul(SLOT_BYTES));
        let record = at.and_then(|at| self.bytes.get(at..)?.first_chunk());
        let inode = Inode::decode(record.ok_or(Corrupt("an inode lies outside it"))?)
            .ok_or(Corrupt("an inode is not a plain file, folder or link"))?;
        let rest = self.bytes.get(inode.first_block as usize * BLOCK..);
        let data = rest.and_then(|rest| rest.get(..usize::try_from(inode.size).ok()?));
        let data = data.ok_or(Corrupt("a file lies outside it"))?;
        let left = self.unclaimed.checked_sub(INODE_BYTES + data.len().next_multiple_of(BLOCK));
        self.unclaimed = left.ok_or(Corrupt("its files add up to more than its size"))?;
        Ok((inode.kind, data))
    }

    /// Makes the entries that `listing` names. Each is `depth` names from the root.
    fn fill(&mut self, dir: BorrowedFd, listing: &[u8], depth: usize) -> Result<(), UnpackError> {
        fchmod(dir, permissions(Kind::Dir))?;
        let mut previous: &[u8] = b"";
        for block in listing.chunks(BLOCK) {
            for (name, nid) in decode_dir_block(block).ok_or(Corrupt("a folder is malformed"))? {
                if name <= previous {
                    return Err(Corrupt("a folder's names repeat or are out of order"));
                }
                previous = name;
                if name != b"." && name != b".." {
                    self.make(dir, name, nid, depth)?;
                }
            }
        }
        Ok(())
    }

    /// Every call here fails if `name` exists, so none follows a link that the image made.
    fn make(
        &mut self,
        dir: BorrowedFd,
        name: &[u8],
        nid: u64,
        depth: usize,
    ) -> Result<(), UnpackError> {
        if name.len() > MAX_NAME_BYTES || name.contains(&b'/') || name.contains(&0) {
            return Err(Corrupt("a name is too long, or holds a slash or a zero byte"));
        }
        if depth > MAX_DEPTH {
            return Err(Corrupt("its folders are too deep"));
        }
        match self.claim(nid)? {
            (kind @ (Kind::File | Kind::Program), data) => {
                let mut file = File::from(openat(dir, name, NEW_FILE, permissions(kind))?);
                file.write_all(data)?;
                Ok(fchmod(file, permissions(kind))?)
            }
            (Kind::Symlink, target) => {
                if !(1..=MAX_TARGET_BYTES).contains(&target.len()) || target.contains(&0) {
                    return Err(Corrupt("a link's target is malformed"));
                }
                Ok(symlinkat(target, dir, name)?)
            }
            (Kind::Dir, listing) => {
                mkdirat(dir, name, permissions(Kind::Dir))?;
                let made = openat(dir, name, OPEN_DIR, Mode::empty())?;
                self.fill(made.as_fd(), listing, depth + 1)
            }
        }
    }
}

fn permissions(kind: Kind) -> Mode {
    Mode::from_bits_truncate(u32::from(kind.mode()) & 0o777)
}
