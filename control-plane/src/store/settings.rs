//! Single values by name, and leases.

use serde::{Serialize, de::DeserializeOwned};

use super::{Db, args, json};
use crate::Result;

impl Db {
    pub(crate) async fn setting<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        self.json("SELECT value FROM settings WHERE name = $1", args![name]).await
    }

    pub(crate) async fn set_setting(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        let sql = "INSERT INTO settings (name, value) VALUES ($1, $2)
                   ON CONFLICT (name) DO UPDATE SET value = excluded.value";
        self.execute(sql, args![name, json(value)]).await.map(drop)
    }

    /// Takes or extends a lease, unless another holds it at `now`.
    pub(crate) async fn take_lease(
        &mut self,
        name: &str,
        holder: &str,
        now: u64,
        until: u64,
    ) -> Result<bool> {
        let sql = "INSERT INTO leases (name, holder, expires_at) VALUES ($1, $2, $3)
                   ON CONFLICT (name) DO UPDATE SET holder = $2, expires_at = $3
                   WHERE leases.holder = $2 OR leases.expires_at <= $4";
        Ok(self.execute(sql, args![name, holder, until, now]).await? == 1)
    }

    pub(crate) async fn release_leases(&mut self, holder: &str) -> Result<()> {
        self.execute("DELETE FROM leases WHERE holder = $1", args![holder]).await.map(drop)
    }
}
