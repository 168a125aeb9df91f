//! The one check of what may go live: for a deploy, a publish, a rollback and a change of variables.
//!
//! A finding can be accepted by name. A deploy that cannot be served is refused whatever its owner accepts.

use tindra_protocol::{
    Variables,
    context::PRODUCTION,
    finding::{Finding, NO_FILES},
    fleet::{Load, Trial},
};

use super::outline::Outline;
use crate::{
    Control, Error, Result,
    store::{DeployRow, SiteRow},
};

impl Control {
    /// Fails unless `deploy` has had each of its findings accepted, and returns those. A production deploy is
    /// judged as the one to replace `live`.
    pub(super) fn check_findings(
        &self,
        deploy: &DeployRow,
        outline: &Outline,
        live: Option<&DeployRow>,
    ) -> Result<Vec<Finding>> {
        let mut findings = outline.findings.clone();
        if self.live_edges().iter().any(|edge| edge.lacks_geo) {
            findings.extend(outline.finding_without_geo.clone());
        }
        if deploy.production {
            let losses = live.into_iter().flat_map(|live| losses(deploy, live));
            let more = losses.chain(context_finding(deploy, outline));
            let more = more.filter(|new| outline.findings.iter().all(|old| old.name != new.name));
            findings.extend(more);
        }
        let (accepted, open): (_, Vec<_>) =
            findings.into_iter().partition(|finding| finding.is_accepted(&deploy.accepted));
        if open.is_empty() { Ok(accepted) } else { Err(Error::Findings(open)) }
    }

    /// Fails if one of `deploy`'s rules needs a variable that is not among `variables`.
    pub(crate) async fn check_rules(
        &self,
        deploy: &DeployRow,
        variables: &Variables,
    ) -> Result<()> {
        check_signing(deploy, &*self.outlines.get(&self.objects, deploy).await?, variables)
    }

    /// [`Self::check_rules`], and then has an edge in each region compile `deploy` with `variables` and load its
    /// functions. One with no functions also passes when no edge can be asked.
    pub(crate) async fn try_out(
        &self,
        site: &SiteRow,
        deploy: &DeployRow,
        variables: Variables,
    ) -> Result<()> {
        self.check_rules(deploy, &variables).await?;
        let version = self.store.db().await?.version().await?;
        let trial = Some(Trial { published: deploy.production, variables });
        let site = site.name.clone();
        let load = Load { version, site, deploy: deploy.id, fleet: None, node: None, trial };
        match self.load(&load).await {
            Err(Error::Unavailable(_)) if deploy.functions == 0 && deploy.serverless.is_empty() => {
                Ok(())
            }
            loaded => loaded,
        }
    }
}

pub(super) fn check_signing(
    deploy: &DeployRow,
    outline: &Outline,
    variables: &Variables,
) -> Result<()> {
    let mut needed = outline.signing_variables.iter();
    let Some((name, place)) = needed.find(|(name, _)| !variables.contains_key(*name)) else {
        return Ok(());
    };
    let (id, context) = (deploy.id, deploy.running_context());
    Err(Error::Conflict(format!(
        "{place}: `signed` names the variable {name}, so deploy {id} cannot be served unless that is \
         set in the context {context}"
    )))
}

/// What the site has now, and would have none of.
fn losses(deploy: &DeployRow, live: &DeployRow) -> Vec<Finding> {
    let mut findings = Vec::new();
    if live.files > 0 && deploy.files == 0 {
        let message = "the publish folder has no files, and this would remove all of the live site's\n    \
                       Build the site first, or correct `publish` in netlify.toml";
        findings.push(Finding::new(NO_FILES, message));
    }
    if live.functions > 0 && deploy.functions == 0 {
        let message = "the live site has edge functions and this deploy has none, so whatever they guard \
                       would be public\n    \
                       Check that netlify/edge-functions is there, and that the site was built";
        findings.push(Finding::new("no-functions", message));
    }
    if !live.serverless.is_empty() && deploy.serverless.is_empty() {
        let message = "the live site has serverless functions and this deploy has none, so their pages \
                       would be 404\n    \
                       Check that netlify/functions is there, and that the site was built for Netlify";
        findings.push(Finding::new("no-serverless-functions", message));
    }
    findings
}

fn context_finding(deploy: &DeployRow, outline: &Outline) -> Option<Finding> {
    let context = &deploy.context;
    let how = match &outline.unlike_production {
        _ if context == PRODUCTION => return None,
        Some(settings) if settings.is_empty() => return None,
        Some(settings) => format!("whose settings are not production's ({})", settings.join(", ")),
        None => "before Tindra recorded whether that context's settings are production's".into(),
    };
    let message = format!(
        "deploy {} was built in the context {context}, {how}\n    \
         Build it for production with `tindra deploy --prod`",
        deploy.id
    );
    Some(Finding::new(format!("other-context:{context}"), message))
}
