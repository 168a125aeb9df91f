//! `tindra rotate`. The control plane does the work, and this only begins it and watches.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use serde_json::json;
use tindra_protocol::api::{NewRotation, RotatedKey, Rotation, RotationStep};

use crate::client::{ApiFlags, Client, POLL_INTERVAL};

/// Machines that take longer over a step are named.
const USUAL_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, clap::ValueEnum)]
enum Key {
    /// All three, in the order that is safe after a leak
    All,
    /// Seals the secrets in the database
    #[value(name = "master-key")]
    Master,
    /// Signs the nodes' certificates
    Ca,
    /// Signs previews' cookies
    #[value(name = "cluster-key")]
    Cluster,
}

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Which key
    key: Key,
    #[command(flatten)]
    api: ApiFlags,
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    let client = flags.api.connect()?;
    let keys = match flags.key {
        // The first seals the other two, and the second guards the way by which edges get the third.
        Key::All => &[RotatedKey::MasterKey, RotatedKey::Ca, RotatedKey::ClusterKey][..],
        Key::Master => &[RotatedKey::MasterKey],
        Key::Ca => &[RotatedKey::Ca],
        Key::Cluster => &[RotatedKey::ClusterKey],
    };
    if let Some(rotation) = client.get::<Option<Rotation>>("/v1/rotation")? {
        tracing::info!("Resuming the rotation of the {}", rotation.key);
        if rotation.key != keys[0] {
            follow(&client, rotation)?;
        }
    }
    for &key in keys {
        follow(&client, client.post_repeatable("/v1/rotation", &NewRotation { key })?)?;
        match key {
            RotatedKey::MasterKey => tracing::info!(
                "Store a copy of the new master.key. The old one is now beside it, and older backups need it"
            ),
            RotatedKey::Ca => tracing::info!(
                "Every join token is revoked. Take a new backup: nodes no longer trust the CA in older ones"
            ),
            RotatedKey::ClusterKey => {}
        }
    }
    let names: Vec<_> = keys.iter().map(|key| format!("the {key}")).collect();
    flags.api.print(&json!({ "rotated": keys }), format_args!("Rotated {}", names.join(", ")))
}

fn follow(client: &Client, first: Rotation) -> Result<()> {
    let (key, mut latest) = (first.key, Some(first));
    let (mut shown, mut named, mut since) = (None, Vec::new(), Instant::now());
    while let Some(Rotation { step, waiting_for, .. }) =
        latest.filter(|rotation| rotation.key == key)
    {
        if shown.replace(step) != Some(step) {
            since = Instant::now();
            match step {
                RotationStep::Distributing => tracing::info!("Handing out a new {key}"),
                RotationStep::Switching => tracing::info!("Switching to the new {key}"),
                RotationStep::Retiring => tracing::info!("Retiring the old {key}"),
            }
        }
        if since.elapsed() > USUAL_WAIT && waiting_for != named {
            waiting_for.iter().for_each(|machine| tracing::info!("Waiting for {machine}"));
            named = waiting_for;
        }
        thread::sleep(POLL_INTERVAL);
        latest = client
            .get("/v1/rotation")
            .context("lost sight of the rotation, which goes on with the control plane")?;
    }
    Ok(())
}
