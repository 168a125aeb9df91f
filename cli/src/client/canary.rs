//! `--canary`. The control plane does the work, and this only watches.

use std::{thread, time::Duration};

use anyhow::{Context, Result, bail};
use serde_json::json;
use tindra_protocol::api::{
    Canary, CanaryState, Deploy, DeployState, Publish, Served, check_steps,
};

use super::{ApiFlags, Client, POLL_INTERVAL};
use crate::{
    flag::{Kind, Time, percentage},
    output::{self, Usage},
};

#[derive(clap::Args)]
pub(super) struct CanaryFlags {
    /// Move visitors to it in these percentages, like 5,25,100, and withdraw it if it does worse
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = percentage)]
    pub(super) canary: Option<Vec<u32>>,
    /// The least time for which each of those steps is watched [default: the control plane's, 30s]
    #[arg(long, value_name = "TIME", value_parser = Time::parse, requires = "canary")]
    canary_hold: Option<Duration>,
}

impl CanaryFlags {
    /// The server checks too, but only after the upload.
    pub(super) fn check(&self) -> Result<(), Usage> {
        let checked = self.canary.as_deref().map_or(Ok(()), check_steps);
        checked.map_err(|rule| Usage(format!("--canary: {rule}")))
    }

    pub(super) fn request(&self, accept: Vec<String>) -> Publish {
        let hold_ms = self.canary_hold.map(|hold| hold.as_millis().try_into().unwrap_or(u64::MAX));
        Publish { accept, canary: self.canary.clone(), hold_ms }
    }
}

/// Logs each event of a deploy's canary, until that is published or withdrawn.
pub(super) fn follow(client: &Client, api: &ApiFlags, mut deploy: Deploy) -> Result<()> {
    let (path, mut shown) = (format!("/v1/sites/{}/deploys/{}", deploy.site, deploy.id), 0);
    let spinner = output::spinner("Watching");
    while let Some(canary) = &deploy.canary {
        let Canary { state, share, old, new, events, failure, from, .. } = canary;
        for event in events.iter().skip(shown) {
            spinner.suspend(|| tracing::info!("{}", event.text));
        }
        shown = events.len();
        match state {
            CanaryState::Running => spinner.set_message(format!(
                "At {share}%: {} of {} requests failed, against {} of {} on the old deploy",
                new.failed, new.requests, old.failed, old.requests
            )),
            CanaryState::Published => break,
            CanaryState::Withdrawn => {
                if api.json {
                    output::json(
                        &json!({ "site": deploy.site, "id": deploy.id, "state": "withdrawn", "canary": canary }),
                    )?;
                }
                bail!(
                    "deploy {} was withdrawn: {}. It was compared with {from}",
                    deploy.id,
                    failure.as_deref().unwrap_or_default()
                );
            }
        }
        thread::sleep(POLL_INTERVAL);
        deploy = client
            .get(&path)
            .context("lost sight of the canary, which goes on with the control plane")?;
    }
    Ok(())
}

/// Whether a publish has only begun a canary.
pub(super) fn has_begun(served: &Served) -> bool {
    served.deploy.state != DeployState::Published && served.deploy.canary.is_some()
}
