//! Collects deploys that the retention setting does not keep, and then what only they used.
//!
//! An object is marked before it is deleted and forgotten after, so that an upload of the same
//! content in between is told to wait, and a crash leaves nothing behind for good.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use tindra_net::error_chain;

use crate::{
    Control, Result, Retention, clock, objects,
    store::{DeployRow, SiteRow, Stack},
};

const ACTOR: &str = "collector";
/// An upload has at least this long to finish, however short the retention.
const UPLOAD_TIME: Duration = Duration::from_secs(6 * 3600);

pub(crate) async fn collect_for_ever(control: Control) {
    loop {
        // What a dead replica had marked goes first, since uploads may be waiting for that.
        report(delete_marked(&control).await);
        tokio::time::sleep(clock::jittered(control.config.timing.collect)).await;
        report(collect(&control, clock::now()).await);
    }
}

fn report(result: Result<()>) {
    if let Err(error) = result {
        tracing::warn!("cannot collect unused deploys: {}", error_chain(&error));
    }
}

pub(crate) async fn collect(control: &Control, now: u64) -> Result<()> {
    let mut db = control.store.db().await?;
    db.prune_tokens(now).await?;
    db.prune_pulses().await?;
    db.prune_audit(now.saturating_sub(clock::millis(control.config.retention.audit))).await?;
    let sites = db.sites().await?;
    drop(db);
    for site in sites {
        remove_expired(control, &site, now).await?;
    }
    let mut trash: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (site, prefix) in control.store.db().await?.trash().await? {
        trash.entry(site).or_default().push(prefix);
    }
    // One site's trouble holds up no other.
    let mut outcome = control.data.collect_garbage(now).await;
    for (site, prefixes) in trash {
        outcome = outcome.and(empty_trash(control, &site, &prefixes).await);
    }
    outcome
}

/// Only a site with trash has lost a deploy, so only its manifests need reading.
async fn empty_trash(control: &Control, site: &str, prefixes: &[String]) -> Result<()> {
    for prefix in prefixes {
        match prefix.split_once("/deploys/") {
            Some((_, deploy)) => control.data.forget_deploy(site, deploy).await?,
            None => control.data.forget_site(site).await?,
        }
    }
    mark_unused(control, site).await?;
    delete_marked(control).await?;
    for prefix in prefixes {
        control.objects.delete_under(prefix).await?;
        control.store.db().await?.remove_trash(prefix).await?;
    }
    Ok(())
}

/// `deploys` is newest first.
fn expired<'a>(deploys: &'a [DeployRow], retention: &Retention, now: u64) -> Vec<&'a DeployRow> {
    let Stack { published, previous } = Stack::of(deploys);
    let newest = deploys.iter().filter(|deploy| deploy.ready).take(retention.deploys);
    let aliased = deploys.iter().filter(|deploy| deploy.alias.is_some());
    let kept: HashSet<_> =
        newest.chain(aliased).map(|deploy| deploy.id).chain(published).chain(previous).collect();
    let is_old = |deploy: &DeployRow| {
        let age = if deploy.ready { retention.age } else { retention.age.max(UPLOAD_TIME) };
        now.saturating_sub(deploy.created_at) > clock::millis(age)
    };
    deploys.iter().filter(|deploy| !kept.contains(&deploy.id) && is_old(deploy)).collect()
}

async fn remove_expired(control: &Control, site: &SiteRow, now: u64) -> Result<()> {
    let mut tx = control.store.write().await?;
    let deploys = tx.deploys(&site.id).await?;
    let expired = expired(&deploys, &control.config.retention, now);
    for deploy in &expired {
        tx.remove_deploy(deploy).await?;
        tx.audit(ACTOR, "deploy.collect", Some(&site.name), &deploy.id.to_string()).await?;
    }
    if !expired.is_empty() {
        control.publish(tx).await?;
    }
    Ok(())
}

async fn mark_unused(control: &Control, site: &str) -> Result<()> {
    let mut unused = control.store.db().await?.objects(site).await?;
    // Manifests are read with no lock held, so look again for deploys that came meanwhile.
    let mut read = HashSet::new();
    loop {
        let mut tx = control.store.write().await?;
        let mut unread = tx.deploys(site).await?;
        unread.retain(|deploy| read.insert(deploy.manifest));
        if unread.is_empty() {
            for digest in unused.into_keys() {
                tx.mark_object_deleting(site, digest).await?;
            }
            return tx.commit().await;
        }
        drop(tx);
        for deploy in unread {
            let used = control.outlines.get(&control.objects, &deploy).await?;
            unused.retain(|digest, _| !used.objects.contains_key(digest));
        }
    }
}

async fn delete_marked(control: &Control) -> Result<()> {
    let marked = control.store.db().await?.deleting_objects().await?;
    for (site, digest) in marked {
        control.objects.delete(&objects::content(&site, digest)).await?;
        control.store.db().await?.remove_object(&site, digest).await?;
    }
    Ok(())
}
