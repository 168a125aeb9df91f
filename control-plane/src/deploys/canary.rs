//! Moves a site's visitors to a new deploy step by step, and then publishes or withdraws it.
//!
//! All of a canary's state is on its deploy's row, so it resumes on any replica.

use tindra_net::error_chain;
use tindra_protocol::{
    SiteName,
    api::{Canary, CanarySide, CanaryState, DeployId, RolloutEvent},
    fleet::FleetStats,
};
use tokio::time::sleep;

use super::{
    stack,
    verdict::{Verdict, judge},
};
use crate::{
    Control, Error, Result, clock,
    rollout::judge::Traffic,
    store::{DeployRow, Tx},
};

const ACTOR: &str = "canary";
/// At once, in the whole cluster. Each is in every view and every edge's report.
const MAX_RUNNING: u64 = 500;
/// Between two looks at them.
const TICKS: u32 = 2;

fn note(canary: &mut Canary, text: String) {
    canary.events.push(RolloutEvent { at: clock::now(), text });
}

fn set_share(canary: &mut Canary, share: u32) {
    (canary.share, canary.since) = (share, clock::now());
    note(canary, format!("Sending {share}% of visitors to the new deploy"));
}

/// `steps` has been checked.
pub(super) async fn begin(
    tx: &mut Tx,
    deploy: &DeployRow,
    from: DeployId,
    steps: Vec<u32>,
    hold_ms: u64,
) -> Result<()> {
    if tx.count_canaries().await? >= MAX_RUNNING {
        return Err(Error::Conflict(format!(
            "{MAX_RUNNING} canaries are running, which is the limit: try later"
        )));
    }
    let (first, now) = (steps[0], clock::now());
    let mut canary = Canary {
        from,
        state: CanaryState::Running,
        steps,
        share: 0,
        hold_ms,
        started_at: now,
        since: now,
        old: CanarySide::default(),
        new: CanarySide::default(),
        failure: None,
        events: Vec::new(),
    };
    set_share(&mut canary, first);
    tx.save_canary(deploy, &canary).await
}

impl Control {
    /// What the edges have counted on each side.
    fn canary_traffic(&self, site: &str, canary: &Canary) -> Traffic {
        let (mut sum, zero) = (Traffic::default(), FleetStats::default());
        let edges = self.reports.edges.borrow();
        let reported = edges.values().filter_map(|edge| edge.report.canaries.get(site));
        for counts in reported.filter(|counts| counts.started_at == canary.started_at) {
            sum.blue.add_rise(&zero, &counts.old);
            sum.green.add_rise(&zero, &counts.new);
        }
        sum
    }

    /// One that has ended has its last counts already.
    pub(super) fn with_counts(&self, site: &str, mut canary: Canary) -> Canary {
        if canary.is_running() {
            let Traffic { blue, green } = self.canary_traffic(site, &canary);
            [canary.old, canary.new] =
                [blue, green].map(|it| CanarySide { requests: it.requests, failed: it.failed() });
        }
        canary
    }

    /// Ends `deploy`'s canary, if it has one running. With no `failure`, the caller publishes it.
    pub(super) async fn end_canary(
        &self,
        tx: &mut Tx,
        (actor, site): (&str, &SiteName),
        deploy: &DeployRow,
        failure: Option<String>,
    ) -> Result<()> {
        let Some(canary) = deploy.running_canary() else { return Ok(()) };
        let mut canary = Canary { failure, ..self.with_counts(&deploy.site, canary.clone()) };
        let text = match &canary.failure {
            Some(reason) => {
                canary.state = CanaryState::Withdrawn;
                tx.audit(actor, "canary.withdraw", Some(site), &format!("{}: {reason}", deploy.id))
                    .await?;
                format!("Withdrawn at {}%: {reason}", canary.share)
            }
            None => {
                canary.state = CanaryState::Published;
                "Published".into()
            }
        };
        note(&mut canary, text);
        tx.save_canary(deploy, &canary).await
    }
}

pub(crate) async fn drive_for_ever(control: Control) {
    loop {
        sleep(control.config.timing.tick * TICKS).await;
        if control.snapshot().view.canaries.is_empty() || control.reports.sound_since().is_none() {
            continue;
        }
        let running = async { control.store.db().await?.running_canaries().await };
        for deploy in running.await.unwrap_or_default() {
            if let Err(error) = advance(&control, &deploy).await {
                tracing::warn!(
                    site_id = deploy.site,
                    "cannot go on with a canary: {}",
                    error_chain(&error)
                );
            }
        }
    }
}

async fn advance(control: &Control, deploy: &DeployRow) -> Result<()> {
    let Some(canary) = deploy.running_canary() else { return Ok(()) };
    let edges = control.reports.live_edges(control.config.timing.edge_timeout);
    let heard_at = edges.iter().map(|edge| edge.seen_at).min().unwrap_or(0);
    let traffic = control.canary_traffic(&deploy.site, canary);
    let verdict = judge(canary, &traffic, heard_at, &control.config.rollout, clock::now());
    if verdict == Verdict::Wait {
        return Ok(());
    }
    let kept = control.store.db().await?.deploys(&deploy.site).await?;
    let skew_target = control.skew_target(&kept, deploy).await?;

    // An owner may have ended it since it was read.
    let mut tx = control.store.write().await?;
    let (site, kept) = (tx.site_by_id(&deploy.site).await?, tx.deploys(&deploy.site).await?);
    let unchanged = kept.iter().find(|now| now.id == deploy.id && now.canary == deploy.canary);
    let Some((site, mut deploy)) = site.zip(unchanged.cloned()) else { return Ok(()) };
    let by = (ACTOR, &site.name);
    let mut unserved = edges.iter().flat_map(|edge| &edge.report.unserved);
    let unserved = unserved.find(|it| it.site == site.name && it.deploy == deploy.id);
    match (verdict, unserved, canary.steps.iter().find(|&&step| step > canary.share)) {
        (Verdict::Withdraw(reason), ..) => {
            control.end_canary(&mut tx, by, &deploy, Some(reason)).await?
        }
        (_, Some(unserved), _) => {
            let reason = format!("an edge cannot serve it: {}", unserved.cause);
            control.end_canary(&mut tx, by, &deploy, Some(reason)).await?;
        }
        (.., Some(&share)) => {
            let mut canary = canary.clone();
            let FleetStats { requests, .. } = traffic.green;
            note(
                &mut canary,
                format!(
                    "Requests to it so far: {requests}, of which {} failed",
                    traffic.green.failed()
                ),
            );
            set_share(&mut canary, share);
            tx.save_canary(&deploy, &canary).await?;
        }
        (.., None) => {
            control.end_canary(&mut tx, by, &deploy, None).await?;
            stack::push(&mut tx, &kept, &mut deploy, skew_target).await?;
            tx.audit(ACTOR, "deploy.publish", Some(&site.name), &deploy.id.to_string()).await?;
        }
    }
    control.publish(tx).await.map(drop)
}
