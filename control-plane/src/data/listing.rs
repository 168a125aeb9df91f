//! Pages of keys and of stores. Each is a range of the primary key, so its cost does not grow with the store.

use std::ops::Range;

use serde::Serialize;

use super::state::{Owner, SiteData};
use crate::{Result, store::args};

/// Rows read for one page of keys.
const PAGE_KEYS: usize = 1000;
/// Each takes a query.
const PAGE_STORES: usize = 200;
/// Sorts after every hex digit.
const PAST: char = 'g';

#[derive(Default, Serialize)]
pub(super) struct KeyPage {
    blobs: Vec<Listed>,
    directories: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_cursor: Option<String>,
}

#[derive(Serialize)]
struct Listed {
    key: String,
    etag: String,
}

#[derive(Default, Serialize)]
pub(super) struct StorePage {
    pub(super) stores: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) next_cursor: Option<String>,
}

/// The hex of every text that starts with `prefix`.
pub(super) fn starting_with(prefix: &str) -> Range<String> {
    hex::encode(prefix)..format!("{}{PAST}", hex::encode(prefix))
}

/// The hex of `text` alone.
pub(super) fn exactly(text: &str) -> Range<String> {
    hex::encode(text)..format!("{}0", hex::encode(text))
}

pub(super) fn from_hex(column: &str) -> String {
    String::from_utf8_lossy(&hex::decode(column).unwrap_or_default()).into_owned()
}

impl SiteData {
    /// With `directories`, keys that have a slash after the prefix are listed as what comes before it.
    pub(super) async fn keys(
        &self,
        owner: &Owner,
        store: &str,
        prefix: &str,
        directories: bool,
        cursor: &str,
    ) -> Result<KeyPage> {
        let Range { start, end } = starting_with(prefix);
        let sql = "SELECT name, etag FROM data_blobs
                   WHERE owner = $1 AND store = $2 AND name >= $3 AND name < $4 ORDER BY name LIMIT $5";
        let args = args![owner.id, hex::encode(store), cursor.max(&start), end, PAGE_KEYS as u64];
        let rows: Vec<(String, String)> = self.store.db().await?.all(sql, args).await?;
        let (mut page, is_full) = (KeyPage::default(), rows.len() == PAGE_KEYS);
        let mut ends_in_directory = false;
        for (name, etag) in rows {
            let key = from_hex(&name);
            let slash = key.get(prefix.len()..).and_then(|rest| rest.find('/'));
            let directory = slash.filter(|_| directories).map(|at| &key[..prefix.len() + at]);
            ends_in_directory = directory.is_some();
            match directory {
                Some(name) if page.directories.last().is_some_and(|last| last == name) => {}
                Some(name) => page.directories.push(name.into()),
                None => page.blobs.push(Listed { key, etag }),
            }
        }
        page.next_cursor = match ends_in_directory {
            _ if !is_full => None,
            true => page.directories.last().map(|last| starting_with(&format!("{last}/")).end),
            false => page.blobs.last().map(|last| exactly(&last.key).end),
        };
        Ok(page)
    }

    pub(super) async fn stores(
        &self,
        owner: &Owner,
        prefix: &str,
        cursor: &str,
    ) -> Result<StorePage> {
        let Range { start, end } = starting_with(prefix);
        let (mut page, mut from) = (StorePage::default(), start.max(cursor.into()));
        let mut db = self.store.db().await?;
        while page.stores.len() < PAGE_STORES {
            let sql = "SELECT store FROM data_blobs
                       WHERE owner = $1 AND store >= $2 AND store < $3 ORDER BY store LIMIT 1";
            let Some((next,)) = db.first::<(String,)>(sql, args![owner.id, from, end]).await?
            else {
                return Ok(page);
            };
            from = exactly(page.stores.push_mut(from_hex(&next))).end;
        }
        Ok(StorePage { next_cursor: Some(from), ..page })
    }
}
