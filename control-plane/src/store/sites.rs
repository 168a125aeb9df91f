//! Sites, with their variables and domains.

use tindra_protocol::{
    SiteName, Variables,
    api::{Scope, SiteSettings},
};

use super::{Db, Row, Tx, args, json};
use crate::{
    Error, Result, clock, objects,
    secrets::{MasterKey, random},
};

pub(crate) struct SiteRow {
    pub(crate) id: String,
    pub(crate) name: SiteName,
    pub(crate) settings: SiteSettings,
    sealed_variables: String,
    pub(crate) created_at: u64,
}

impl SiteRow {
    pub(crate) fn new(name: SiteName, key: &MasterKey) -> Self {
        let mut site = Self {
            id: hex::encode(random::<12>()),
            name,
            settings: SiteSettings::default(),
            sealed_variables: String::new(),
            created_at: clock::now(),
        };
        site.set_variables(key, &Variables::new());
        site
    }

    pub(crate) fn variables(&self, key: &MasterKey) -> Result<Variables> {
        key.open(&self.purpose(), &self.sealed_variables)
    }

    pub(crate) fn set_variables(&mut self, key: &MasterKey, variables: &Variables) {
        self.sealed_variables = key.seal(&self.purpose(), variables);
    }

    fn purpose(&self) -> String {
        format!("variables/{}", self.id)
    }
}

impl Db {
    pub(crate) async fn sites(&mut self) -> Result<Vec<SiteRow>> {
        let sql = "SELECT id, name, settings, variables, created_at FROM sites ORDER BY name";
        self.all(sql, args![], site).await
    }

    pub(crate) async fn find_site(&mut self, name: &SiteName) -> Result<Option<SiteRow>> {
        let sql = "SELECT id, name, settings, variables, created_at FROM sites WHERE name = $1";
        self.first(sql, args![name], site).await
    }

    pub(crate) async fn site(&mut self, name: &SiteName) -> Result<SiteRow> {
        let found = self.find_site(name).await?;
        found.ok_or_else(|| Error::NotFound(format!("there is no site named {name}")))
    }

    /// Each host and its site's ID.
    pub(crate) async fn domains(&mut self) -> Result<Vec<(String, String)>> {
        let sql = "SELECT host, site FROM domains ORDER BY host";
        self.all(sql, args![], |row| Ok((row.text(0)?, row.text(1)?))).await
    }

    pub(crate) async fn domains_of(&mut self, site: &str) -> Result<Vec<String>> {
        let sql = "SELECT host FROM domains WHERE site = $1 ORDER BY host";
        self.all(sql, args![site], |row| row.text(0)).await
    }

    pub(crate) async fn owner_of(&mut self, host: &str) -> Result<Option<SiteName>> {
        let sql = "SELECT name FROM sites JOIN domains ON domains.site = sites.id WHERE host = $1";
        self.first(sql, args![host], |row| row.parse(0)).await
    }
}

impl Tx {
    pub(crate) async fn save_site(&mut self, site: &SiteRow) -> Result<()> {
        let sql = "INSERT INTO sites (id, name, settings, variables, created_at)
                   VALUES ($1, $2, $3, $4, $5)
                   ON CONFLICT (id) DO UPDATE SET settings = $3, variables = $4";
        let SiteRow { id, name, settings, sealed_variables, created_at } = site;
        self.execute(sql, args![id, name, json(settings), sealed_variables, created_at]).await?;
        Ok(())
    }

    /// With all that is the site's, so that a new one of the same name inherits nothing.
    pub(crate) async fn remove_site(&mut self, site: &SiteRow) -> Result<()> {
        for sql in [
            "DELETE FROM sites WHERE id = $1",
            "DELETE FROM domains WHERE site = $1",
            "DELETE FROM deploys WHERE site = $1",
            "DELETE FROM blobs WHERE site = $1",
        ] {
            self.execute(sql, args![site.id]).await?;
        }
        self.remove_tokens_of(&Scope::Site(site.name.clone())).await?;
        self.add_trash(&site.id, &objects::site_prefix(&site.id)).await
    }

    pub(crate) async fn add_domain(&mut self, host: &str, site: &str) -> Result<()> {
        let sql = "INSERT INTO domains (host, site) VALUES ($1, $2)";
        self.execute(sql, args![host, site]).await.map(drop)
    }

    /// Returns whether the site had it.
    pub(crate) async fn remove_domain(&mut self, host: &str, site: &str) -> Result<bool> {
        let sql = "DELETE FROM domains WHERE host = $1 AND site = $2";
        Ok(self.execute(sql, args![host, site]).await? == 1)
    }
}

fn site(row: &Row) -> Result<SiteRow> {
    Ok(SiteRow {
        id: row.text(0)?,
        name: row.parse(1)?,
        settings: row.json(2)?,
        sealed_variables: row.text(3)?,
        created_at: row.number(4)?,
    })
}
