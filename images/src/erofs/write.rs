//! Lays a [`Tree`] out and writes it in one pass: superblock, inodes, then each inode's data.

use std::{
    borrow::Cow,
    fs::{self, File, Permissions},
    io::{self, BufWriter, Read, Write},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::Path,
};

use tempfile::NamedTempFile;
use tindra_protocol::{Digest, Hasher};

use super::{
    format::{
        BLOCK, Dirent, INODE_BYTES, Inode, Kind, ROOT_NID, SLOT_BYTES, SUPERBLOCK_AT,
        SUPERBLOCK_BYTES, Superblock, encode_dir,
    },
    tree::{HostFile, Tree, TreeEntry},
};
use crate::error::{Context, Result};

const BUFFER_BYTES: usize = 256 * 1024;

impl Tree {
    /// Writes the image as the read-only file `object_dir/DIGEST`, which appears whole or not at all.
    pub fn publish(&self, object_dir: impl AsRef<Path>) -> Result<Digest> {
        let dir = object_dir.as_ref();
        fs::create_dir_all(dir).cannot("create", dir)?;
        let draft = NamedTempFile::new_in(dir).cannot("write in", dir)?;
        let file = draft.as_file();
        let mut output = Output {
            file: BufWriter::with_capacity(BUFFER_BYTES, file),
            dir,
            hasher: Hasher::default(),
            written: 0,
        };
        output.image(&lay_out(&self.root))?;
        let digest = output.finish()?;
        file.set_permissions(Permissions::from_mode(0o444)).cannot("write in", dir)?;
        file.sync_all().cannot("write in", dir)?;
        let path = dir.join(digest.to_string());
        draft.persist(&path).cannot("create", path)?;
        Ok(digest)
    }
}

struct Item<'a> {
    kind: Kind,
    links: usize,
    data: Data<'a>,
}

enum Data<'a> {
    Memory(Cow<'a, [u8]>),
    Host(&'a HostFile),
}

impl Data<'_> {
    fn size(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::Host(file) => file.size,
        }
    }
}

/// Lists the nodes breadth first, so that a folder's inodes lie together.
fn lay_out(root: &TreeEntry) -> Vec<Item<'_>> {
    let nid = |index: usize| u64::from(ROOT_NID) + (index * INODE_BYTES / SLOT_BYTES) as u64;
    let mut queue = vec![(root, 0)];
    let mut items = Vec::new();
    while let Some(&(node, parent)) = queue.get(items.len()) {
        let index = items.len();
        let (links, data) = match node {
            TreeEntry::Bytes(bytes) | TreeEntry::Symlink(bytes) => (1, Data::Memory(bytes.into())),
            TreeEntry::Host(file) => (1, Data::Host(file)),
            TreeEntry::Dir(dir) => {
                let mut entries = vec![
                    Dirent { name: b".", nid: nid(index), kind: Kind::Dir },
                    Dirent { name: b"..", nid: nid(parent), kind: Kind::Dir },
                ];
                for (name, child) in dir {
                    let (name, kind) = (name.as_bytes(), child.kind());
                    entries.push(Dirent { name, nid: nid(queue.len()), kind });
                    queue.push((child, index));
                }
                entries.sort_by_key(|entry| entry.name);
                let links = entries.iter().filter(|entry| entry.kind == Kind::Dir).count();
                (links, Data::Memory(encode_dir(&entries).into()))
            }
        };
        items.push(Item { kind: node.kind(), links, data });
    }
    items
}

struct Output<'a> {
    file: BufWriter<&'a File>,
    dir: &'a Path,
    hasher: Hasher,
    written: usize,
}

impl Output<'_> {
    fn image(&mut self, items: &[Item]) -> Result<()> {
        let dir = self.dir;
        let narrow = |number: u64| {
            u32::try_from(number).or(Err(io::ErrorKind::FileTooLarge)).cannot("write in", dir)
        };
        let blocks_for = |bytes: u64| bytes.div_ceil(BLOCK as u64);
        let head = SUPERBLOCK_AT + SUPERBLOCK_BYTES + items.len() * INODE_BYTES;
        let mut block = blocks_for(head as u64);
        let blocks = block + items.iter().map(|item| blocks_for(item.data.size())).sum::<u64>();

        self.put(&[0; SUPERBLOCK_AT])?;
        self.put(&Superblock { inodes: items.len() as u64, blocks: narrow(blocks)? }.encode())?;
        for (serial, item) in (1..).zip(items) {
            let size = item.data.size();
            let first_block = if size == 0 { 0 } else { narrow(block)? };
            let links = narrow(item.links as u64)?;
            self.put(&Inode { kind: item.kind, size, first_block, serial, links }.encode())?;
            block += blocks_for(size);
        }
        self.end_block()?;

        let mut buffer = vec![0; BUFFER_BYTES];
        for item in items {
            match &item.data {
                Data::Memory(bytes) => self.put(bytes)?,
                Data::Host(file) => self.copy(file, &mut buffer)?,
            }
            self.end_block()?;
        }
        Ok(())
    }

    fn copy(&mut self, source: &HostFile, buffer: &mut [u8]) -> Result<()> {
        let path = &source.path;
        let mut file = File::open(path).cannot("read", path)?.take(source.size + 1);
        loop {
            match file.read(buffer).cannot("read", path)? {
                0 if file.limit() == 1 => return Ok(()),
                0 => return Err(io::Error::other("it is being changed")).cannot("read", path),
                count => self.put(&buffer[..count])?,
            }
        }
    }

    fn end_block(&mut self) -> Result<()> {
        self.put(&[0; BLOCK][..self.written.next_multiple_of(BLOCK) - self.written])
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.hasher.update(bytes);
        self.written += bytes.len();
        self.file.write_all(bytes).cannot("write in", self.dir)
    }

    fn finish(mut self) -> Result<Digest> {
        self.file.flush().cannot("write in", self.dir)?;
        Ok(self.hasher.finish())
    }
}
