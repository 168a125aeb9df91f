//! Who is calling, whether they may, and what they named in the URL.

use std::{fmt::Display, str::FromStr, sync::Arc};

use axum::{
    extract::{FromRequestParts, RawPathParams},
    response::NoContent,
};
use http::{header, request::Parts};
use tindra_net::Peer;
use tindra_protocol::{
    SiteName,
    api::{Permission, Scope, Token},
    fleet::Role,
};

use crate::{
    Control, Error, Result, clock,
    store::{SiteRow, Tx},
    tokens,
};

const USUAL_PAGE: u64 = 100;
const MAX_PAGE: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Anyone,
    /// An admin's token or any site's. The handler shows each only what is theirs.
    AnyToken,
    /// An admin's token, or one with this on the path's `{site}`.
    Site(Permission),
    /// An admin's token, or one that is the admin of some site.
    AnyAdmin,
    Admin,
    /// A certificate with one of these roles.
    Roles(&'static [Role]),
}

impl Access {
    pub(super) fn describe(self) -> String {
        let fixed = match self {
            Self::Anyone => "Needs no token.",
            Self::AnyToken => "Needs an admin's token or any site's.",
            Self::Site(needed) => {
                return format!("Needs an admin's token, or one with `{needed}` on this site.");
            }
            Self::AnyAdmin => "Needs an admin's token, or one with `admin` on some site.",
            Self::Admin => "Needs an admin's token.",
            Self::Roles(_) => "Needs a certificate.",
        };
        fixed.into()
    }
}

pub(crate) struct Call {
    pub(crate) control: Control,
    params: RawPathParams,
    query: String,
    token: Option<Token>,
    peer: Option<Arc<Peer>>,
}

impl FromRequestParts<Control> for Call {
    type Rejection = Error;

    /// Authenticates and authorises the caller. Every handler takes a `Call`, and this is the only way to one.
    async fn from_request_parts(request: &mut Parts, control: &Control) -> Result<Self> {
        let access = request.extensions.get::<Access>().copied();
        let access = access
            .ok_or_else(|| Error::Broken("this route does not say who may call it".into()))?;
        let params = RawPathParams::from_request_parts(request, control).await;
        let mut call = Self {
            control: control.clone(),
            params: params.map_err(|error| Error::Invalid(error.body_text()))?,
            query: request.uri.query().unwrap_or_default().to_owned(),
            token: None,
            peer: request.extensions.get::<Option<Arc<Peer>>>().cloned().flatten(),
        };
        match access {
            Access::Anyone => {}
            Access::Roles(roles) => {
                let role = call.peer()?.identity.role;
                if !roles.contains(&role) {
                    return Err(Error::Forbidden(format!("this call is not for the role {role}")));
                }
                control.require_admitted(call.peer()?).await?;
            }
            Access::AnyToken | Access::Site(_) | Access::AnyAdmin | Access::Admin => {
                let secret = bearer(request).ok_or(Error::Unauthenticated)?;
                let token =
                    call.control.store.db().await?.valid_token(secret, clock::now()).await?;
                let token = token.ok_or(Error::Unauthenticated)?;
                permit(&token.scope, access, call.text("site"))?;
                call.token = Some(token);
            }
        }
        Ok(call)
    }
}

impl Call {
    /// The path's `{name}`.
    pub(crate) fn param<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        self.text(name).parse().map_err(|error: T::Err| Error::Invalid(error.to_string()))
    }

    pub(crate) fn site(&self) -> Result<SiteName> {
        self.param("site")
    }

    pub(crate) fn query<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let found = url::form_urlencoded::parse(self.query.as_bytes()).find(|pair| pair.0 == name);
        let parsed = found.map(|(_, value)| value.parse()).transpose();
        parsed.map_err(|error: T::Err| Error::Invalid(format!("`{name}` is wrong: {error}")))
    }

    /// How many entries the query asks for.
    pub(crate) fn page_limit(&self) -> Result<u64> {
        let limit = Some(self.query("limit")?.unwrap_or(USUAL_PAGE))
            .filter(|limit| (1..=MAX_PAGE).contains(limit));
        limit.ok_or_else(|| Error::Invalid(format!("`limit` is from 1 to {MAX_PAGE}")))
    }

    pub(crate) fn peer(&self) -> Result<&Peer> {
        match &self.peer {
            Some(peer) if peer.is_trusted() => Ok(peer),
            Some(_) => Err(Error::Forbidden(
                "this node has been removed, or its certificate has ended: empty its data folder, and join with a new token".into(),
            )),
            None => Err(Error::Forbidden("this call needs a certificate: join first".into())),
        }
    }

    /// The token that the caller showed.
    pub(crate) fn token(&self) -> Result<&Token> {
        self.token.as_ref().ok_or(Error::Unauthenticated)
    }

    pub(crate) fn may(&self, site: &SiteName, needed: Permission) -> bool {
        self.token
            .as_ref()
            .is_some_and(|token| token.scope.covers(site.as_str()) && token.scope.has(needed))
    }

    /// On the path's site, beyond what the route needs.
    pub(crate) fn require(&self, needed: Permission) -> Result<()> {
        permit(&self.token()?.scope, Access::Site(needed), self.text("site"))
    }

    /// For a call that has waited: fails if its token has ended meanwhile.
    pub(crate) async fn check_token_again(&self) -> Result<()> {
        let is_valid =
            self.control.store.db().await?.is_token_valid(&self.token()?.id, clock::now()).await?;
        is_valid.then_some(()).ok_or(Error::Unauthenticated)
    }

    /// The caller, for the audit log.
    pub(crate) fn actor(&self) -> String {
        match (&self.token, &self.peer) {
            (Some(token), _) => tokens::actor(token),
            (None, Some(peer)) => format!("{} {}", peer.identity.role, peer.identity.name),
            (None, None) => "nobody".into(),
        }
    }

    /// Records a change by this caller, to the path's site if it has one.
    pub(crate) async fn audit(&self, tx: &mut Tx, action: &str, detail: &str) -> Result<()> {
        tx.audit(&self.actor(), action, self.site().ok().as_ref(), detail).await
    }

    /// Begins a change to the path's site.
    pub(crate) async fn begin(&self) -> Result<(Tx, SiteRow)> {
        let mut tx = self.control.store.write().await?;
        let site = tx.site(&self.site()?).await?;
        Ok((tx, site))
    }

    /// Records and publishes a change, and waits for the edges.
    pub(crate) async fn commit(&self, mut tx: Tx, action: &str, detail: &str) -> Result<NoContent> {
        self.audit(&mut tx, action, detail).await?;
        let version = self.control.publish(tx).await?;
        self.control.confirm(version, self.site().ok().as_ref()).await;
        Ok(NoContent)
    }

    fn text(&self, name: &str) -> &str {
        self.params.iter().find(|param| param.0 == name).map_or("", |param| param.1)
    }
}

fn bearer(request: &Parts) -> Option<&str> {
    let value = request.headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, secret) = value.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| secret.trim())
}

fn permit(scope: &Scope, access: Access, site: &str) -> Result<()> {
    let refusal = match (scope, access) {
        (Scope::Join(_), _) => return Err(Error::Unauthenticated),
        (Scope::Admin, _) | (_, Access::AnyToken) => return Ok(()),
        (_, Access::AnyAdmin) if scope.has(Permission::Admin) => return Ok(()),
        (_, Access::Site(_)) if !scope.covers(site) => match scope.sites() {
            [own] => format!("this token is for the site {own} alone"),
            _ => "this token is not for this site".into(),
        },
        (_, Access::Site(needed)) if scope.has(needed) => return Ok(()),
        (_, Access::Site(needed)) => {
            format!("this needs an admin's token, or one with the scope `{needed}`")
        }
        _ => "this needs an admin's token".into(),
    };
    Err(Error::Forbidden(refusal))
}
