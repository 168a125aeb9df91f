//! Tokens. A secret is 256 random bits, so a plain hash of it is enough to keep.

use tindra_protocol::{
    Digest, SiteName,
    api::{Scope, Token},
};

use super::{Db, Int, JsonText, args, json};
use crate::{Result, clock, secrets::random};

pub(crate) struct NewSecret {
    pub(crate) token: Token,
    pub(crate) secret: String,
}

impl Db {
    pub(crate) async fn add_token(
        &mut self,
        name: &str,
        scope: Scope,
        expires_at: Option<u64>,
    ) -> Result<NewSecret> {
        let prefix = if matches!(scope, Scope::Join(_)) { "" } else { "tindra_" };
        let secret = format!("{prefix}{}", hex::encode(random::<32>()));
        let id = hex::encode(random::<6>());
        let token = Token { id, name: name.into(), scope, created_at: clock::now(), expires_at };
        let sql = "INSERT INTO tokens (id, hash, name, scope, created_at, expires_at)
                   VALUES ($1, $2, $3, $4, $5, $6)";
        let (hash, scope, expiry) =
            (Digest::of(&secret), json(&token.scope), expires_at.unwrap_or(0));
        self.execute(sql, args![token.id, hash, name, scope, token.created_at, expiry]).await?;
        Ok(NewSecret { token, secret })
    }

    pub(crate) async fn valid_token(&mut self, secret: &str, now: u64) -> Result<Option<Token>> {
        let sql = "SELECT id, name, scope, created_at, expires_at FROM tokens
                   WHERE hash = $1 AND (expires_at = 0 OR expires_at > $2)";
        Ok(self.first(sql, args![Digest::of(secret), now]).await?.map(token))
    }

    pub(crate) async fn is_token_valid(&mut self, id: &str, now: u64) -> Result<bool> {
        let sql =
            "SELECT COUNT(*) FROM tokens WHERE id = $1 AND (expires_at = 0 OR expires_at > $2)";
        Ok(self.number(sql, args![id, now]).await? > 0)
    }

    pub(crate) async fn valid_tokens(&mut self, now: u64) -> Result<Vec<Token>> {
        let sql = "SELECT id, name, scope, created_at, expires_at FROM tokens
                   WHERE expires_at = 0 OR expires_at > $1 ORDER BY created_at, id";
        Ok(self.all(sql, args![now]).await?.into_iter().map(token).collect())
    }

    pub(crate) async fn remove_token(&mut self, id: &str) -> Result<()> {
        self.execute("DELETE FROM tokens WHERE id = $1", args![id]).await.map(drop)
    }

    /// Takes `site` out of every token, and removes those that have no other.
    pub(crate) async fn remove_site_from_tokens(&mut self, site: &SiteName) -> Result<()> {
        let sql = "SELECT id, scope FROM tokens WHERE scope LIKE $1";
        for (id, JsonText(scope)) in
            self.all::<(String, JsonText<Scope>)>(sql, args![format!("%\"{site}\"%")]).await?
        {
            let names: Vec<_> =
                scope.sites().iter().filter(|name| *name != site).cloned().collect();
            match scope {
                Scope::Sites { scopes, .. } if !names.is_empty() => {
                    let scope = json(&Scope::Sites { names, scopes });
                    self.execute("UPDATE tokens SET scope = $2 WHERE id = $1", args![id, scope])
                        .await?;
                }
                _ if scope.sites().contains(site) => self.remove_token(&id).await?,
                _ => {}
            }
        }
        Ok(())
    }

    pub(crate) async fn prune_tokens(&mut self, now: u64) -> Result<()> {
        let sql = "DELETE FROM tokens WHERE expires_at BETWEEN 1 AND $1";
        self.execute(sql, args![now]).await.map(drop)
    }
}

fn token(
    (id, name, JsonText(scope), Int(created_at), Int(expiry)): (
        String,
        String,
        JsonText<Scope>,
        Int,
        Int,
    ),
) -> Token {
    Token { id, name, scope, created_at, expires_at: Some(expiry).filter(|&at| at != 0) }
}
