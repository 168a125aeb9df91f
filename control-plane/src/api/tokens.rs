//! Tokens for this API, and for joining the cluster.

use std::time::Duration;

use crate::{
    Error, Result, clock,
    http::{
        Access::{Admin, AnyAdmin, AnyToken},
        Call, Json, Routes, allow,
    },
    names::check_length,
    store::NewSecret,
    tokens::{add_join_token, describe_token, expiry},
};
use axum::response::NoContent;
use tindra_protocol::{
    SiteName,
    api::{CreatedJoinToken, CreatedToken, NewJoinToken, NewToken, Scope, Token},
};
use utoipa_axum::routes;

const MAX_NAME_BYTES: usize = 100;
/// That one token names.
const MAX_SITES: usize = 1000;
const JOIN_TTL: Duration = Duration::from_secs(3600);

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(allow(AnyToken, routes!(whoami)))
        .routes(allow(AnyAdmin, routes!(list)))
        .routes(allow(AnyAdmin, routes!(create)))
        .routes(allow(AnyAdmin, routes!(revoke)))
        .routes(allow(Admin, routes!(create_join)))
}

/// Show the caller's own token
#[utoipa::path(get, path = "/v1/whoami", responses((status = 200, description = "Done", body = Token)))]
async fn whoami(call: Call) -> Result<Json<Token>> {
    call.token().cloned().map(Json)
}

/// List the valid tokens that the caller manages, without their secrets
#[utoipa::path(get, path = "/v1/tokens", responses((status = 200, description = "Done", body = Vec<Token>)))]
async fn list(call: Call) -> Result<Json<Vec<Token>>> {
    let (own, mut tokens) =
        (&call.token()?.scope, call.control.store.db().await?.valid_tokens(clock::now()).await?);
    tokens.retain(|token| own.manages(&token.scope));
    Ok(Json(tokens))
}

/// Create a token
#[utoipa::path(
    post, path = "/v1/tokens",
    request_body = NewToken,
    responses((status = 200, description = "Done", body = CreatedToken)),
)]
async fn create(call: Call, Json(new): Json<NewToken>) -> Result<Json<CreatedToken>> {
    check_length("name", &new.name, 1..=MAX_NAME_BYTES)?;
    match &new.scope {
        Scope::Join(_) => return Err(Error::Invalid("use /v1/join-tokens for this scope".into())),
        Scope::Sites { names, scopes }
            if scopes.is_empty() || !(1..=MAX_SITES).contains(&names.len()) =>
        {
            return Err(Error::Invalid(format!(
                "a token needs a scope, and from 1 to {MAX_SITES} sites"
            )));
        }
        _ => {}
    }
    let own = call.token()?;
    if !own.scope.manages(&new.scope) {
        return Err(Error::Forbidden(
            "this token can create tokens for its own sites alone".into(),
        ));
    }
    let asked = new.ttl_seconds.map(Duration::from_secs).map(expiry).transpose()?;
    // A site's admin must not outstay their own token.
    let expires_at =
        asked.into_iter().chain(own.expires_at.filter(|_| own.scope != Scope::Admin)).min();
    let mut tx = call.control.store.write().await?;
    for name in new.scope.sites() {
        tx.site(name).await?;
    }
    let NewSecret { token, secret } = tx.add_token(&new.name, new.scope, expires_at).await?;
    tx.audit(&call.actor(), "token.create", only_site(&token.scope), &describe_token(&token))
        .await?;
    tx.commit().await?;
    Ok(Json(CreatedToken { token, secret }))
}

fn only_site(scope: &Scope) -> Option<&SiteName> {
    scope.sites().first().filter(|_| scope.sites().len() == 1)
}

/// Revoke a token, by its ID
#[utoipa::path(delete, path = "/v1/tokens/{token}", responses((status = 204, description = "Done")))]
async fn revoke(call: Call) -> Result<NoContent> {
    let id: String = call.param("token")?;
    let mut tx = call.control.store.write().await?;
    let tokens = tx.valid_tokens(clock::now()).await?;
    let own = &call.token()?.scope;
    let token = tokens.iter().find(|token| token.id == id && own.manages(&token.scope));
    let token = token.ok_or_else(|| Error::NotFound("no valid token has this ID".into()))?;
    if !tokens.iter().any(|other| other.scope == Scope::Admin && other.id != id) {
        return Err(Error::Conflict("this is the last admin token: create another first".into()));
    }
    tx.remove_token(&id).await?;
    tx.audit(&call.actor(), "token.revoke", only_site(&token.scope), &describe_token(token))
        .await?;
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
