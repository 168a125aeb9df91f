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
    Control, Error, Result, Retention, clock, objects,
    store::{DeployRow, Stack},
};

const ACTOR: &str = "collector";
/// An upload has at least this long to finish, however short the retention.
const UPLOAD_TIME: Duration = Duration::from_secs(6 * 3600);

/// A release's image that no node has is kept until it is this old.
const IMAGES_KEPT: Duration = Duration::from_hours(7 * 24);
/// Between replicas, whose clocks give the versions.
const CLOCK_SKEW_MILLIS: u64 = 600_000;

pub(crate) async fn collect_for_ever(control: Control) {
    let mut since = 0;
    loop {
        // What a dead replica had marked goes first, since uploads may be waiting for that.
        report(delete_marked(&control).await);
        tokio::time::sleep(clock::jittered(control.config.timing.collect)).await;
        let now = clock::now();
        let collected = collect(&control, since, now).await;
        if collected.is_ok() {
            since = now.saturating_sub(CLOCK_SKEW_MILLIS);
        }
        report(collected);
    }
}

fn report(result: Result<()>) {
    if let Err(error) = result {
        tracing::warn!("cannot collect unused deploys: {}", error_chain(&error));
    }
}

/// It looks only at sites that have changed, or whose deploys have come of age, `since` the last time.
pub(crate) async fn collect(control: &Control, since: u64, now: u64) -> Result<()> {
    let mut db = control.store.db().await?;
    db.prune_tokens(now).await?;
    db.prune_pulses().await?;
    db.prune_audit(now.saturating_sub(clock::millis(control.config.retention.audit))).await?;
    let age = clock::millis(control.config.retention.age);
    let sites =
        db.sites_to_collect(since, since.saturating_sub(age)..now.saturating_sub(age)).await?;
    drop(db);
    for site in sites {
        match remove_expired(control, &site, now).await {
            Err(Error::Broken(cause)) => tracing::warn!(site_id = site, "cannot collect: {cause}"),
            removed => removed?,
        }
    }
    let mut trash: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (site, prefix) in control.store.db().await?.trash().await? {
        trash.entry(site).or_default().push(prefix);
    }
    // One site's trouble holds up no other.
    let mut outcome =
        control.data.collect_garbage(now).await.and(remove_old_images(control, now).await);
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
    let in_use =
        deploys.iter().filter(|deploy| deploy.alias.is_some() || deploy.running_canary().is_some());
    let kept: HashSet<_> =
        newest.chain(in_use).map(|deploy| deploy.id).chain(published).chain(previous).collect();
    let is_old = |deploy: &DeployRow| {
        let age = if deploy.ready { retention.age } else { retention.age.max(UPLOAD_TIME) };
        now.saturating_sub(deploy.created_at) > clock::millis(age)
    };
    deploys.iter().filter(|deploy| !kept.contains(&deploy.id) && is_old(deploy)).collect()
}

async fn remove_expired(control: &Control, id: &str, now: u64) -> Result<()> {
    if expired(&control.store.db().await?.deploys(id).await?, &control.config.retention, now)
        .is_empty()
    {
        return Ok(());
    }
    let mut tx = control.store.write().await?;
    let Some(site) = tx.site_by_id(id).await? else { return Ok(()) };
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

/// An agent that comes back with a release whose images have gone uploads them again.
async fn remove_old_images(control: &Control, now: u64) -> Result<()> {
    let stored =
        control.objects.images_older_than(now.saturating_sub(clock::millis(IMAGES_KEPT))).await?;
    let nodes = control.store.db().await?.nodes().await?;
    let used: HashSet<_> = nodes.iter().flat_map(|node| node.announced.release.images()).collect();
    for image in stored.into_iter().filter(|image| !used.contains(image)) {
        control.objects.delete(&objects::image(image)).await?;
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
