//! The archive: a plain tar file whose last entry lists the SHA-256 of every other, as `sha256sum` does.

use std::{
    fmt::Write as _,
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write},
    path::Path,
};

use tempfile::NamedTempFile;
use tindra_protocol::{Digest, Hasher};

const SUMS: &str = "SHA256SUMS";
const BLOCK_BYTES: usize = 512;
const CHUNK_BYTES: usize = 256 << 10;

/// The file gets its name only when it is whole and on the disk, and only its owner can read it.
pub(super) struct Writer {
    file: BufWriter<NamedTempFile>,
    /// In seconds since 1970.
    time: u64,
    sums: String,
}

/// One entry, which must be given all its bytes and then be finished.
pub(super) struct Appending<'a> {
    writer: &'a mut Writer,
    name: String,
    size: u64,
    written: u64,
    hasher: Hasher,
}

impl Writer {
    pub(super) fn create(folder: &Path, time: u64) -> io::Result<Self> {
        let file = tempfile::Builder::new().prefix(".tindra-backup-").tempfile_in(folder)?;
        Ok(Self { file: BufWriter::with_capacity(CHUNK_BYTES, file), time, sums: String::new() })
    }

    pub(super) fn begin(&mut self, name: &str, size: u64) -> io::Result<Appending<'_>> {
        let mut header = tar::Header::new_ustar();
        header.set_path(name)?;
        header.set_size(size);
        header.set_mode(0o600);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(self.time);
        header.set_cksum();
        self.file.write_all(header.as_bytes())?;
        Ok(Appending {
            writer: self,
            name: name.into(),
            size,
            written: 0,
            hasher: Hasher::default(),
        })
    }

    pub(super) fn add(&mut self, name: &str, size: u64, content: impl Read) -> io::Result<()> {
        let mut entry = self.begin(name, size)?;
        each_chunk(content, |chunk| entry.write(chunk))?;
        entry.finish().map(drop)
    }

    /// Returns the archive's size. It replaces no file.
    pub(super) fn finish(mut self, path: &Path) -> io::Result<u64> {
        let sums = std::mem::take(&mut self.sums);
        self.add(SUMS, sums.len() as u64, sums.as_bytes())?;
        self.file.write_all(&[0; 2 * BLOCK_BYTES])?;
        let draft = self.file.into_inner()?;
        draft.as_file().sync_all()?;
        let folder = File::open(draft.path().parent().unwrap_or(path))?;
        let size = draft.persist_noclobber(path)?.metadata()?.len();
        folder.sync_all()?;
        Ok(size)
    }
}

impl Appending<'_> {
    pub(super) fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.hasher.update(bytes);
        self.written += bytes.len() as u64;
        self.writer.file.write_all(bytes)
    }

    pub(super) fn finish(self) -> io::Result<Digest> {
        let Self { writer, name, size, written, hasher } = self;
        if written != size {
            return Err(io::Error::other(format!("{name} has {written} bytes, not {size}")));
        }
        let padding = size.next_multiple_of(BLOCK_BYTES as u64) - size;
        io::copy(&mut io::repeat(0).take(padding), &mut writer.file)?;
        let digest = hasher.finish();
        _ = writeln!(writer.sums, "{digest}  {name}");
        Ok(digest)
    }
}

pub(super) struct Entry {
    pub(super) name: String,
    pub(super) size: u64,
    offset: u64,
}

/// An archive whose every entry has been checked.
pub(super) struct Reader {
    file: File,
    pub(super) entries: Vec<Entry>,
}

/// Why a file cannot be used, in words that follow "it is damaged:".
pub(super) type Damage = String;

impl Reader {
    /// The first entry, if this is a tar file that begins with `name`. It is not checked yet.
    pub(super) fn peek(file: &File, name: &str, limit: u64) -> Option<Vec<u8>> {
        let mut archive = tar::Archive::new(file);
        let entry = archive.entries().ok()?.raw(true).next()?.ok()?;
        let (found, mut bytes) = (*entry.path_bytes() == *name.as_bytes(), Vec::new());
        entry.take(limit).read_to_end(&mut bytes).ok()?;
        found.then_some(bytes)
    }

    pub(super) fn check(mut file: File) -> Result<Self, Damage> {
        let cut_short = || Damage::from("it is cut short");
        // The reader's own messages would quote the damaged bytes.
        let unreadable = |error: io::Error| match error.raw_os_error() {
            Some(_) => error.to_string(),
            None => "it is cut short, or an entry's header has changed".into(),
        };
        file.rewind().map_err(unreadable)?;
        let mut archive = tar::Archive::new(BufReader::with_capacity(CHUNK_BYTES, &file));
        let (mut entries, mut sums) = (Vec::new(), Hasher::default());
        for entry in archive.entries().map_err(unreadable)?.raw(true) {
            let entry = entry.map_err(unreadable)?;
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let (size, offset) = (entry.size(), entry.raw_file_position());
            let (mut hasher, mut read) = (Hasher::default(), 0);
            let hashed = each_chunk(entry, |chunk| {
                hasher.update(chunk);
                read += chunk.len() as u64;
                Ok(())
            });
            hashed.map_err(unreadable)?;
            if read != size {
                return Err(cut_short());
            } else if name == SUMS {
                if hasher.finish() != sums.finish() {
                    return Err("what it holds does not match its checksums".into());
                }
                let end = (offset + size).next_multiple_of(BLOCK_BYTES as u64);
                let whole =
                    file.metadata().map_err(unreadable)?.len() >= end + 2 * BLOCK_BYTES as u64;
                let file = file.try_clone().map_err(unreadable)?;
                return whole.then_some(Self { file, entries }).ok_or_else(cut_short);
            }
            sums.update(format!("{}  {name}\n", hasher.finish()));
            entries.push(Entry { name, size, offset });
        }
        Err(cut_short())
    }

    /// One at a time.
    pub(super) fn read(&self, entry: &Entry) -> io::Result<impl Read + use<'_>> {
        (&self.file).seek(SeekFrom::Start(entry.offset))?;
        Ok((&self.file).take(entry.size))
    }
}

fn each_chunk(content: impl Read, mut take: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
    let mut content = BufReader::with_capacity(CHUNK_BYTES, content);
    loop {
        let length = match content.fill_buf()? {
            [] => return Ok(()),
            chunk => take(chunk).map(|()| chunk.len())?,
        };
        content.consume(length);
    }
}
