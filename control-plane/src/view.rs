//! Builds the view from the store, and publishes it.

use std::{collections::HashMap, fmt::Display, sync::Arc};

use aws_lc_rs::hmac;
use tindra_protocol::{
    Digest, SiteName, Variables,
    api::standard_variables,
    context::PRODUCTION,
    fleet::{DeployView, NodeView, SiteView, View, preview_password_message},
};

use crate::{
    Control, Error, Result, Sites, clock,
    data::Owner,
    snapshot::{KnownSite, SHARES, Scheduled, Snapshot},
    store::{DeployRow, NodeRow, SiteRow, SiteVariables, Stack, Tx, json},
};

impl Snapshot {
    /// A fixed number of queries, however many sites there are.
    pub(crate) async fn read(control: &Control, tx: &mut Tx) -> Result<Self> {
        let nodes = tx.nodes().await?;
        let mut domains: HashMap<_, Vec<_>> = HashMap::new();
        for (host, site) in tx.domains().await? {
            domains.entry(site).or_default().push(host);
        }
        let mut deploys: HashMap<_, Vec<_>> = HashMap::new();
        for deploy in tx.ready_deploys().await? {
            deploys.entry(deploy.site.clone()).or_default().push(deploy);
        }

        let (mut sites, mut variables, mut known) = (Vec::new(), HashMap::new(), HashMap::new());
        let (mut schedules, mut quotas) = (Vec::new(), HashMap::new());
        for site in tx.sites().await? {
            let (id, created_at) = (site.id.clone(), site.created_at);
            known.insert(site.name.clone(), KnownSite { id, created_at });
            quotas.insert(site.id.clone(), site.settings.storage_bytes);
            let domains = domains.remove(&site.id).unwrap_or_default();
            let deploys = deploys.remove(&site.id).unwrap_or_default();
            if let Some(live) = Stack::live(&deploys) {
                schedules.extend(live.serverless.iter().filter_map(|function| {
                    let (schedule, function) = (function.schedule.clone()?, function.name.clone());
                    Some(Scheduled { site: site.name.clone(), deploy: live.id, function, schedule })
                }));
            }
            let own = site.variables(&control.key)?;
            let mut digests = HashMap::new();
            for context in deploys.iter().map(DeployRow::running_context).chain([PRODUCTION]) {
                digests.entry(context).or_insert_with(|| {
                    let values = control.running_variables(&site, &own, context);
                    let digest = control.variables_digest(&site, &values);
                    variables.insert(digest, json(&values).into());
                    digest
                });
            }
            let preview_password = site.preview_password(&control.key)?.map(|password| {
                control.keyed_digest(&preview_password_message(&site.id, password.as_bytes()))
            });
            let view = site_view(&control.config.sites, site, domains, &deploys, &digests);
            sites.push(SiteView { preview_password, ..view });
        }

        let certificates = tx.certificates().await?.into_iter();
        let view = View {
            version: tx.version().await?,
            nodes: nodes.iter().filter(|node| !node.decommissioned).map(node_view).collect(),
            shares: tx.setting(SHARES).await?.unwrap_or_default(),
            shifts: tx.shifts().await?,
            sites,
            certificates: certificates.map(|(host, held)| (host, held.version)).collect(),
            challenges: tx.setting(crate::acme::CHALLENGES).await?.unwrap_or_default(),
        };
        Ok(Self {
            version: view.version,
            json: json(&view).into(),
            nodes: nodes.into_iter().map(|node| (node.announced.id.clone(), node)).collect(),
            variables,
            sites: known,
            quotas,
            schedules,
        })
    }
}

fn node_view(node: &NodeRow) -> NodeView {
    NodeView { draining: node.announced.draining || node.drained, ..node.announced.clone() }
}

/// `variables` has the digest for production, and for each context that one of `deploys` runs in.
fn site_view(
    sites: &Sites,
    site: SiteRow,
    mut hosts: Vec<String>,
    deploys: &[DeployRow],
    variables: &HashMap<&str, Digest>,
) -> SiteView {
    hosts.insert(0, sites.host(&site.name));
    let (stack, now) = (Stack::of(deploys), clock::now());
    let deploy_view = |deploy: &DeployRow| DeployView {
        id: deploy.id,
        manifest: deploy.manifest,
        host: sites.preview_host(&site.name, deploy.id),
        context: deploy.context.clone(),
        variables: Some(deploy.running_context())
            .filter(|it| *it != PRODUCTION)
            .map(|it| variables[it]),
        closed: stack.closes(deploy),
        alias_host: deploy.alias.as_ref().map(|alias| sites.preview_host(&site.name, alias)),
        skew_until: Some(deploy.skew_until).filter(|until| stack.closes(deploy) && *until > now),
    };
    SiteView {
        url: sites.site_url(&site),
        hosts,
        published: stack.published,
        deploys: deploys.iter().map(deploy_view).collect(),
        variables: variables[PRODUCTION],
        limits: site.settings.limits,
        function_limits: site.settings.functions,
        server_timing: site.settings.server_timing,
        preview_password: None,
        id: site.id,
        name: site.name,
    }
}

impl Sites {
    pub(crate) fn host(&self, site: &SiteName) -> String {
        format!("{site}.{}", self.domain)
    }

    /// At its primary domain, or at its own host if it has no domain.
    pub(crate) fn site_url(&self, site: &SiteRow) -> String {
        self.url(&site.primary_domain.clone().unwrap_or_else(|| self.host(&site.name)))
    }

    /// One label, so that a wildcard certificate covers it. No site's name has `--` in it.
    pub(crate) fn preview_host(&self, site: &SiteName, id_or_alias: impl Display) -> String {
        format!("{id_or_alias}--{site}.{}", self.domain)
    }
}

impl Control {
    /// Commits a change that edges must see, and returns the version of the view that has it.
    pub(crate) async fn publish(&self, mut tx: Tx) -> Result<u64> {
        let version = tx.next_version().await?;
        let snapshot = Snapshot::read(self, &mut tx).await?;
        tx.commit().await?;
        self.adopt(snapshot);
        Ok(version)
    }

    fn adopt(&self, snapshot: Snapshot) {
        self.snapshot.send_if_modified(|current| {
            let newer = snapshot.version > current.version;
            if newer {
                *current = Arc::new(snapshot);
            }
            newer
        });
    }

    /// Takes in what other replicas have changed and heard. While nothing changes it is two reads.
    pub(crate) async fn catch_up(&self) -> Result<()> {
        self.reports.exchange(&self.store).await?;
        self.catch_up_with_view().await
    }

    pub(crate) async fn catch_up_with_view(&self) -> Result<()> {
        if self.store.db().await?.version().await? > self.snapshot().version {
            self.adopt(Snapshot::read(self, &mut self.store.write().await?).await?);
        }
        Ok(())
    }

    /// What a deploy of `site` sees in `context`: those that every site has, then its `own`.
    pub(crate) fn running_variables(
        &self,
        site: &SiteRow,
        own: &SiteVariables,
        context: &str,
    ) -> Variables {
        let mut variables =
            standard_variables(&site.id, &site.name, &self.config.sites.site_url(site));
        variables.extend(own.of(context));
        variables
    }

    /// Keyed, so that no value can be guessed from it.
    pub(crate) fn variables_digest(&self, site: &SiteRow, variables: &Variables) -> Digest {
        self.keyed_digest(format!("{}{}", site.id, json(variables)).as_bytes())
    }

    fn keyed_digest(&self, message: &[u8]) -> Digest {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &self.authority.cluster_key);
        Digest::of(hmac::sign(&key, message))
    }

    /// It reads the database only for a site that this replica has not heard of.
    pub(crate) async fn data_owner(&self, site_id: &str) -> Result<Owner> {
        let known = || Some(Owner::site(site_id, *self.snapshot().quotas.get(site_id)?));
        if known().is_none() {
            self.catch_up_with_view().await?;
        }
        known().ok_or_else(|| Error::Conflict("the site has been deleted".into()))
    }
}

impl SiteRow {
    pub(crate) fn data_owner(&self) -> Owner {
        Owner::site(&self.id, self.settings.storage_bytes)
    }
}
