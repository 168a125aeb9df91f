//! Who is calling, whether they may, and what they named in the URL.

use std::{fmt::Display, str::FromStr};

use http::{header, request::Parts};
use tindra_protocol::{
    SiteName,
    api::{Scope, Token},
    fleet::{Identity, Role},
};

use crate::{
    Control, Error, Result, clock,
    store::{SiteRow, Tx},
};

const USUAL_PAGE: u64 = 100;
const MAX_PAGE: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Anyone,
    /// An admin's token or any site's. The handler shows each only what is theirs.
    AnyToken,
    /// An admin's token, or one for the path's `{site}`.
    Site,
    Admin,
    /// A certificate with one of these roles.
    Roles(&'static [Role]),
}

pub(crate) struct Call {
    pub(crate) control: Control,
    params: Vec<(String, String)>,
    query: String,
    token: Option<Token>,
    peer: Option<Identity>,
}

impl Call {
    /// The only way to a `Call`, which every handler takes.
    pub(super) async fn admit(
        control: Control,
        access: Access,
        request: &Parts,
        params: Vec<(String, String)>,
        peer: Option<Identity>,
    ) -> Result<Self> {
        let query = request.uri.query().unwrap_or_default().to_owned();
        let mut call = Self { control, params, query, token: None, peer };
        match access {
            Access::Anyone => {}
            Access::Roles(roles) => {
                let role = call.peer()?.role;
                if !roles.contains(&role) {
                    return Err(Error::Forbidden(format!("this call is not for the role {role}")));
                }
            }
            Access::AnyToken | Access::Site | Access::Admin => {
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

    pub(crate) fn peer(&self) -> Result<&Identity> {
        let missing = || Error::Forbidden("this call needs a certificate: join first".into());
        self.peer.as_ref().ok_or_else(missing)
    }

    /// The token that the caller showed.
    pub(crate) fn token(&self) -> Result<&Token> {
        self.token.as_ref().ok_or(Error::Unauthenticated)
    }

    pub(crate) fn may_see(&self, site: &SiteName) -> bool {
        let permitted = |token: &Token| permit(&token.scope, Access::Site, site.as_str()).is_ok();
        self.token.as_ref().is_some_and(permitted)
    }

    /// The caller, for the audit log.
    pub(crate) fn actor(&self) -> String {
        match (&self.token, &self.peer) {
            (Some(token), _) => format!("{} ({})", token.name, token.id),
            (None, Some(peer)) => format!("{} {}", peer.role, peer.name),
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
    pub(crate) async fn commit(&self, mut tx: Tx, action: &str, detail: &str) -> Result<()> {
        self.audit(&mut tx, action, detail).await?;
        let version = self.control.publish(tx).await?;
        self.control.confirm(version).await;
        Ok(())
    }

    fn text(&self, name: &str) -> &str {
        self.params.iter().find(|param| param.0 == name).map_or("", |param| &param.1)
    }
}

fn bearer(request: &Parts) -> Option<&str> {
    let value = request.headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, secret) = value.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| secret.trim())
}

fn permit(scope: &Scope, access: Access, site: &str) -> Result<()> {
    match (scope, access) {
        (Scope::Admin, _) | (Scope::Site(_), Access::AnyToken) => Ok(()),
        (Scope::Site(own), Access::Site) if own.as_str() == site => Ok(()),
        (Scope::Site(own), Access::Site) => {
            Err(Error::Forbidden(format!("this token is for the site {own} alone")))
        }
        (Scope::Site(_), _) => Err(Error::Forbidden("this needs an admin's token".into())),
        (Scope::Join(_), _) => Err(Error::Unauthenticated),
    }
}
