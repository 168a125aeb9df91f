//! Small files that are written whole or not at all, and outlast a power cut.

use std::{
    fs::{File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{self, Path, PathBuf},
};

use tempfile::NamedTempFile;

/// A file that has reached the disk, and has yet to get its name. Only its owner can read it.
pub struct Draft {
    file: NamedTempFile,
    path: PathBuf,
}

impl Draft {
    pub fn new(path: &Path, bytes: impl AsRef<[u8]>) -> io::Result<Self> {
        let path = path::absolute(path)?;
        let mut file = NamedTempFile::new_in(folder_of(&path))?;
        file.write_all(bytes.as_ref())?;
        file.as_file().sync_all()?;
        Ok(Self { file, path })
    }

    /// Lets anyone read it.
    pub fn public(self) -> io::Result<Self> {
        self.file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        Ok(self)
    }

    /// Takes the place of any file of its name.
    pub fn replace(self) -> io::Result<()> {
        self.file.persist(&self.path)?;
        File::open(folder_of(&self.path))?.sync_all()
    }

    /// Fails if there is a file of its name.
    pub fn create(self) -> io::Result<()> {
        self.file.persist_noclobber(&self.path)?;
        File::open(folder_of(&self.path))?.sync_all()
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_file_is_private_and_is_replaced_only_when_asked() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("file");
        let found = || {
            let mode = fs::metadata(&path).unwrap().permissions().mode() & 0o777;
            (fs::read_to_string(&path).unwrap(), mode, fs::read_dir(&dir).unwrap().count())
        };
        Draft::new(&path, "first").unwrap().create().unwrap();
        let refused = Draft::new(&path, "second").unwrap().create().unwrap_err();
        assert_eq!(refused.kind(), io::ErrorKind::AlreadyExists);
        assert_eq!(found(), ("first".into(), 0o600, 1));
        Draft::new(&path, "third").unwrap().public().unwrap().replace().unwrap();
        assert_eq!(found(), ("third".into(), 0o644, 1));
    }
}
