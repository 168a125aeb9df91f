//! Migrates `state/view`, the one file in which the first release kept all that an edge serves.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use anyhow::Result;
use serde::Deserialize;
use tindra_protocol::{
    Digest, Variables,
    fleet::{SiteRecord, WholeView},
};

use super::{
    Recipe,
    routes::Routes,
    store::{Bookmark, Store},
};
use crate::cluster::vault::Vault;

#[derive(Deserialize)]
struct Saved {
    view: WholeView,
    routes: HashMap<String, Arc<Recipe>>,
    variables: HashMap<Digest, Variables>,
}

/// Blocks.
pub(super) fn import(vault: &Vault, store: &Store) -> Result<()> {
    let Some(Saved { view: WholeView { view, sites }, routes, variables }) = vault.load()? else {
        return Ok(());
    };
    let named = |name: Digest| Some((name, variables.get(&name)?.clone()));
    let mut served = HashMap::<_, Routes>::new();
    for (host, recipe) in routes {
        let site = served.entry(recipe.site_id.clone()).or_default();
        site.variables.extend(named(recipe.variables));
        site.by_host.insert(host, recipe);
    }
    store.write(|db| {
        sites.into_iter().try_for_each(|site| {
            let routes = served.remove(&site.id).unwrap_or_default();
            let record = SiteRecord { variables: BTreeMap::from_iter(named(site.variables)), site };
            store.put(db, &record, &routes, 0).map(drop)
        })
    })?;
    store.record(Some(&view), &[], Bookmark::default())?;
    store.sync()?;
    vault.remove()
}
