//! Sites and their domains. A change returns once the edges serve it.

use axum::response::NoContent;
use tindra_protocol::{
    Limits,
    api::{NewSite, Permission, Site, SiteSettings},
};

use crate::names::host_name;
use crate::{
    Control, Error, Result,
    http::{Access, Call, Json, Routes, allow},
    store::{Db, SiteRow, Stack, json},
};
use utoipa_axum::routes;

const MAX_DOMAINS: usize = 100;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(allow(Access::AnyToken, routes!(list)))
        .routes(allow(Access::Admin, routes!(create)))
        .routes(allow(Access::Site(Permission::Read), routes!(show)))
        .routes(allow(Access::Admin, routes!(delete)))
        .routes(allow(Access::Admin, routes!(configure)))
        .routes(allow(Access::Site(Permission::Admin), routes!(add_domain)))
        .routes(allow(Access::Site(Permission::Admin), routes!(remove_domain)))
        .routes(allow(Access::Site(Permission::Admin), routes!(make_primary)))
}

async fn describe(control: &Control, db: &mut Db, site: SiteRow) -> Result<Site> {
    let deploys = db.deploys(&site.id).await?;
    let Stack { published, previous } = Stack::of(&deploys);
    let mut domains = db.domains_of(&site.id).await?;
    domains.sort_by_key(|host| Some(host) != site.primary_domain.as_ref());
    let (url, host) = (control.config.sites.site_url(&site), control.config.sites.host(&site.name));
    let has_preview_password = site.has_preview_password();
    let SiteRow { id, name, settings, created_at, .. } = site;
    Ok(Site {
        id,
        name,
        url,
        host,
        domains,
        published,
        previous,
        canary: Stack::canary(&deploys).map(|deploy| deploy.id),
        settings,
        has_preview_password,
        created_at,
    })
}

/// List the sites that the token may use
#[utoipa::path(get, path = "/v1/sites", responses((status = 200, description = "Done", body = Vec<Site>)))]
async fn list(call: Call) -> Result<Json<Vec<Site>>> {
    let mut db = call.control.store.db().await?;
    let mut sites = Vec::new();
    for (_, site) in db.site_page("", u64::MAX).await? {
        let Some(site) = site.ok().filter(|site| call.may(&site.name, Permission::Read)) else {
            continue;
        };
        match describe(&call.control, &mut db, site).await {
            Err(Error::Broken(cause)) => tracing::warn!("a site is not listed: {cause}"),
            described => sites.push(described?),
        }
    }
    Ok(Json(sites))
}

/// Create a site
#[utoipa::path(
    post, path = "/v1/sites",
    request_body = NewSite,
    responses((status = 200, description = "Done", body = Site)),
)]
async fn create(call: Call, Json(NewSite { name }): Json<NewSite>) -> Result<Json<Site>> {
    let most = NewSite::MAX_NAME_BYTES;
    if name.as_str().len() > most || name.as_str().contains("--") {
        return Err(Error::Invalid(format!(
            "a site's name has {most} characters at most, and no two hyphens together"
        )));
    }
    let control = &call.control;
    let mut tx = control.store.write().await?;
    if tx.find_site(&name).await?.is_some() {
        return Err(Error::Conflict(format!(
            "there is already a site named {name}: deploy to it, or choose another name"
        )));
    }
    let host = control.config.sites.host(&name);
    if let Some(owner) = tx.owner_of(&host).await? {
        return Err(Error::Conflict(format!(
            "{host} is a domain of the site {owner}: choose another name"
        )));
    }
    let site = SiteRow::new(name, &*control.sealing_key(&mut tx).await?);
    tx.save_site(&site).await?;
    tx.audit(&call.actor(), "site.create", Some(&site.name), &site.id).await?;
    let site = describe(control, &mut tx, site).await?;
    control.publish(tx).await?;
    Ok(Json(site))
}

/// Show a site
#[utoipa::path(get, path = "/v1/sites/{site}", responses((status = 200, description = "Done", body = Site)))]
async fn show(call: Call) -> Result<Json<Site>> {
    let mut db = call.control.store.db().await?;
    let site = db.site(&call.site()?).await?;
    describe(&call.control, &mut db, site).await.map(Json)
}

/// Delete a site and all that is its
#[utoipa::path(delete, path = "/v1/sites/{site}", responses((status = 204, description = "Done")))]
async fn delete(call: Call) -> Result<NoContent> {
    let (mut tx, site) = call.begin().await?;
    tx.remove_site(&site).await?;
    call.commit(tx, "site.delete", &site.id).await
}

/// Replace a site's settings
#[utoipa::path(
    put, path = "/v1/sites/{site}/settings",
    request_body = SiteSettings,
    responses((status = 204, description = "Done")),
)]
async fn configure(call: Call, Json(settings): Json<SiteSettings>) -> Result<NoContent> {
    let Limits { cpu_millis, memory_mib, connections } = settings.limits;
    let functions = settings.functions;
    for (name, value, range) in [
        ("cpu_millis", cpu_millis.into(), 10..=32_000),
        ("memory_mib", memory_mib.into(), 64..=65_536),
        ("connections", connections.into(), 0..=65_536),
        ("functions.memory_mib", functions.memory_mib.into(), 64..=65_536),
        ("functions.timeout_seconds", functions.timeout_seconds.into(), 1..=900),
        ("functions.scheduled_seconds", functions.scheduled_seconds.into(), 1..=240),
        ("functions.background_seconds", functions.background_seconds.into(), 1..=86_400),
        ("functions.request_bytes", functions.request_bytes, 0..=10 << 30),
        ("functions.response_bytes", functions.response_bytes, 0..=10 << 30),
        ("functions.background_request_bytes", functions.background_request_bytes, 0..=4 << 20),
        ("storage_bytes", settings.storage_bytes, 0..=1 << 50),
    ] {
        if !range.contains(&value) {
            let (least, most) = range.into_inner();
            return Err(Error::Invalid(format!("`{name}` is from {least} to {most}")));
        }
    }
    let (mut tx, mut site) = call.begin().await?;
    site.settings = settings;
    tx.save_site(&site).await?;
    call.commit(tx, "site.configure", &json(&site.settings)).await
}

/// Give a site a domain
#[utoipa::path(
    put, path = "/v1/sites/{site}/domains/{host}",
    responses((status = 204, description = "Done")),
)]
async fn add_domain(call: Call) -> Result<NoContent> {
    let host = host_name(&call.param::<String>("host")?)?;
    let own = &call.control.config.sites.domain;
    if host.split_once('.').is_some_and(|(_, parent)| parent == own) {
        return Err(Error::Invalid(format!(
            "names directly under {own} belong to sites by name: create such a site, or use another domain"
        )));
    }
    let (mut tx, mut site) = call.begin().await?;
    match tx.owner_of(&host).await? {
        Some(owner) if owner == site.name => {}
        Some(owner) => {
            return Err(Error::Conflict(format!(
                "{host} belongs to the site {owner}: remove it there first"
            )));
        }
        None if tx.domains_of(&site.id).await?.len() >= MAX_DOMAINS => {
            return Err(Error::Conflict(format!(
                "a site may have {MAX_DOMAINS} domains: remove one first"
            )));
        }
        None => tx.add_domain(&host, &site.id).await?,
    }
    site.primary_domain.get_or_insert_with(|| host.clone());
    tx.save_site(&site).await?;
    call.commit(tx, "domain.add", &host).await
}

/// Make one of its domains the one that its URL has
#[utoipa::path(
    put, path = "/v1/sites/{site}/domains/{host}/primary",
    responses((status = 204, description = "Done")),
)]
async fn make_primary(call: Call) -> Result<NoContent> {
    let host = host_name(&call.param::<String>("host")?)?;
    let (mut tx, mut site) = call.begin().await?;
    if !tx.domains_of(&site.id).await?.contains(&host) {
        return Err(Error::NotFound(format!("{} has no domain {host}", site.name)));
    }
    site.primary_domain = Some(host.clone());
    tx.save_site(&site).await?;
    call.commit(tx, "domain.primary", &host).await
}

/// Take a domain away
#[utoipa::path(
    delete, path = "/v1/sites/{site}/domains/{host}",
    responses((status = 204, description = "Done")),
)]
async fn remove_domain(call: Call) -> Result<NoContent> {
    let host = host_name(&call.param::<String>("host")?)?;
    let (mut tx, mut site) = call.begin().await?;
    if !tx.remove_domain(&host, &site.id).await? {
        return Err(Error::NotFound(format!("{} has no domain {host}", site.name)));
    }
    if site.primary_domain.as_ref() == Some(&host) {
        site.primary_domain = tx.domains_of(&site.id).await?.into_iter().min_by_key(String::len);
        tx.save_site(&site).await?;
    }
    call.commit(tx, "domain.remove", &host).await
}
