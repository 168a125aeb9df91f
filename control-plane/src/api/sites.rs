//! Sites and their domains. A change returns once the edges serve it.

use tindra_protocol::{
    Limits,
    api::{NewSite, Site, SiteSettings},
};

use super::host_name;
use crate::{
    Control, Error, Result,
    http::{Access, Call, Json, Routes},
    store::{Db, SiteRow, Stack, json},
};

const MAX_DOMAINS: usize = 100;

pub(super) fn add_routes(routes: &mut Routes) {
    use Access::{Admin, AnyToken, Site};
    routes.add("GET /v1/sites", AnyToken, "List the sites that the token may use", list);
    routes.add("POST /v1/sites", Admin, "Create a site", create);
    routes.add("GET /v1/sites/{site}", Site, "Show a site", show);
    routes.add("DELETE /v1/sites/{site}", Admin, "Delete a site and all that is its", delete);
    routes.add("PUT /v1/sites/{site}/settings", Admin, "Replace a site's settings", configure);
    routes.add("PUT /v1/sites/{site}/domains/{host}", Admin, "Give a site a domain", add_domain);
    routes.add("DELETE /v1/sites/{site}/domains/{host}", Admin, "Take it away", remove_domain);
    let line = "PUT /v1/sites/{site}/domains/{host}/primary";
    routes.add(line, Admin, "Make one of its domains the one that its URL has", make_primary);
}

async fn describe(control: &Control, db: &mut Db, site: SiteRow) -> Result<Site> {
    let Stack { published, previous } = Stack::of(&db.deploys(&site.id).await?);
    let mut domains = db.domains_of(&site.id).await?;
    domains.sort_by_key(|host| Some(host) != site.primary_domain.as_ref());
    let (url, host) = (control.config.sites.site_url(&site), control.config.sites.host(&site.name));
    let SiteRow { id, name, settings, created_at, .. } = site;
    Ok(Site { id, name, url, host, domains, published, previous, settings, created_at })
}

async fn list(call: Call, (): ()) -> Result<Vec<Site>> {
    let mut db = call.control.store.db().await?;
    let mut sites = Vec::new();
    for site in db.sites().await? {
        if call.may_see(&site.name) {
            sites.push(describe(&call.control, &mut db, site).await?);
        }
    }
    Ok(sites)
}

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
    let site = SiteRow::new(name, &control.key);
    tx.save_site(&site).await?;
    tx.audit(&call.actor(), "site.create", Some(&site.name), &site.id).await?;
    let site = describe(control, &mut tx, site).await?;
    control.publish(tx).await?;
    Ok(Json(site))
}

async fn show(call: Call, (): ()) -> Result<Json<Site>> {
    let mut db = call.control.store.db().await?;
    let site = db.site(&call.site()?).await?;
    describe(&call.control, &mut db, site).await.map(Json)
}

async fn delete(call: Call, (): ()) -> Result<()> {
    let (mut tx, site) = call.begin().await?;
    tx.remove_site(&site).await?;
    call.commit(tx, "site.delete", &site.id).await
}

async fn configure(call: Call, Json(settings): Json<SiteSettings>) -> Result<()> {
    let Limits { cpu_millis, memory_mib, connections } = settings.limits;
    for (name, value, range) in [
        ("cpu_millis", cpu_millis, 10..=32_000),
        ("memory_mib", memory_mib, 64..=65_536),
        ("connections", connections, 0..=65_536),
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

async fn add_domain(call: Call, (): ()) -> Result<()> {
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

async fn make_primary(call: Call, (): ()) -> Result<()> {
    let host = host_name(&call.param::<String>("host")?)?;
    let (mut tx, mut site) = call.begin().await?;
    if !tx.domains_of(&site.id).await?.contains(&host) {
        return Err(Error::NotFound(format!("{} has no domain {host}", site.name)));
    }
    site.primary_domain = Some(host.clone());
    tx.save_site(&site).await?;
    call.commit(tx, "domain.primary", &host).await
}

async fn remove_domain(call: Call, (): ()) -> Result<()> {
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
