//! Puts a deploy on top of its site's stack of publications.

use std::time::Duration;

use tindra_protocol::api::DeployId;

use crate::{
    Control, Result, clock,
    store::{DeployRow, Stack, Tx},
};

/// How long skew protection reaches a superseded deploy. It is short, because that deploy has its old guards.
const SKEW_TIME: Duration = Duration::from_hours(1);

impl Control {
    /// The published deploy among `kept`, if skew protection is to reach it once `next` has replaced it.
    pub(super) async fn skew_target(
        &self,
        kept: &[DeployRow],
        next: &DeployRow,
    ) -> Result<Option<DeployId>> {
        let is_protected = async |deploy| {
            self.outlines.get(&self.objects, deploy).await.map(|it| it.has_skew_protection)
        };
        let Some(live) = Stack::live(kept) else { return Ok(None) };
        Ok((is_protected(next).await? && is_protected(live).await?).then_some(live.id))
    }
}

/// `kept` is as the transaction has it.
pub(super) async fn push(
    tx: &mut Tx,
    kept: &[DeployRow],
    deploy: &mut DeployRow,
    skew_target: Option<DeployId>,
) -> Result<()> {
    deploy.height = kept.iter().map(|kept| kept.height).max().unwrap_or(0) + 1;
    if let Some(live) = Stack::live(kept).filter(|live| Some(live.id) == skew_target) {
        tx.allow_skew(live, clock::now() + clock::millis(SKEW_TIME)).await?;
    }
    tx.save_deploy(deploy).await
}
