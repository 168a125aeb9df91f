//! Makes a backup while the control plane serves.
//!
//! The tables are read as of one moment. Objects never change, so the ones that those rows name complete the
//! picture, unless the collector deletes one first. Then it all starts over.

use std::{
    fs::File,
    io::{self, BufWriter, Seek},
    path::Path,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path as Key;
use tindra_protocol::Digest;

use super::{
    AT_ONCE, BackupSummary, FORMAT, KEY, OBJECTS, SUMMARY, archive::Writer, database::Database,
    table_entry,
};
use crate::{
    Config, Error, Result, clock,
    keyring::Keyring,
    objects::Objects,
    store::{
        SQLITE_DATA_FILE, SQLITE_FILE, json,
        migrate::{DATA, MAIN},
    },
};

const ATTEMPTS: usize = 3;

/// Writes a new file at `path`, whole or not at all, and returns its size too. It changes nothing in the
/// store, and needs the master key only to include it.
pub async fn back_up(
    config: &Config,
    path: &Path,
    include_key: bool,
) -> Result<(BackupSummary, u64)> {
    let path = &std::path::absolute(path).map_err(|error| Error::file("write", path, error))?;
    if path.symlink_metadata().is_ok() {
        return Err(Error::file("write", path, "it exists, so choose another name or remove it"));
    }
    let job = Job { config, path, folder: path.parent().unwrap_or(path), include_key };
    for _ in 1..ATTEMPTS {
        match job.run().await {
            Err(Error::NotFound(_)) => {
                tracing::info!("A deploy was deleted meanwhile; starting over")
            }
            done => return done,
        }
    }
    job.run().await
}

struct Job<'a> {
    config: &'a Config,
    path: &'a Path,
    folder: &'a Path,
    include_key: bool,
}

impl Job<'_> {
    /// It fails with `NotFound` if an object has gone.
    async fn run(&self) -> Result<(BackupSummary, u64)> {
        let database = Database::find(self.config, SQLITE_FILE).await?;
        let mut database = database.ok_or_else(|| self.unused())?;
        database.freeze().await?;
        let mut summary = self.summarise(&mut database).await?;
        if database.is_resealing().await? {
            return Err(Error::Conflict(
                "the master key is being rotated: try again once that has ended".into(),
            ));
        }
        let key = Keyring::read(self.config.key_file())
            .and_then(|keys| keys.load(&summary.key_fingerprint));
        if let Ok(key) = &key {
            for site in database.damaged_sites(key).await? {
                tracing::warn!(
                    "the site {site}'s variables are damaged, and are saved as they are"
                );
            }
        }
        let mut keys = database.deploy_objects().await?;
        // Under SQLite, sites' data has a file of its own.
        let mut databases = vec![database];
        if self.config.database.is_none()
            && let Some(data) = Database::find(self.config, SQLITE_DATA_FILE).await?
        {
            databases.push_mut(data).freeze().await?;
        }
        if let Some(data) = databases.last_mut() {
            summary.data_schema = data.schema(&DATA).await?;
            if summary.data_schema > 0 {
                keys.extend(data.data_objects().await?);
            }
        }
        let writer = Writer::create(self.folder, summary.created_at / 1000);
        let mut writer = writer.map_err(self.unwritable())?;
        let mut add = |name, text: String| {
            writer.add(name, text.len() as u64, text.as_bytes()).map_err(self.unwritable())
        };
        add(SUMMARY, json(&summary) + "\n")?;
        if self.include_key {
            add(KEY, key?.text() + "\n")?;
        }
        for mut database in databases {
            for table in &database.tables().await? {
                let rows = tempfile::tempfile_in(self.folder).map_err(self.unwritable())?;
                database.dump(table, BufWriter::new(&rows)).await?;
                add_file(&mut writer, &table_entry(table), rows).map_err(self.unwritable())?;
            }
            database.close().await;
        }
        self.copy_objects(keys, &mut writer).await?;
        Ok((summary, writer.finish(self.path).map_err(self.unwritable())?))
    }

    async fn summarise(&self, database: &mut Database) -> Result<BackupSummary> {
        let schema = database.schema(&MAIN).await?;
        if schema == 0 {
            return Err(self.unused());
        } else if schema > MAIN.scripts.len() {
            let cause = "the database is a later release's: make the backup with that release";
            return Err(Error::Broken(cause.into()));
        }
        Ok(BackupSummary {
            format: FORMAT,
            schema,
            data_schema: 0,
            release: env!("CARGO_PKG_VERSION").into(),
            created_at: clock::now(),
            key_fingerprint: database.fingerprint().await?.ok_or_else(|| self.unused())?,
            includes_key: self.include_key,
            sites: database.count("SELECT COUNT(*) FROM sites").await?,
            deploys: database.count("SELECT COUNT(*) FROM deploys WHERE ready <> 0").await?,
        })
    }

    async fn copy_objects(&self, keys: Vec<(Key, Digest)>, writer: &mut Writer) -> Result<()> {
        let objects = Objects::connect(self.config).await?;
        let open = async |(key, digest): (Key, Digest)| (objects.find(&key).await, key, digest);
        let mut opened = stream::iter(keys).map(open).buffered(AT_ONCE);
        while let Some((found, key, digest)) = opened.next().await {
            let advice = "put it back from an earlier backup, or delete the deploys that use it";
            let (size, mut chunks) = found.map_err(|error| match error {
                Error::NotFound(_) => {
                    Error::NotFound(format!("the object store has lost {key}: {advice}"))
                }
                error => error,
            })?;
            let entry = writer.begin(&format!("{OBJECTS}{key}"), size);
            let mut entry = entry.map_err(self.unwritable())?;
            while let Some(chunk) = chunks.try_next().await? {
                entry.write(&chunk).map_err(self.unwritable())?;
            }
            if entry.finish().map_err(self.unwritable())? != digest {
                return Err(Error::Broken(format!("the object store has damaged {key}: {advice}")));
            }
        }
        Ok(())
    }

    fn unwritable(&self) -> impl Fn(io::Error) -> Error {
        |error| Error::file("write", self.path, error)
    }

    fn unused(&self) -> Error {
        let place = match self.config.database {
            Some(_) => "that database".into(),
            None => self.config.data_dir.display().to_string(),
        };
        Error::Invalid(format!("no control plane has used {place}: check --data-dir or --config"))
    }
}

fn add_file(writer: &mut Writer, name: &str, mut file: File) -> io::Result<()> {
    file.rewind()?;
    writer.add(name, file.metadata()?.len(), file)
}
