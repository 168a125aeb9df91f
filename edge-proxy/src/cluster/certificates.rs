//! An edge's copy of the certificates that the control plane has for visitors.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use tindra_cluster::{Backoff, ControlClient};
use tindra_daemon::blocking;
use tindra_protocol::{
    Digest,
    api::CertificatePair,
    fleet::{CERTIFICATES_PATH, View},
};
use tokio::{sync::watch, time::sleep};

use super::vault::Vault;
use crate::Tls;

const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// How long a new edge keeps its visitors waiting for its certificates.
const FIRST_FETCH: Duration = Duration::from_secs(10);
const CONCURRENT_FETCHES: usize = 8;

pub(crate) struct Certificates {
    tls: Tls,
    client: ControlClient,
    vault: Vault,
    views: watch::Receiver<Arc<View>>,
    /// By host, with each one's version.
    held: BTreeMap<String, (Digest, CertificatePair)>,
}

impl Certificates {
    /// Installs those in `vault`. With none there, it tries once to fetch those of the present view.
    pub(crate) async fn restore(
        tls: Tls,
        client: ControlClient,
        vault: Vault,
        views: watch::Receiver<Arc<View>>,
    ) -> Self {
        let saved = vault.clone();
        let saved = blocking(move || saved.load()).await;
        let saved = saved.inspect_err(|error| tracing::warn!("{error:#}")).ok().flatten();
        let mut held: BTreeMap<String, (Digest, CertificatePair)> = saved.unwrap_or_default();
        held.retain(|host, (_, pair)| tls.install(host, pair).is_ok());
        let mut restored = Self { tls, client, vault, views, held };
        if restored.held.is_empty() {
            // A failure comes again in `follow`, which reports it.
            _ = tokio::time::timeout(FIRST_FETCH, restored.catch_up()).await;
        }
        restored
    }

    /// Keeps up with the views, for as long as they come.
    pub(crate) async fn follow(mut self) {
        let mut backoff = Backoff::new("update the certificates", MAX_BACKOFF);
        // What `restore` fetched may not have been saved.
        let mut saved = None;
        loop {
            let mut result = self.catch_up().await;
            let versions: Vec<_> =
                self.held.iter().map(|(host, held)| (host.clone(), held.0)).collect();
            if saved.as_ref() != Some(&versions) {
                let (vault, held) = (self.vault.clone(), self.held.clone());
                let written = blocking(move || vault.save(&held)).await;
                saved = written.is_ok().then_some(versions);
                result = result.and(written);
            }
            let pause = result.map_err(|error| backoff.failed(error)).err();
            if pause.is_none() {
                backoff.succeeded();
            }
            tokio::select! {
                () = sleep(pause.unwrap_or_default()), if pause.is_some() => {}
                changed = self.views.changed() => if changed.is_err() { return },
            }
        }
    }

    /// One certificate's failure holds up no other.
    async fn catch_up(&mut self) -> Result<()> {
        let view = self.views.borrow_and_update().clone();
        if view.version == 0 {
            return Ok(());
        }
        for (host, _) in self.held.extract_if(.., |host, _| !view.certificates.contains_key(host)) {
            self.tls.remove(&host);
        }
        let mut fetches = Vec::new();
        for (host, &version) in &view.certificates {
            if self.held.get(host).is_none_or(|held| held.0 != version) {
                let (client, host) = (self.client.clone(), host.clone());
                fetches.push(async move {
                    let pair = client
                        .get::<CertificatePair>(&format!("{CERTIFICATES_PATH}{version}"))
                        .await;
                    (host, version, pair)
                });
            }
        }
        let (mut fetches, mut outcome) =
            (stream::iter(fetches).buffer_unordered(CONCURRENT_FETCHES), Ok(()));
        while let Some((host, version, pair)) = fetches.next().await {
            let installed = pair
                .map_err(anyhow::Error::new)
                .and_then(|pair| Ok(self.tls.install(&host, &pair).map(|()| pair)?));
            match installed.with_context(|| format!("the one for {host}")) {
                Ok(pair) => _ = self.held.insert(host, (version, pair)),
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }
}
