//! Brings one site in line with its record. A host moves to a deploy only when that is whole and compiles.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use tindra_net::unix_millis;
use tindra_protocol::fleet::Unserved;
use tokio_util::sync::CancellationToken;

use super::{
    Proxy, Recipe,
    builder::{BuildError, Built},
    loader::Loader,
    routes::wanted,
    store::{Outcome, Stored},
};

/// The pause before another try is a quarter of the time since the site changed, within these.
const RETRY_MILLIS: (u64, u64) = (50, 10_000);
/// Of the reason why a deploy is not served, so that a report of many stays small.
const MAX_CAUSE_BYTES: usize = 1024;
/// Of one site's deploys that are reported as not served.
const MAX_REPORTED: usize = 16;

/// Tries each of the site's deploys once. After `patience`, changes no longer wait for what cannot be fetched.
pub(super) async fn settle<P: Proxy>(
    loader: &Loader<P>,
    id: String,
    patience: Duration,
    stop: &CancellationToken,
) -> Result<()> {
    let builder = &loader.builder;
    let Some(stored) = builder.with_store(move |store| store.site(&id)).await? else {
        return Ok(());
    };
    let (record, changed_at) = (stored.record.clone(), stored.changed_at);
    let mut work =
        Work { loader, stored: Arc::new(stored), tried: HashMap::new(), built: Vec::new() };
    let mut outcome = Outcome { unserved: Vec::new(), retry_at: None, is_awaited: false };
    for (recipe, _) in wanted(&record) {
        // Only here can it be stopped: a commit must go on to move the hosts.
        let Some(readied) = stop.run_until_cancelled(work.ready(&recipe)).await else {
            return Ok(());
        };
        let Err(error) = readied else {
            if recipe.published && record.site.deploys.len() > 1 && !work.built.is_empty() {
                // Visitors need not wait for the previews.
                work.commit(Outcome {
                    unserved: Vec::new(),
                    retry_at: Some(changed_at),
                    is_awaited: true,
                })
                .await?;
            }
            continue;
        };
        tracing::warn!(
            site = recipe.site.as_str(),
            "cannot serve deploy {}: {error}",
            recipe.deploy
        );
        let (now, may_pass) = (unix_millis(), matches!(error, BuildError::Missing(_)));
        let waited = now.saturating_sub(changed_at);
        if may_pass {
            outcome.retry_at = Some(now + (waited / 4).clamp(RETRY_MILLIS.0, RETRY_MILLIS.1));
        }
        if work.stored.routes.serves(&recipe) {
            // A file that is gone fails alone, until it is fetched again.
        } else if may_pass && !error.is_lack_of_room() && Duration::from_millis(waited) < patience {
            outcome.is_awaited = true;
        } else {
            let mut cause = error.to_string();
            cause.truncate(cause.floor_char_boundary(MAX_CAUSE_BYTES));
            outcome.unserved.push(Unserved {
                site: recipe.site.clone(),
                deploy: recipe.deploy,
                cause,
            });
            work.tried.insert(recipe, false);
        }
    }
    outcome.unserved.truncate(MAX_REPORTED);
    work.commit(outcome).await
}

struct Work<'a, P: Proxy> {
    loader: &'a Loader<P>,
    stored: Arc<Stored>,
    tried: HashMap<Arc<Recipe>, bool>,
    /// Held until the hosts have moved, so that those in use need no second compiling.
    built: Vec<Arc<Built<P::Deploy>>>,
}

impl<P: Proxy> Work<'_, P> {
    async fn ready(&mut self, recipe: &Arc<Recipe>) -> Result<(), BuildError> {
        let (builder, Stored { record, routes, is_repair, .. }) =
            (&self.loader.builder, &*self.stored);
        if *is_repair || !routes.has_files_of(recipe) {
            builder.gather(recipe).await?;
        }
        if !routes.serves(recipe) {
            let variables = record.variables.get(&recipe.variables).cloned().unwrap_or_default();
            self.built.push(builder.build(recipe, variables).await?);
            self.tried.insert(recipe.clone(), true);
        }
        Ok(())
    }

    async fn commit(&mut self, outcome: Outcome) -> Result<()> {
        let stored = self.stored.clone();
        let routes = stored.routes.toward(&stored.record, &self.tried);
        self.stored = Arc::new(Stored { routes, record: stored.record.clone(), ..*stored });
        let next = self.stored.clone();
        let moved = self
            .loader
            .builder
            .with_store(move |store| store.advance(&stored, &next.routes, &outcome));
        for host in self.loader.forget(moved.await?) {
            _ = self.loader.load(&host).await;
        }
        Ok(())
    }
}
