//! A site's variables, which each deploy context has its own of. A change is tried out on the deploys that
//! would get it, and is then either served or refused.

use std::collections::{BTreeMap, BTreeSet};

use axum::response::NoContent;
use tindra_protocol::{
    api::{
        Permission::{Read, Secrets},
        VariableChanges, VariableValues,
    },
    context::{ALL, PRODUCTION, STANDARD},
};

use crate::names::check_context;
use crate::{
    Control, Error, Result,
    http::{Access::Site, Call, Json, Routes, allow},
    store::{DeployRow, SiteRow, SiteVariables, Stack, json},
};
use utoipa_axum::routes;

/// One context's, as JSON.
const MAX_VARIABLE_BYTES: usize = 256 * 1024;
/// Of one site that have variables.
const MAX_CONTEXTS: usize = 32;
/// Each attempt but the last has lost to another change, so this many changes at once all succeed.
const MAX_ATTEMPTS: usize = 64;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(allow(Site(Secrets), routes!(read)))
        .routes(allow(Site(Secrets), routes!(change)))
        .routes(allow(Site(Read), routes!(names)))
}

/// Read the variables of one context
#[utoipa::path(
    get, path = "/v1/sites/{site}/variables",
    params(
        ("context" = Option<String>, Query, description = "`production` by default"),
    ),
    responses((status = 200, description = "Done", body = VariableValues)),
)]
async fn read(call: Call) -> Result<Json<VariableValues>> {
    let context = call.query("context")?.unwrap_or_else(|| PRODUCTION.to_owned());
    let site = call.control.store.db().await?.site(&call.site()?).await?;
    Ok(Json(VariableValues(site.variables(&call.control.keys)?.of(&context))))
}

/// List the names of one context's variables
#[utoipa::path(
    get, path = "/v1/sites/{site}/variable-names",
    params(
        ("context" = Option<String>, Query, description = "`production` by default"),
    ),
    responses((status = 200, description = "Done", body = Vec<String>)),
)]
async fn names(call: Call) -> Result<Json<Vec<String>>> {
    let Json(VariableValues(variables)) = read(call).await?;
    Ok(Json(variables.into_keys().collect()))
}

/// Set and remove variables
#[utoipa::path(
    patch, path = "/v1/sites/{site}/variables",
    params(
        ("context" = Option<String>, Query, description = "One or more, with commas between, or `all`. `production` by default"),
        ("replace" = Option<bool>, Query, description = "Remove every other variable of those contexts"),
    ),
    request_body = VariableChanges,
    responses((status = 204, description = "Done")),
)]
async fn change(
    call: Call,
    Json(VariableChanges(changes)): Json<VariableChanges>,
) -> Result<NoContent> {
    for _ in 0..MAX_ATTEMPTS {
        if try_change(&call, &changes).await? {
            return Ok(NoContent);
        }
    }
    Err(Error::Unavailable("the site kept changing while its new variables were tried out".into()))
}

/// `false` if the site changed while the variables were tried out, so that nothing was stored.
async fn try_change(call: &Call, changes: &BTreeMap<String, Option<String>>) -> Result<bool> {
    let control = &call.control;
    let contexts = call.query("context")?.unwrap_or_else(|| PRODUCTION.to_owned());
    let mut db = control.store.db().await?;
    let site = db.site(&call.site()?).await?;
    let deploys = db.deploys(&site.id).await?;
    drop(db);
    let replaces = call.query("replace")?.unwrap_or(false);
    if !replaces {
        site.variables(&control.keys)?;
    }
    let (before, is_whole) = site.readable_variables(&control.keys);
    let after = apply(&before, &contexts, changes, replaces)?;
    // No edge has a damaged site to try anything on.
    let deploys = if is_whole { &deploys[..] } else { &[] };
    let tried = try_out(control, &site, deploys, &before, &after).await?;

    let (mut tx, mut now) = call.begin().await?;
    if (&now.id, now.published_ticket) != (&site.id, site.published_ticket)
        || now.readable_variables(&control.keys).0 != before
    {
        return Ok(false);
    }
    for live in tried.iter().filter(|deploy| deploy.production) {
        let variables = control.running_variables(&site, &after, PRODUCTION);
        let loaded_with = Some(control.variables_digest(&site, &variables));
        let live = tx.deploy(&site.id, live.id).await?;
        tx.save_deploy(&DeployRow { loaded_with, ..live }).await?;
    }
    now.set_variables(&*control.sealing_key(&mut tx).await?, after);
    tx.save_site(&now).await?;
    let names = changes
        .iter()
        .map(|(name, value)| format!("{}{name}", if value.is_some() { '+' } else { '-' }));
    let names: Vec<_> = replaces.then(|| "-*".into()).into_iter().chain(names).collect();
    let detail = format!("{} in {contexts}", names.join(" "));
    call.audit(&mut tx, "variables.change", &detail).await?;
    let confirmed = control.confirm(control.publish(tx).await?, Some(&site.name)).await;
    tried.iter().try_for_each(|deploy| confirmed.require(&site.name, deploy.id))?;
    Ok(true)
}

/// `contexts` has commas between them.
fn apply(
    before: &SiteVariables,
    contexts: &str,
    changes: &BTreeMap<String, Option<String>>,
    replaces: bool,
) -> Result<SiteVariables> {
    for (name, value) in changes {
        check_variable(name, value.as_deref().unwrap_or_default())?;
        if name == "SITE_ID" && value.is_some() {
            return Err(Error::Invalid("SITE_ID is set by Tindra: choose another name".into()));
        }
    }
    let mut contexts: BTreeSet<_> = contexts.split(',').map(str::trim).collect();
    if contexts.remove(ALL) {
        contexts.extend(STANDARD.into_iter().chain(before.0.keys().map(String::as_str)));
    }
    let mut after = before.clone();
    for context in contexts {
        check_context(context)?;
        let variables = after.0.entry(context.into()).or_default();
        if replaces {
            variables.clear();
        }
        for (name, value) in changes {
            match value {
                Some(value) => variables.insert(name.clone(), value.clone()),
                None => variables.remove(name),
            };
        }
        if json(variables).len() > MAX_VARIABLE_BYTES {
            return Err(Error::TooLarge(format!(
                "a context's variables may come to {MAX_VARIABLE_BYTES} bytes of JSON: remove some"
            )));
        }
    }
    after.0.retain(|context, variables| context == PRODUCTION || !variables.is_empty());
    if after.0.len() > MAX_CONTEXTS {
        return Err(Error::TooLarge(format!(
            "{MAX_CONTEXTS} contexts of a site may have variables: empty one that is not in use"
        )));
    }
    Ok(after)
}

/// Checks the rules of each deploy whose variables change. It loads the published one and the newest preview
/// of each context, and returns those.
async fn try_out<'d>(
    control: &Control,
    site: &SiteRow,
    deploys: &'d [DeployRow],
    before: &SiteVariables,
    after: &SiteVariables,
) -> Result<Vec<&'d DeployRow>> {
    let (stack, mut tried) = (Stack::of(deploys), Vec::<&DeployRow>::new());
    for deploy in deploys.iter().filter(|deploy| deploy.ready && !stack.closes(deploy)) {
        let context = deploy.running_context();
        let [old, new] = [before, after].map(|own| control.running_variables(site, own, context));
        if old == new {
            continue;
        }
        // A preview that is not served as it is holds up no change.
        if !deploy.production && control.check_rules(deploy, &old).await.is_err() {
            continue;
        }
        if deploy.production
            || !tried.iter().any(|newer| !newer.production && newer.context == context)
        {
            control.try_out(site, deploy, new).await.map_err(|error| match error {
                Error::LoadFailed { code, cause } => {
                    let cause =
                        format!("deploy {} does not work with these variables. {cause}", deploy.id);
                    Error::LoadFailed { code, cause }
                }
                other => other,
            })?;
            tried.push(deploy);
        } else {
            control.check_rules(deploy, &new).await?;
        }
    }
    Ok(tried)
}

fn check_variable(name: &str, value: &str) -> Result<()> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
    if !(1..=255).contains(&name.len()) || !name.bytes().all(allowed) {
        return Err(Error::Invalid(format!(
            "{name:?} is not a variable's name: use 1 to 255 letters, digits, `_`, `.` and `-`"
        )));
    }
    if value.contains('\0') {
        return Err(Error::Invalid(format!("the value of {name} has a NUL in it")));
    }
    Ok(())
}
