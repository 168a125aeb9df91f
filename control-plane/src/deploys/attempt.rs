//! Keeps the progress and the outcome of a publish on its deploy's row, for whoever did not wait for the answer.

use tindra_net::error_chain;
use tindra_protocol::api::DeployId;

use crate::{Control, Error, Result, clock, store::Tx, text::one_line};

pub(super) const INTERRUPTED: &str = "it was interrupted";

/// Dropping it marks the publish as interrupted, unless that has ended.
pub(super) struct Attempt {
    control: Control,
    site: String,
    deploy: DeployId,
    since: u64,
    has_ended: bool,
}

impl Attempt {
    pub(super) async fn begin(
        control: &Control,
        tx: &mut Tx,
        site: &str,
        deploy: DeployId,
    ) -> Result<Self> {
        let since = clock::now();
        tx.note_publish(site, deploy, since, "").await?;
        Ok(Self { control: control.clone(), site: site.into(), deploy, since, has_ended: false })
    }

    /// A publish that succeeds clears its mark as it takes effect.
    pub(super) async fn end(mut self, error: Option<&Error>) -> Result<()> {
        if let Some(error) = error {
            let mut db = self.control.store.db().await?;
            db.note_publish(&self.site, self.deploy, 0, &one_line(&error.to_string())).await?;
        }
        self.has_ended = true;
        Ok(())
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if self.has_ended {
            return;
        }
        let (control, site, deploy, since) =
            (self.control.clone(), self.site.clone(), self.deploy, self.since);
        self.control.spawn(async move {
            let noted = async {
                control.store.db().await?.fail_publish(&site, deploy, since, INTERRUPTED).await
            };
            if let Err(error) = noted.await {
                tracing::debug!("{}", error_chain(&error));
            }
        });
    }
}
