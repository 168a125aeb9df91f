//! Tokens for this API, and for joining the cluster.

use std::time::Duration;

use crate::{
    Error, Result, clock,
    http::{
        Access::{Admin, AnyToken},
        Call, Json, Routes, allow,
    },
    names::check_length,
    store::NewSecret,
    tokens::{add_join_token, describe_token, expiry},
};
use axum::response::NoContent;
use tindra_protocol::api::{CreatedJoinToken, CreatedToken, NewJoinToken, NewToken, Scope, Token};
use utoipa_axum::routes;

const MAX_NAME_BYTES: usize = 100;
const JOIN_TTL: Duration = Duration::from_secs(3600);

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(allow(AnyToken, routes!(whoami)))
        .routes(allow(Admin, routes!(list)))
        .routes(allow(Admin, routes!(create)))
        .routes(allow(Admin, routes!(revoke)))
        .routes(allow(Admin, routes!(create_join)))
}

/// Show the caller's own token
#[utoipa::path(get, path = "/v1/whoami", responses((status = 200, description = "Done", body = Token)))]
async fn whoami(call: Call) -> Result<Json<Token>> {
    call.token().cloned().map(Json)
}

/// List the valid tokens, without their secrets
#[utoipa::path(get, path = "/v1/tokens", responses((status = 200, description = "Done", body = Vec<Token>)))]
async fn list(call: Call) -> Result<Json<Vec<Token>>> {
    call.control.store.db().await?.valid_tokens(clock::now()).await.map(Json)
}

/// Create a token
#[utoipa::path(
    post, path = "/v1/tokens",
    request_body = NewToken,
    responses((status = 200, description = "Done", body = CreatedToken)),
)]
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

/// Revoke a token, by its ID
#[utoipa::path(delete, path = "/v1/tokens/{token}", responses((status = 204, description = "Done")))]
async fn revoke(call: Call) -> Result<NoContent> {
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
    tx.commit().await.map(|()| NoContent)
}

/// Let edges or agents join for a while
#[utoipa::path(
    post, path = "/v1/join-tokens",
    request_body = NewJoinToken,
    responses((status = 200, description = "Done", body = CreatedJoinToken)),
)]
async fn create_join(call: Call, Json(new): Json<NewJoinToken>) -> Result<Json<CreatedJoinToken>> {
    let ttl = new.ttl_seconds.map_or(JOIN_TTL, Duration::from_secs);
    add_join_token(&call.control, &call.actor(), new.role, ttl).await.map(Json)
}
