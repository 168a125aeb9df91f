//! Fills an empty store from a backup.
//!
//! All that can be refused is refused before anything is written. Objects go first and the database last, in
//! one transaction, so a store either has the whole backup or still counts as empty.

use std::{
    fs::{self, File},
    io::{self, BufReader, Read},
    path::{Path, PathBuf},
};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path as Key;

use super::{
    AT_ONCE, BackupSummary, FORMAT, KEY, OBJECTS, SUMMARY,
    archive::{Entry, Reader},
    database::Database,
    table_entry,
};
use crate::{
    Config, Error, Result,
    objects::Objects,
    secrets::{self, MasterKey},
    store::{
        SQLITE_DATA_FILE, SQLITE_FILE, Store,
        migrate::{DATA, MAIN},
    },
    tokens,
};

/// Of the summary, and of the key.
const MAX_NOTE_BYTES: u64 = 64 << 10;
/// Larger objects are not held whole, and go one at a time.
const SMALL_OBJECT_BYTES: u64 = 1 << 20;
/// Every object of a backup lies under it.
const SITES: &str = "sites";
/// An object that says that the others are left from a restore which was cut off.
const UNFINISHED: &str = "restoring";
const ACTOR: &str = "restore";

/// An archive that is whole, and that this release can restore.
pub struct Backup {
    pub summary: BackupSummary,
    path: PathBuf,
    archive: Reader,
}

impl Backup {
    /// Reads all of the file, and blocks.
    pub fn open(path: &Path) -> Result<Self> {
        let refuse = |cause: &str| Error::file("use", path, cause);
        let damaged = |how: &str| refuse(&format!("it is damaged, so take another copy: {how}"));
        let file = File::open(path).map_err(|error| Error::file("read", path, error))?;
        let summary = Reader::peek(&file, SUMMARY, MAX_NOTE_BYTES).ok_or_else(|| {
            refuse("it is not a file from `tindra backup`; if it is compressed, unpack it first")
        })?;
        let unreadable = |_| damaged("its summary cannot be read");
        let fields: serde_json::Value = serde_json::from_slice(&summary).map_err(unreadable)?;
        let above = |field: &str, known| fields[field].as_u64().is_some_and(|found| found > known);
        if above("format", FORMAT)
            || above("schema", MAIN.scripts.len() as u64)
            || above("data_schema", DATA.scripts.len() as u64)
        {
            let release = fields["release"].as_str().unwrap_or("unknown");
            return Err(refuse(&format!("a later release ({release}) made it, so upgrade Tindra")));
        }
        let archive = Reader::check(file).map_err(|how| damaged(&how))?;
        let summary = serde_json::from_value(fields).map_err(unreadable)?;
        Ok(Self { summary, path: path.into(), archive })
    }

    /// The key is the one in `key_file`, or else the backup's own, or else the one that `config` names.
    /// A new admin token is written to `admin.token` in the data folder. Unless `keep_tokens`, the backup's
    /// tokens are left out and its nodes have to be admitted, as it cannot know which have been revoked since.
    pub async fn restore(
        &self,
        config: &Config,
        key_file: Option<&Path>,
        keep_tokens: bool,
    ) -> Result<()> {
        let key_place = config.key_file();
        refuse_used_database(config).await?;
        let in_place = key_place.exists().then(|| self.read_key(&key_place)).transpose()?;
        let places_key = in_place.is_none();
        let key = self.key(key_file)?.or(in_place).ok_or_else(|| {
            Error::Invalid(format!(
                "the backup does not include its master key: give --key-file, with the master.key \
                 whose fingerprint is {}",
                self.summary.key_fingerprint
            ))
        })?;

        config.create_data_dir()?;
        let (objects, unfinished) = (Objects::connect(config).await?, Key::from(UNFINISHED));
        if objects.has_any_under(SITES).await? && !objects.has(&unfinished).await? {
            return Err(Error::Conflict(
                "the object store holds sites, which may be another control plane's: restore into \
                 an empty folder, bucket or prefix"
                    .into(),
            ));
        }

        objects.put(&unfinished, Bytes::new()).await?;
        let fill = async {
            if places_key {
                secrets::write_private(&key_place, &key.text(), false)?;
            }
            objects.delete_under(SITES).await?;
            self.copy_objects(&objects).await?;
            let mut database = self.load_tables(config, keep_tokens).await?;
            if !keep_tokens {
                database.suspend_nodes(&key, config).await?;
            }
            Ok(database)
        };
        match fill.await {
            // A commit that fails may still have happened, so from here on nothing is undone.
            Ok(database) => database.commit().await?,
            Err(error) => {
                if places_key {
                    _ = fs::remove_file(&key_place);
                }
                if objects.delete_under(SITES).await.is_ok() {
                    _ = objects.delete(&unfinished).await;
                }
                return Err(error);
            }
        }
        let finish = async {
            objects.delete(&unfinished).await?;
            self.add_admin(config).await
        };
        finish.await.inspect_err(|_| tracing::warn!("the backup is restored, with no new token"))
    }

    /// Fails unless `file` holds this backup's key.
    pub fn check_key(&self, file: &Path) -> Result<()> {
        self.read_key(file).map(drop)
    }

    fn key(&self, given: Option<&Path>) -> Result<Option<MasterKey>> {
        if let Some(file) = given {
            return self.read_key(file).map(Some);
        }
        let Some(entry) = self.entry(KEY) else { return Ok(None) };
        let text =
            self.archive.read(entry).and_then(|key| io::read_to_string(key.take(MAX_NOTE_BYTES)));
        let key = MasterKey::parse(&text.map_err(self.unreadable())?);
        Ok(key.filter(|key| key.fingerprint() == self.summary.key_fingerprint))
    }

    fn read_key(&self, file: &Path) -> Result<MasterKey> {
        let (key, wanted) = (MasterKey::read(file)?, &self.summary.key_fingerprint);
        if key.fingerprint() != wanted {
            return Err(Error::Invalid(format!(
                "{} is the wrong key: its fingerprint is {}, and the backup needs the master.key \
                 whose fingerprint is {wanted}",
                file.display(),
                key.fingerprint(),
            )));
        }
        Ok(key)
    }

    async fn copy_objects(&self, objects: &Objects) -> Result<()> {
        let mut all = Vec::new();
        for entry in &self.archive.entries {
            let Some(name) = entry.name.strip_prefix(OBJECTS) else { continue };
            let key = Key::parse(name).ok().filter(|key| key.prefix_matches(&SITES.into()));
            let stray = || Error::file("use", &self.path, format!("{name:?} is no site's object"));
            all.push((key.ok_or_else(stray)?, entry));
        }
        let (small, large): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|(_, entry)| entry.size <= SMALL_OBJECT_BYTES);
        let put = async |(key, entry): (Key, &Entry)| {
            let mut bytes = Vec::new();
            let read = self.archive.read(entry).and_then(|mut from| from.read_to_end(&mut bytes));
            read.map_err(self.unreadable())?;
            objects.put(&key, bytes.into()).await
        };
        stream::iter(small).map(put).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        for (key, entry) in large {
            objects.copy_in(key, self.archive.read(entry).map_err(self.unreadable())?).await?;
        }
        Ok(())
    }

    /// Leaves the transaction open.
    async fn load_tables(&self, config: &Config, keep_tokens: bool) -> Result<Database> {
        let mut database = Database::open(config, SQLITE_FILE).await?;
        database.begin().await?;
        database.create(&MAIN, self.summary.schema).await?;
        if config.database.is_some() {
            database.create(&DATA, self.summary.data_schema).await?;
        } else {
            // No control plane has used this folder, so such a file is from a restore that was cut off.
            _ = fs::remove_file(config.data_dir.join(SQLITE_DATA_FILE));
            let mut data = Database::open(config, SQLITE_DATA_FILE).await?;
            data.begin().await?;
            data.create(&DATA, self.summary.data_schema).await?;
            self.fill(&mut data, keep_tokens).await?;
            data.commit().await?;
        }
        self.fill(&mut database, keep_tokens).await.map(|()| database)
    }

    async fn fill(&self, database: &mut Database, keep_tokens: bool) -> Result<()> {
        for table in
            database.tables().await?.iter().filter(|&table| keep_tokens || table != "tokens")
        {
            let missing = || Error::file("use", &self.path, format!("it has no table {table}"));
            let rows = self.archive.read(self.entry(&table_entry(table)).ok_or_else(missing)?);
            database.load(table, BufReader::new(rows.map_err(self.unreadable())?)).await?;
        }
        Ok(())
    }

    /// Opening the store also brings an older backup's schema up to date.
    async fn add_admin(&self, config: &Config) -> Result<()> {
        let store = Store::open(config).await?;
        let mut tx = store.write().await?;
        let made = humantime::format_rfc3339_seconds(self.summary.time());
        tx.audit(ACTOR, "backup.restore", None, &format!("made at {made}")).await?;
        tokens::add_admin_token(config, &mut tx, ACTOR, "admin after restore").await?;
        tx.commit().await?;
        store.close().await;
        Ok(())
    }

    fn entry(&self, name: &str) -> Option<&Entry> {
        self.archive.entries.iter().find(|entry| entry.name == name)
    }

    fn unreadable(&self) -> impl Fn(io::Error) -> Error {
        |error| Error::file("read", &self.path, error)
    }
}

async fn refuse_used_database(config: &Config) -> Result<()> {
    let Some(mut database) = Database::find(config, SQLITE_FILE).await? else { return Ok(()) };
    let schema = database.schema(&MAIN).await;
    database.close().await;
    let (place, kind) = match config.database {
        _ if schema? == 0 => return Ok(()),
        Some(_) => ("that database".into(), "database"),
        None => (config.data_dir.display().to_string(), "data folder"),
    };
    Err(Error::Conflict(format!(
        "a control plane has already used {place}: restore into a new {kind}, before starting Tindra"
    )))
}
