//! Deploys, the order in which they were published, and the objects that each site has uploaded.

use std::{collections::HashMap, ops::Range};

use tindra_protocol::{
    Digest, SiteName,
    api::{Canary, DeployId, ServerlessFunction},
    context::PRODUCTION,
};

use super::{Db, Flag, Int, JsonText, OrEmpty, Text, Tx, args, json, sql::decode};
use crate::{Error, Result, objects};

#[derive(Clone, Debug, PartialEq, sqlx::FromRow)]
pub(crate) struct DeployRow {
    /// The site's ID.
    pub(crate) site: String,
    #[sqlx(try_from = "Text<DeployId>")]
    pub(crate) id: DeployId,
    #[sqlx(try_from = "Text<Digest>")]
    pub(crate) manifest: Digest,
    pub(crate) context: String,
    pub(crate) message: String,
    #[sqlx(try_from = "Int")]
    pub(crate) files: u64,
    /// How many edge functions it has.
    #[sqlx(try_from = "Int")]
    pub(crate) functions: u64,
    #[sqlx(try_from = "JsonText<Vec<ServerlessFunction>>")]
    pub(crate) serverless: Vec<ServerlessFunction>,
    #[sqlx(try_from = "Flag")]
    pub(crate) ready: bool,
    /// In the site's stack of publications, or 0.
    #[sqlx(try_from = "Int")]
    pub(crate) height: u64,
    #[sqlx(try_from = "Int")]
    pub(crate) created_at: u64,
    /// It has been published, or was made for that.
    #[sqlx(try_from = "Flag")]
    pub(crate) production: bool,
    /// The names of the findings that its owner has accepted.
    #[sqlx(try_from = "JsonText<Vec<String>>")]
    pub(crate) accepted: Vec<String>,
    /// Production's variables when it last loaded with them.
    #[sqlx(try_from = "OrEmpty<Digest>")]
    pub(crate) loaded_with: Option<Digest>,
    #[sqlx(try_from = "OrEmpty<String>")]
    pub(crate) alias: Option<String>,
    #[sqlx(rename = "git_commit", try_from = "OrEmpty<String>")]
    pub(crate) commit: Option<String>,
    #[sqlx(rename = "git_branch", try_from = "OrEmpty<String>")]
    pub(crate) branch: Option<String>,
    /// Until this time, skew protection reaches it although a later deploy is published.
    #[sqlx(try_from = "Int")]
    pub(crate) skew_until: u64,
    #[sqlx(try_from = "JsonText<Option<Canary>>")]
    pub(crate) canary: Option<Canary>,
    /// When a publish that has not ended began, or 0.
    #[sqlx(try_from = "Int")]
    pub(crate) publishing_since: u64,
    /// Why its last publish failed.
    #[sqlx(try_from = "OrEmpty<String>")]
    pub(crate) failure: Option<String>,
}

impl DeployRow {
    pub(crate) fn running_canary(&self) -> Option<&Canary> {
        self.canary.as_ref().filter(|canary| canary.is_running())
    }

    /// The context whose variables it runs with.
    pub(crate) fn running_context(&self) -> &str {
        if self.production { PRODUCTION } else { &self.context }
    }
}

/// The top of a site's stack: publishing pushes, and a rollback pops.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stack {
    pub(crate) published: Option<DeployId>,
    pub(crate) previous: Option<DeployId>,
}

impl Stack {
    /// A production deploy that is not published would run without today's guards, and with today's secrets.
    pub(crate) fn closes(self, deploy: &DeployRow) -> bool {
        deploy.production && self.published != Some(deploy.id) && deploy.running_canary().is_none()
    }

    /// A site has one at most.
    pub(crate) fn canary(deploys: &[DeployRow]) -> Option<&DeployRow> {
        deploys.iter().find(|deploy| deploy.running_canary().is_some())
    }

    /// The published one.
    pub(crate) fn live(deploys: &[DeployRow]) -> Option<&DeployRow> {
        deploys.iter().filter(|deploy| deploy.height > 0).max_by_key(|deploy| deploy.height)
    }

    pub(crate) fn of(deploys: &[DeployRow]) -> Self {
        let mut stack: Vec<_> = deploys.iter().filter(|deploy| deploy.height > 0).collect();
        stack.sort_by_key(|deploy| deploy.height);
        let mut pop = || stack.pop().map(|deploy| deploy.id);
        Self { published: pop(), previous: pop() }
    }
}

impl Db {
    /// The published deploys that have a scheduled function, each with its site's name. A damaged one is left out.
    pub(crate) async fn scheduled_deploys(&mut self) -> Result<Vec<(SiteName, DeployRow)>> {
        let sql = r#"SELECT live.*, name FROM deploys live JOIN sites ON sites.id = live.site
                     WHERE serverless <> '[]' AND height > 0 AND serverless LIKE '%"schedule":"%'
                     AND height = (SELECT MAX(height) FROM deploys WHERE site = live.site)"#;
        let rows = self.rows(sql, args![]).await?;
        let read = |row| {
            Some((
                sqlx::Row::try_get::<String, _>(row, "name").ok()?.parse().ok()?,
                decode(row).ok()?,
            ))
        };
        Ok(rows.iter().filter_map(read).collect())
    }

    /// A damaged one is left out.
    pub(crate) async fn running_canaries(&mut self) -> Result<Vec<DeployRow>> {
        let rows = self.rows("SELECT * FROM deploys WHERE is_canary = 1", args![]).await?;
        Ok(rows.iter().filter_map(|row| decode(row).ok()).collect())
    }

    pub(crate) async fn count_canaries(&mut self) -> Result<u64> {
        self.number("SELECT COUNT(*) FROM deploys WHERE is_canary = 1", args![]).await
    }

    /// `since` is 0 for a publish that has taken effect. Edges need not know of either.
    pub(crate) async fn mark_publishing(
        &mut self,
        site: &str,
        id: DeployId,
        since: u64,
    ) -> Result<()> {
        let sql =
            "UPDATE deploys SET publishing_since = $3, failure = '' WHERE site = $1 AND id = $2";
        self.execute(sql, args![site, id, since]).await.map(drop)
    }

    /// Only if its mark is `since`, so that a later publish keeps its own.
    pub(crate) async fn fail_publish(
        &mut self,
        site: &str,
        id: DeployId,
        since: u64,
        failure: &str,
    ) -> Result<()> {
        let sql = "UPDATE deploys SET publishing_since = 0, failure = $4 WHERE site = $1 AND id = $2 AND publishing_since = $3";
        self.execute(sql, args![site, id, since, failure]).await.map(drop)
    }

    /// Each with its site's name, newest first.
    pub(crate) async fn published_with_edge_functions(
        &mut self,
    ) -> Result<Vec<(SiteName, DeployId)>> {
        let sql = "SELECT name, live.id FROM deploys live JOIN sites ON sites.id = live.site
                   WHERE functions > 0 AND height > 0
                   AND height = (SELECT MAX(height) FROM deploys WHERE site = live.site)
                   ORDER BY live.created_at DESC";
        Ok(self
            .all(sql, args![])
            .await?
            .into_iter()
            .map(|(Text(name), Text(id))| (name, id))
            .collect())
    }

    /// The sites that have changed since a time, have an unfinished deploy, or have one made within `made`.
    pub(crate) async fn sites_to_collect(
        &mut self,
        since: u64,
        made: Range<u64>,
    ) -> Result<Vec<String>> {
        let sql = "SELECT site FROM site_changes WHERE version >= $1
                   UNION SELECT site FROM deploys WHERE created_at >= $2 AND created_at <= $3
                   UNION SELECT site FROM deploys WHERE ready = 0";
        let rows = self.all(sql, args![since, made.start, made.end]).await?;
        Ok(rows.into_iter().map(|(site,)| site).collect())
    }

    /// Newest first.
    pub(crate) async fn deploys(&mut self, site: &str) -> Result<Vec<DeployRow>> {
        self.all("SELECT * FROM deploys WHERE site = $1 ORDER BY created_at DESC, id", args![site])
            .await
    }

    pub(crate) async fn deploy(&mut self, site: &str, id: DeployId) -> Result<DeployRow> {
        let found =
            self.first("SELECT * FROM deploys WHERE site = $1 AND id = $2", args![site, id]);
        found.await?.ok_or_else(|| Error::NotFound(format!("the site has no deploy {id}")))
    }

    /// The size of each that is not marked for deletion. The column for that mark is named `doomed`.
    pub(crate) async fn objects(&mut self, site: &str) -> Result<HashMap<Digest, u64>> {
        let sql = "SELECT digest, size FROM blobs WHERE site = $1 AND doomed = 0";
        let rows = self.all(sql, args![site]).await?;
        Ok(rows.into_iter().map(|(Text(digest), Int(size))| (digest, size)).collect())
    }

    /// `None` if the site has no such object.
    pub(crate) async fn is_deleting(&mut self, site: &str, digest: Digest) -> Result<Option<bool>> {
        let sql = "SELECT doomed FROM blobs WHERE site = $1 AND digest = $2";
        Ok(self.first(sql, args![site, digest]).await?.map(|(Flag(deleting),)| deleting))
    }

    pub(crate) async fn add_object(&mut self, site: &str, digest: Digest, size: u64) -> Result<()> {
        let sql = "INSERT INTO blobs (site, digest, size, doomed) VALUES ($1, $2, $3, 0)
                   ON CONFLICT DO NOTHING";
        self.execute(sql, args![site, digest, size]).await.map(drop)
    }

    /// Each with its site's ID.
    pub(crate) async fn deleting_objects(&mut self) -> Result<Vec<(String, Digest)>> {
        let sql = "SELECT site, digest FROM blobs WHERE doomed = 1";
        let rows = self.all(sql, args![]).await?;
        Ok(rows.into_iter().map(|(site, Text(digest))| (site, digest)).collect())
    }

    pub(crate) async fn remove_object(&mut self, site: &str, digest: Digest) -> Result<()> {
        let sql = "DELETE FROM blobs WHERE site = $1 AND digest = $2 AND doomed = 1";
        self.execute(sql, args![site, digest]).await.map(drop)
    }

    /// Each prefix after its site's ID.
    pub(crate) async fn trash(&mut self) -> Result<Vec<(String, String)>> {
        self.all("SELECT site, prefix FROM trash", args![]).await
    }

    /// Whether a deleted deploy of the same ID still has objects to be deleted.
    pub(crate) async fn is_trash(&mut self, deploy: &DeployRow) -> Result<bool> {
        let prefix = objects::deploy_prefix(&deploy.site, deploy.id);
        Ok(self.number("SELECT COUNT(*) FROM trash WHERE prefix = $1", args![prefix]).await? > 0)
    }

    pub(crate) async fn add_trash(&mut self, site: &str, prefix: &str) -> Result<()> {
        let sql = "INSERT INTO trash (prefix, site) VALUES ($1, $2) ON CONFLICT DO NOTHING";
        self.execute(sql, args![prefix, site]).await.map(drop)
    }

    pub(crate) async fn remove_trash(&mut self, prefix: &str) -> Result<()> {
        self.execute("DELETE FROM trash WHERE prefix = $1", args![prefix]).await.map(drop)
    }
}

impl Tx {
    /// Of a deploy that exists, only `ready`, `height`, `production`, `accepted` and `loaded_with` change.
    pub(crate) async fn save_deploy(&mut self, deploy: &DeployRow) -> Result<()> {
        self.note_change(&deploy.site);
        let sql = "INSERT INTO deploys
                   (site, id, manifest, context, message, files, functions, ready, height, created_at,
                    production, accepted, loaded_with, serverless, git_commit, git_branch)
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16)
                   ON CONFLICT (site, id) DO UPDATE
                   SET ready = $8, height = $9, production = $11, accepted = $12, loaded_with = $13";
        let DeployRow { site, id, manifest, context, message, files, functions, .. } = deploy;
        let DeployRow { ready, height, created_at, production, accepted, .. } = deploy;
        let loaded_with = deploy.loaded_with.map(|digest| digest.to_string()).unwrap_or_default();
        let args = args![
            site,
            id,
            manifest,
            context,
            message,
            files,
            functions,
            ready,
            height,
            created_at,
            production,
            json(accepted),
            loaded_with,
            json(&deploy.serverless),
            deploy.commit.as_deref().unwrap_or_default(),
            deploy.branch.as_deref().unwrap_or_default(),
        ];
        self.execute(sql, args).await.map(drop)
    }

    pub(crate) async fn save_canary(&mut self, deploy: &DeployRow, canary: &Canary) -> Result<()> {
        self.note_change(&deploy.site);
        self.note_view_change();
        let sql = "UPDATE deploys SET canary = $3, is_canary = $4 WHERE site = $1 AND id = $2";
        self.execute(sql, args![deploy.site, deploy.id, json(canary), canary.is_running()])
            .await
            .map(drop)
    }

    pub(crate) async fn move_alias(&mut self, alias: &str, to: &DeployRow) -> Result<()> {
        self.note_change(&to.site);
        let sql = "UPDATE deploys SET alias = CASE WHEN id = $2 THEN $3 ELSE '' END
                   WHERE site = $1 AND (id = $2 OR alias = $3)";
        self.execute(sql, args![to.site, to.id, alias]).await.map(drop)
    }

    pub(crate) async fn allow_skew(&mut self, deploy: &DeployRow, until: u64) -> Result<()> {
        self.note_change(&deploy.site);
        let sql = "UPDATE deploys SET skew_until = $3 WHERE site = $1 AND id = $2";
        self.execute(sql, args![deploy.site, deploy.id, until]).await.map(drop)
    }

    /// Takes off the stack whatever was published after `deploy`.
    pub(crate) async fn pop_to(&mut self, deploy: &DeployRow) -> Result<()> {
        self.note_change(&deploy.site);
        let sql = "UPDATE deploys SET height = 0, skew_until = 0 WHERE site = $1 AND height > $2";
        self.execute(sql, args![deploy.site, deploy.height]).await.map(drop)
    }

    pub(crate) async fn remove_deploy(&mut self, deploy: &DeployRow) -> Result<()> {
        self.note_change(&deploy.site);
        let sql = "DELETE FROM deploys WHERE site = $1 AND id = $2";
        self.execute(sql, args![deploy.site, deploy.id]).await?;
        self.add_trash(&deploy.site, &objects::deploy_prefix(&deploy.site, deploy.id)).await
    }

    pub(crate) async fn mark_object_deleting(&mut self, site: &str, digest: Digest) -> Result<()> {
        let sql = "UPDATE blobs SET doomed = 1 WHERE site = $1 AND digest = $2";
        self.execute(sql, args![site, digest]).await.map(drop)
    }
}
