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
        tx.mark_publishing(site, deploy, since).await?;
        Ok(Self { control: control.clone(), site: site.into(), deploy, since, has_ended: false })
    }

    /// A publish clears its mark as it takes effect. It can still fail after that, if an edge cannot serve it.
    pub(super) async fn end(mut self, error: Option<&Error>) {
        if let Some(error) = error {
            let failure = one_line(&error.to_string());
            for mark in [self.since, 0] {
                self.fail(mark, failure.clone()).await;
            }
        }
        self.has_ended = true;
    }

    fn fail(&self, mark: u64, failure: String) -> impl Future<Output = ()> + use<> {
        let (control, site, deploy) = (self.control.clone(), self.site.clone(), self.deploy);
        async move {
            let noted = async {
                control.store.db().await?.fail_publish(&site, deploy, mark, &failure).await
            };
            if let Err(error) = noted.await {
                tracing::debug!("{}", error_chain(&error));
            }
        }
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if !self.has_ended {
            self.control.spawn(self.fail(self.since, INTERRUPTED.into()));
        }
    }
}
