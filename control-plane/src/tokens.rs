//! Makes the tokens that no caller of the API asks for by name: the first admin's, and those for joining.

use std::time::Duration;

use tindra_protocol::{
    api::{CreatedJoinToken, Scope, Token},
    fleet::{JoinToken, Role},
};

use crate::{
    Config, Control, Error, Result, clock,
    duration::MAX_DURATION,
    secrets,
    store::{NewSecret, Tx, json},
};

/// In the data folder, with the secret of the last token that was made unasked.
pub const ADMIN_TOKEN_FILE: &str = "admin.token";

/// For the audit log.
pub(crate) fn describe_token(token: &Token) -> String {
    format!("{}, scope {}", actor(token), json(&token.scope))
}

/// Its holder, as the audit log names them.
pub(crate) fn actor(token: &Token) -> String {
    format!("{} ({})", token.name, token.id)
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

pub(crate) fn expiry(ttl: Duration) -> Result<u64> {
    if ttl.is_zero() || ttl > MAX_DURATION {
        return Err(Error::Invalid("a token lasts from one second to 100 years".into()));
    }
    Ok(clock::now() + clock::millis(ttl))
}
