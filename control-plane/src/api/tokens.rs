//! Tokens for this API, and for joining the cluster.

use std::time::Duration;

use tindra_protocol::{
    api::{CreatedJoinToken, CreatedToken, NewJoinToken, NewToken, Scope, Token},
    fleet::{JoinToken, Role},
};

use super::check_length;
use crate::{
    ADMIN_TOKEN_FILE, Config, Control, Error, Result, clock,
    config::MAX_DURATION,
    http::{
        Access::{Admin, AnyToken},
        Call, Json, Routes,
    },
    secrets,
    store::{NewSecret, Tx, json},
};

const MAX_NAME_BYTES: usize = 100;
const JOIN_TTL: Duration = Duration::from_secs(3600);

pub(super) fn add_routes(routes: &mut Routes) {
    routes.add("GET /v1/whoami", AnyToken, "Show the caller's own token", whoami);
    routes.add("GET /v1/tokens", Admin, "List the valid tokens, without their secrets", list);
    routes.add("POST /v1/tokens", Admin, "Create a token", create);
    routes.add("DELETE /v1/tokens/{token}", Admin, "Revoke a token, by its ID", revoke);
    routes.add("POST /v1/join-tokens", Admin, "Let edges or agents join for a while", create_join);
}

fn describe_token(token: &Token) -> String {
    format!("{} ({}), scope {}", token.name, token.id, json(&token.scope))
}

async fn whoami(call: Call, (): ()) -> Result<Json<Token>> {
    call.token().cloned().map(Json)
}

async fn list(call: Call, (): ()) -> Result<Vec<Token>> {
    call.control.store.db().await?.valid_tokens(clock::now()).await
}

async fn create(call: Call, Json(new): Json<NewToken>) -> Result<Json<CreatedToken>> {
    check_length("name", &new.name, 1..=MAX_NAME_BYTES)?;
    let expires_at = new.ttl_seconds.map(Duration::from_secs).map(expiry).transpose()?;
    let mut tx = call.control.store.write().await?;
    let site = match &new.scope {
        Scope::Admin => None,
        Scope::Site(name) => Some(tx.site(name).await?.name),
        Scope::Join(_) => return Err(Error::Invalid("use /v1/join-tokens for this scope".into())),
    };
    let NewSecret { token, secret } = tx.add_token(&new.name, new.scope, expires_at).await?;
    tx.audit(&call.actor(), "token.create", site.as_ref(), &describe_token(&token)).await?;
    tx.commit().await?;
    Ok(Json(CreatedToken { token, secret }))
}

async fn revoke(call: Call, (): ()) -> Result<()> {
    let id: String = call.param("token")?;
    let mut tx = call.control.store.write().await?;
    let tokens = tx.valid_tokens(clock::now()).await?;
    let token = tokens.iter().find(|token| token.id == id);
    let token = token.ok_or_else(|| Error::NotFound("no valid token has this ID".into()))?;
    if !tokens.iter().any(|other| other.scope == Scope::Admin && other.id != id) {
        return Err(Error::Conflict("this is the last admin token: create another first".into()));
    }
    tx.remove_token(&id).await?;
    call.audit(&mut tx, "token.revoke", &describe_token(token)).await?;
    tx.commit().await
}

async fn create_join(call: Call, Json(new): Json<NewJoinToken>) -> Result<Json<CreatedJoinToken>> {
    let ttl = new.ttl_seconds.map_or(JOIN_TTL, Duration::from_secs);
    add_join_token(&call.control, &call.actor(), new.role, ttl).await.map(Json)
}

pub(crate) async fn add_join_token(
    control: &Control,
    actor: &str,
    role: Role,
    ttl: Duration,
) -> Result<CreatedJoinToken> {
    if role == Role::Control {
        return Err(Error::Invalid(
            "a replica needs no token: give it the store and its key".into(),
        ));
    }
    let expires_at = expiry(ttl)?;
    let mut tx = control.store.write().await?;
    let new = tx.add_token(&format!("join as {role}"), Scope::Join(role), Some(expires_at)).await?;
    tx.audit(actor, "token.create", None, &describe_token(&new.token)).await?;
    tx.commit().await?;
    let token =
        JoinToken { role, secret: new.secret, ca: control.authority.credentials.ca_digest() };
    Ok(CreatedJoinToken { id: new.token.id, token, expires_at })
}

/// For an operator who has none: its secret is written to the data folder.
pub(crate) async fn add_admin_token(
    config: &Config,
    tx: &mut Tx,
    actor: &str,
    name: &str,
) -> Result<()> {
    let NewSecret { token, secret } = tx.add_token(name, Scope::Admin, None).await?;
    tx.audit(actor, "token.create", None, &describe_token(&token)).await?;
    secrets::write_private(&config.data_dir.join(ADMIN_TOKEN_FILE), &secret, true)
}

fn expiry(ttl: Duration) -> Result<u64> {
    if ttl.is_zero() || ttl > MAX_DURATION {
        return Err(Error::Invalid("a token lasts from one second to 100 years".into()));
    }
    Ok(clock::now() + clock::millis(ttl))
}
