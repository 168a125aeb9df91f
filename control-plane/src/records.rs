//! Builds one site's record from the store.

use std::{collections::BTreeMap, fmt::Display};

use aws_lc_rs::hmac;
use tindra_protocol::{
    Digest, SiteName, Variables,
    api::standard_variables,
    context::PRODUCTION,
    fleet::{DeployView, SiteRecord, SiteView, preview_password_message},
};

use crate::{
    Control, Result, Sites, clock,
    store::{Db, DeployRow, SiteRow, SiteVariables, Stack, json},
};

impl Control {
    /// `None` if the site is deleted. It fails with `Broken` if the site's own rows are damaged.
    pub(crate) async fn site_record(&self, db: &mut Db, id: &str) -> Result<Option<SiteRecord>> {
        let Some(site) = db.site_by_id(id).await? else { return Ok(None) };
        let (domains, mut deploys) = (db.domains_of(id).await?, db.deploys(id).await?);
        deploys.retain(|deploy| deploy.ready);

        let own = site.variables(&self.keys)?;
        let (mut digests, mut variables) = (BTreeMap::new(), BTreeMap::new());
        for context in deploys.iter().map(DeployRow::running_context).chain([PRODUCTION]) {
            digests.entry(context).or_insert_with(|| {
                let values = self.running_variables(&site, &own, context);
                let digest = self.variables_digest(&site, &values);
                variables.insert(digest, values);
                digest
            });
        }
        let preview_password = site
            .preview_password(&self.keys)?
            .map(|password| self.keyed_digest(&preview_password_message(id, password.as_bytes())));
        let view = site_view(&self.config.sites, site, domains, &deploys, &digests);
        Ok(Some(SiteRecord { site: SiteView { preview_password, ..view }, variables }))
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

    pub(crate) fn keyed_digest(&self, message: &[u8]) -> Digest {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &self.authority.service_key);
        Digest::of(hmac::sign(&key, message))
    }
}

/// `variables` has the digest for production, and for each context that one of `deploys` runs in.
fn site_view(
    sites: &Sites,
    site: SiteRow,
    mut hosts: Vec<String>,
    deploys: &[DeployRow],
    variables: &BTreeMap<&str, Digest>,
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
        is_canary: deploy.running_canary().is_some(),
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
