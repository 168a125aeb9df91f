//! Whether a deploy fits: in its site's quota, and on the disk.

use tindra_daemon::disk;

use super::outline::Outline;
use crate::{Control, Error, Result};

impl Control {
    /// Fails unless what the site lacks of `outline` can be stored. An image's size is known only once it has
    /// come, so it counts from the next deploy on.
    pub(super) async fn require_room_for(&self, site: &str, outline: &Outline) -> Result<()> {
        let stored = self.store.db().await?.objects(site).await?;
        let new = outline.objects.iter().filter(|(digest, _)| !stored.contains_key(digest));
        let (count, needed) =
            new.fold((0, 0), |(count, sum), (_, size)| (count + 1, sum + size.unwrap_or(0)));
        let (used, quota) = (stored.values().sum::<u64>(), self.config.limits.stored_bytes);
        if count > 0 && used + needed > quota {
            return Err(Error::Conflict(format!(
                "the site's deploys hold {used} bytes, this one adds {needed}, and the quota is {quota}: \
                 delete older deploys, or raise `limits.stored_bytes`"
            )));
        }
        self.require_free_space(needed)
    }

    pub(crate) fn require_free_space(&self, bytes: u64) -> Result<()> {
        match self.config.s3 {
            Some(_) => Ok(()),
            None => disk::require_room(&self.config.data_dir, bytes).map_err(Error::DiskFull),
        }
    }
}
