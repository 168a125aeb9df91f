//! The on-disk records, after `fs/erofs/erofs_fs.h` in Linux. All numbers are little-endian.

pub(super) const BLOCK: usize = 4096;
pub(super) const MAX_NAME_BYTES: usize = 255;
pub(super) const MAX_TARGET_BYTES: usize = 4095;

pub(super) const SUPERBLOCK_AT: usize = 1024;
pub(super) const SUPERBLOCK_BYTES: usize = 128;
pub(super) const INODE_BYTES: usize = 64;
const DIRENT_BYTES: usize = 12;
/// An inode's number (nid) is its offset in slots of this size.
pub(super) const SLOT_BYTES: usize = 32;
/// The root is the first inode, straight after the superblock.
pub(super) const ROOT_NID: u16 = 36;

const MAGIC: u32 = 0xE0F5_E1E2;
const BLOCK_BITS: u8 = 12;
/// The extended inode, with its data in consecutive whole blocks.
const EXTENDED_PLAIN: u16 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    File,
    Program,
    Dir,
    Symlink,
}

impl Kind {
    const ALL: [Self; 4] = [Self::File, Self::Program, Self::Dir, Self::Symlink];

    pub(super) fn mode(self) -> u16 {
        match self {
            Self::File => 0o100_644,
            Self::Program => 0o100_755,
            Self::Dir => 0o040_755,
            Self::Symlink => 0o120_777,
        }
    }

    fn file_type(self) -> u8 {
        match self {
            Self::File | Self::Program => 1,
            Self::Dir => 2,
            Self::Symlink => 7,
        }
    }
}

#[derive(Debug)]
pub(super) struct Superblock {
    pub(super) inodes: u64,
    pub(super) blocks: u32,
}

impl Superblock {
    pub(super) fn encode(&self) -> [u8; SUPERBLOCK_BYTES] {
        record(&[
            (0, &MAGIC.to_le_bytes()),
            (12, &[BLOCK_BITS]),
            (14, &ROOT_NID.to_le_bytes()),
            (16, &self.inodes.to_le_bytes()),
            (36, &self.blocks.to_le_bytes()),
        ])
    }

    /// Takes only what [`Self::encode`] gives.
    pub(super) fn decode(bytes: &[u8; SUPERBLOCK_BYTES]) -> Option<Self> {
        let found = Self {
            inodes: u64::from_le_bytes(field(bytes, 16)),
            blocks: u32::from_le_bytes(field(bytes, 36)),
        };
        (found.encode() == *bytes).then_some(found)
    }
}

#[derive(Debug)]
pub(super) struct Inode {
    pub(super) kind: Kind,
    pub(super) size: u64,
    pub(super) first_block: u32,
    pub(super) serial: u32,
    pub(super) links: u32,
}

impl Inode {
    /// Owner, group and time are all zero.
    pub(super) fn encode(&self) -> [u8; INODE_BYTES] {
        record(&[
            (0, &EXTENDED_PLAIN.to_le_bytes()),
            (4, &self.kind.mode().to_le_bytes()),
            (8, &self.size.to_le_bytes()),
            (16, &self.first_block.to_le_bytes()),
            (20, &self.serial.to_le_bytes()),
            (44, &self.links.to_le_bytes()),
        ])
    }

    /// Takes only what [`Self::encode`] gives, and so no device, set-id bit or attribute.
    pub(super) fn decode(bytes: &[u8; INODE_BYTES]) -> Option<Self> {
        let mode = u16::from_le_bytes(field(bytes, 4));
        let found = Self {
            kind: Kind::ALL.into_iter().find(|kind| kind.mode() == mode)?,
            size: u64::from_le_bytes(field(bytes, 8)),
            first_block: u32::from_le_bytes(field(bytes, 16)),
            serial: u32::from_le_bytes(field(bytes, 20)),
            links: u32::from_le_bytes(field(bytes, 44)),
        };
        (found.encode() == *bytes).then_some(found)
    }
}

pub(super) struct Dirent<'a> {
    pub(super) name: &'a [u8],
    pub(super) nid: u64,
    pub(super) kind: Kind,
}

/// A folder's data. Each block holds records and then their names. `entries` must be sorted by name, since
/// the kernel searches by halving.
pub(super) fn encode_dir(mut entries: &[Dirent]) -> Vec<u8> {
    let mut data = Vec::new();
    while !entries.is_empty() {
        data.resize(data.len().next_multiple_of(BLOCK), 0);
        let mut used = 0;
        let fits = |entry: &&Dirent| {
            used += DIRENT_BYTES + entry.name.len();
            used <= BLOCK
        };
        let (block, rest) = entries.split_at(entries.iter().take_while(fits).count());
        let mut name_at = block.len() * DIRENT_BYTES;
        for entry in block {
            data.extend(entry.nid.to_le_bytes());
            data.extend(u16::try_from(name_at).expect("it is inside a block").to_le_bytes());
            data.extend([entry.kind.file_type(), 0]);
            name_at += entry.name.len();
        }
        data.extend(block.iter().flat_map(|entry| entry.name));
        entries = rest;
    }
    data
}

/// The names and inode numbers in one block of a folder.
pub(super) fn decode_dir_block(block: &[u8]) -> Option<Vec<(&[u8], u64)>> {
    let name_at = |record: &[u8; DIRENT_BYTES]| usize::from(u16::from_le_bytes(field(record, 8)));
    let (records, stray) = block.get(..name_at(block.first_chunk()?))?.as_chunks();
    if records.is_empty() || !stray.is_empty() {
        return None;
    }
    let end = block.iter().rposition(|&byte| byte != 0)? + 1;
    let ends = records.iter().skip(1).map(name_at).chain([end]);
    let entry = |(record, end): (&[u8; DIRENT_BYTES], usize)| {
        Some((block.get(name_at(record)..end)?, u64::from_le_bytes(field(record, 0))))
    };
    records.iter().zip(ends).map(entry).collect()
}

fn record<const N: usize>(fields: &[(usize, &[u8])]) -> [u8; N] {
    let mut bytes = [0; N];
    for &(at, value) in fields {
        bytes[at..at + value.len()].copy_from_slice(value);
    }
    bytes
}

fn field<const N: usize>(record: &[u8], at: usize) -> [u8; N] {
    *record[at..].first_chunk().expect("fields lie inside their records")
}
