//! Sites, with their variables and domains.

use std::collections::BTreeMap;

use tindra_protocol::{
    SiteName, Variables,
    api::SiteSettings,
    context::{BRANCH_DEPLOY, PRODUCTION, is_branch},
};

use super::{Db, Int, JsonText, OrEmpty, Text, Tx, args, json, sql::decode};
use crate::{
    Error, Result, clock,
    keyring::Keyring,
    objects,
    secrets::{MasterKey, random},
};

const PRODUCTION_SEAL: &str = "variables";
const CONTEXTS_SEAL: &str = "contexts";
const PASSWORD_SEAL: &str = "preview password";

fn purpose(kind: &str, site: &str) -> String {
    format!("{kind}/{site}")
}

#[derive(sqlx::FromRow)]
pub(crate) struct SiteRow {
    pub(crate) id: String,
    #[sqlx(try_from = "Text<SiteName>")]
    pub(crate) name: SiteName,
    #[sqlx(try_from = "JsonText<SiteSettings>")]
    pub(crate) settings: SiteSettings,
    #[sqlx(rename = "variables")]
    sealed_production: String,
    #[sqlx(rename = "context_variables")]
    sealed_contexts: String,
    #[sqlx(rename = "preview_password")]
    sealed_password: String,
    #[sqlx(try_from = "OrEmpty<String>")]
    pub(crate) primary_domain: Option<String>,
    /// The ticket of the latest publish or rollback to begin, and of the latest to take effect.
    #[sqlx(try_from = "Int")]
    pub(crate) last_ticket: u64,
    #[sqlx(try_from = "Int")]
    pub(crate) published_ticket: u64,
    #[sqlx(try_from = "Int")]
    pub(crate) created_at: u64,
}

impl SiteRow {
    pub(crate) fn new(name: SiteName, key: &MasterKey) -> Self {
        let mut site = Self {
            id: hex::encode(random::<12>()),
            name,
            settings: SiteSettings::default(),
            sealed_production: String::new(),
            sealed_contexts: String::new(),
            sealed_password: String::new(),
            primary_domain: None,
            last_ticket: 0,
            published_ticket: 0,
            created_at: clock::now(),
        };
        site.set_variables(key, SiteVariables::default());
        site
    }

    pub(crate) fn has_preview_password(&self) -> bool {
        !self.sealed_password.is_empty()
    }

    pub(crate) fn preview_password(&self, key: &Keyring) -> Result<Option<String>> {
        let open = || key.open(&purpose(PASSWORD_SEAL, &self.id), &self.sealed_password);
        let opened = self.has_preview_password().then(open).transpose();
        opened.map_err(|_| self.damaged("preview password is", "set it again, or remove it"))
    }

    pub(crate) fn check_secrets(&self, key: &Keyring) -> Result<()> {
        self.variables(key)?;
        self.preview_password(key).map(drop)
    }

    fn damaged(&self, what: &str, remedy: &str) -> Error {
        Error::Broken(format!("the site {}'s {what} damaged in the database: {remedy}", self.name))
    }

    pub(crate) fn set_preview_password(&mut self, key: &MasterKey, password: Option<&str>) {
        let seal = |password| key.seal(&purpose(PASSWORD_SEAL, &self.id), &password);
        self.sealed_password = password.map(seal).unwrap_or_default();
    }

    pub(crate) fn variables(&self, key: &Keyring) -> Result<SiteVariables> {
        let (variables, is_whole) = self.readable_variables(key);
        let remedy = "replace them with `tindra env import --replace`";
        is_whole.then_some(variables).ok_or_else(|| self.damaged("variables are", remedy))
    }

    /// Those that are not damaged, and whether that is all of them.
    pub(crate) fn readable_variables(&self, key: &Keyring) -> (SiteVariables, bool) {
        let contexts = match &*self.sealed_contexts {
            "" => Ok(BTreeMap::new()),
            sealed => key.open(&purpose(CONTEXTS_SEAL, &self.id), sealed),
        };
        let production = key.open(&purpose(PRODUCTION_SEAL, &self.id), &self.sealed_production);
        let is_whole = contexts.is_ok() && production.is_ok();
        let mut contexts = contexts.unwrap_or_default();
        contexts.insert(PRODUCTION.into(), production.unwrap_or_default());
        (SiteVariables(contexts), is_whole)
    }

    pub(crate) fn set_variables(
        &mut self,
        key: &MasterKey,
        SiteVariables(mut contexts): SiteVariables,
    ) {
        let production = contexts.remove(PRODUCTION).unwrap_or_default();
        self.sealed_production = key.seal(&purpose(PRODUCTION_SEAL, &self.id), &production);
        self.sealed_contexts = match contexts.is_empty() {
            true => String::new(),
            false => key.seal(&purpose(CONTEXTS_SEAL, &self.id), &contexts),
        };
    }
}

/// The variables that are set in each context.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct SiteVariables(pub(crate) BTreeMap<String, Variables>);

impl SiteVariables {
    /// A branch has those of `branch-deploy` under its own.
    pub(crate) fn of(&self, context: &str) -> Variables {
        let layers = is_branch(context).then_some(BRANCH_DEPLOY).into_iter().chain([context]);
        layers.filter_map(|layer| self.0.get(layer)).flat_map(Variables::clone).collect()
    }
}

impl Db {
    /// The first sites whose names come after `after`, each under its name. A damaged row fails alone.
    pub(crate) async fn site_page(
        &mut self,
        after: &str,
        limit: u64,
    ) -> Result<Vec<(String, Result<SiteRow>)>> {
        let sql = "SELECT * FROM sites WHERE name > $1 ORDER BY name LIMIT $2";
        let rows = self.rows(sql, args![after, limit]).await?;
        rows.iter().map(|row| Ok((sqlx::Row::try_get(row, "name")?, decode(row)))).collect()
    }

    pub(crate) async fn site_by_id(&mut self, id: &str) -> Result<Option<SiteRow>> {
        self.first("SELECT * FROM sites WHERE id = $1", args![id]).await
    }

    pub(crate) async fn has_site(&mut self, id: &str) -> Result<bool> {
        Ok(self.number("SELECT COUNT(*) FROM sites WHERE id = $1", args![id]).await? > 0)
    }

    /// Each site whose own host under `domain` is a domain of another site, and that other.
    pub(crate) async fn hosts_taken_by_domains(
        &mut self,
        domain: &str,
    ) -> Result<Vec<(String, String)>> {
        let sql = "SELECT loser.name, owner.name FROM sites loser
                   JOIN domains ON host = loser.name || $1
                   JOIN sites owner ON owner.id = domains.site WHERE owner.id <> loser.id";
        self.all(sql, args![format!(".{domain}")]).await
    }

    pub(crate) async fn find_site(&mut self, name: &SiteName) -> Result<Option<SiteRow>> {
        self.first("SELECT * FROM sites WHERE name = $1", args![name]).await
    }

    /// An ID wins, since anyone's site could be named like one.
    pub(crate) async fn site_by_name_or_id(&mut self, text: &str) -> Result<Option<SiteRow>> {
        let mut found: Vec<SiteRow> =
            self.all("SELECT * FROM sites WHERE id = $1 OR name = $1", args![text]).await?;
        found.sort_by_key(|site| site.id == text);
        Ok(found.pop())
    }

    pub(crate) async fn site(&mut self, name: &SiteName) -> Result<SiteRow> {
        let found = self.find_site(name).await?;
        found.ok_or_else(|| Error::NotFound(format!("there is no site named {name}")))
    }

    /// Each host and its site's ID.
    pub(crate) async fn domains(&mut self) -> Result<Vec<(String, String)>> {
        let sql = "SELECT host, site FROM domains ORDER BY host";
        self.all(sql, args![]).await
    }

    pub(crate) async fn domains_of(&mut self, site: &str) -> Result<Vec<String>> {
        let sql = "SELECT host FROM domains WHERE site = $1 ORDER BY host";
        Ok(self.all(sql, args![site]).await?.into_iter().map(|(host,)| host).collect())
    }

    pub(crate) async fn owner_of(&mut self, host: &str) -> Result<Option<SiteName>> {
        let sql = "SELECT name FROM sites JOIN domains ON domains.site = sites.id WHERE host = $1";
        Ok(self.first(sql, args![host]).await?.map(|(Text(name),)| name))
    }
}

impl Tx {
    pub(crate) async fn save_site(&mut self, site: &SiteRow) -> Result<()> {
        self.note_change(&site.id);
        let sql = "INSERT INTO sites (id, name, settings, variables, created_at, context_variables,
                                      primary_domain, last_ticket, published_ticket, preview_password)
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
                   ON CONFLICT (id) DO UPDATE SET settings = $3, variables = $4, context_variables = $6,
                       primary_domain = $7, last_ticket = $8, published_ticket = $9, preview_password = $10";
        let args = args![
            site.id,
            site.name,
            json(&site.settings),
            site.sealed_production,
            site.created_at,
            site.sealed_contexts,
            site.primary_domain.as_deref().unwrap_or_default(),
            site.last_ticket,
            site.published_ticket,
            site.sealed_password,
        ];
        self.execute(sql, args).await?;
        Ok(())
    }

    /// Passes the secrets of the first sites whose IDs come after `after` through `reseal`, which gives `None`
    /// for no change. Returns the last ID, if there was any.
    pub(crate) async fn reseal_sites(
        &mut self,
        after: &str,
        limit: u64,
        reseal: impl Fn(&str, &str) -> Option<String>,
    ) -> Result<Option<String>> {
        let sql = "SELECT id, variables, context_variables, preview_password FROM sites WHERE id > $1 ORDER BY id LIMIT $2";
        let mut last = None;
        for (id, production, contexts, password) in
            self.all::<(String, String, String, String)>(sql, args![after, limit]).await?
        {
            let [production, contexts, password] = [
                (PRODUCTION_SEAL, production),
                (CONTEXTS_SEAL, contexts),
                (PASSWORD_SEAL, password),
            ]
            .map(|(kind, sealed)| reseal(&purpose(kind, &id), &sealed).unwrap_or(sealed));
            let sql = "UPDATE sites SET variables = $2, context_variables = $3, preview_password = $4 WHERE id = $1";
            self.execute(sql, args![id, production, contexts, password]).await?;
            last = Some(id);
        }
        Ok(last)
    }

    /// With all that is the site's, so that a new one of the same name inherits nothing.
    pub(crate) async fn remove_site(&mut self, site: &SiteRow) -> Result<()> {
        self.note_change(&site.id);
        let canaries = "SELECT COUNT(*) FROM deploys WHERE site = $1 AND is_canary = 1";
        if self.number(canaries, args![site.id]).await? > 0 {
            self.note_view_change();
        }
        for sql in [
            "DELETE FROM sites WHERE id = $1",
            "DELETE FROM domains WHERE site = $1",
            "DELETE FROM deploys WHERE site = $1",
            "DELETE FROM blobs WHERE site = $1",
        ] {
            self.execute(sql, args![site.id]).await?;
        }
        self.remove_site_from_tokens(&site.name).await?;
        self.add_trash(&site.id, &objects::site_prefix(&site.id)).await
    }

    pub(crate) async fn add_domain(&mut self, host: &str, site: &str) -> Result<()> {
        self.note_change(site);
        let sql = "INSERT INTO domains (host, site) VALUES ($1, $2)";
        self.execute(sql, args![host, site]).await.map(drop)
    }

    /// Returns whether the site had it.
    pub(crate) async fn remove_domain(&mut self, host: &str, site: &str) -> Result<bool> {
        self.note_change(site);
        let sql = "DELETE FROM domains WHERE host = $1 AND site = $2";
        Ok(self.execute(sql, args![host, site]).await? == 1)
    }
}
