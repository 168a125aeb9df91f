//! Where each of one site's hosts leads, and how that follows its record. It does no I/O.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use tindra_protocol::{Digest, Variables, fleet::SiteRecord};

use super::recipe::Recipe;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Routes {
    /// Each of these deploys is whole on the disk, and compiles.
    pub(super) by_host: BTreeMap<String, Arc<Recipe>>,
    /// Theirs. The record may have newer ones.
    pub(super) variables: BTreeMap<Digest, Variables>,
}

pub(super) struct Route {
    pub(super) recipe: Arc<Recipe>,
    pub(super) variables: Variables,
}

/// Each deploy as `record` would have it served, with its hosts: the published one, and then the newest first.
pub(super) fn wanted(record: &SiteRecord) -> Vec<(Arc<Recipe>, Vec<&String>)> {
    let site = &record.site;
    let mut wanted: Vec<_> = (site.deploys.iter())
        .map(|deploy| {
            let recipe = Arc::new(Recipe::new(site, deploy));
            let own = site.hosts.iter().filter(|_| site.published == Some(deploy.id));
            let hosts = own.chain([&deploy.host]).chain(&deploy.alias_host).collect();
            (recipe, hosts)
        })
        .collect();
    wanted.sort_by_key(|(recipe, _)| site.published != Some(recipe.deploy));
    wanted
}

impl Routes {
    pub(super) fn serves(&self, recipe: &Recipe) -> bool {
        self.by_host.values().any(|served| **served == *recipe)
    }

    pub(super) fn has_files_of(&self, recipe: &Recipe) -> bool {
        self.by_host.values().any(|served| served.manifest == recipe.manifest)
    }

    /// As near to `record` as is ready. `tried` says of each deploy that has been tried whether it is.
    ///
    /// A site whose next deploy is not ready stays on the one that it has. A preview's host does so only while
    /// its deploy may still become ready, and a closed one's not at all.
    pub(super) fn toward(&self, record: &SiteRecord, tried: &HashMap<Arc<Recipe>, bool>) -> Self {
        let mut next = Self::default();
        for (wanted, hosts) in wanted(record) {
            let outcome = tried.get(&wanted).copied();
            let ready = (outcome == Some(true) || self.serves(&wanted)).then_some(&wanted);
            let may_stay = |now: &&Arc<Recipe>| {
                let is_as_guarded =
                    !wanted.closed && now.preview_password == wanted.preview_password;
                wanted.published || (is_as_guarded && outcome.is_none())
            };
            for host in hosts {
                let Some(recipe) = ready.or(self.by_host.get(host).filter(may_stay)) else {
                    continue;
                };
                next.by_host.insert(host.clone(), recipe.clone());
                let name = recipe.variables;
                let values = record.variables.get(&name).or(self.variables.get(&name));
                next.variables.entry(name).or_insert_with(|| values.cloned().unwrap_or_default());
            }
        }
        next
    }

    /// Each host, and whether it is a domain, rather than a name that the platform gives.
    pub(super) fn hosts(&self) -> impl Iterator<Item = (&String, bool)> {
        self.by_host.iter().map(|(host, recipe)| {
            let is_given = |own: &String| host == own || host.ends_with(&format!("--{own}"));
            (host, !recipe.own_host.as_ref().is_some_and(is_given))
        })
    }

    /// The hosts that lead elsewhere in `other`.
    pub(super) fn differences(&self, other: &Self) -> Vec<String> {
        let added = other.by_host.keys().filter(|host| !self.by_host.contains_key(*host));
        let moved =
            self.by_host.iter().filter(|(host, recipe)| other.by_host.get(*host) != Some(recipe));
        moved.map(|(host, _)| host).chain(added).cloned().collect()
    }

    pub(super) fn into_route(mut self, host: &str) -> Option<Route> {
        let recipe = self.by_host.remove(host)?;
        Some(Route { variables: self.variables.remove(&recipe.variables)?, recipe })
    }
}
