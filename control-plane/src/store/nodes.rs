//! Registered nodes, and shifts of traffic between regions.

use tindra_protocol::fleet::{NodeView, RegionShift};

use super::{Db, Flag, Int, JsonText, Tx, args, json};
use crate::Result;

#[derive(Clone, Debug, PartialEq, sqlx::FromRow)]
pub(crate) struct NodeRow {
    /// What the node says of itself.
    #[sqlx(try_from = "JsonText<NodeView>")]
    pub(crate) announced: NodeView,
    /// By an operator or a rollout, until it is undone or the node is forgotten.
    #[sqlx(try_from = "Flag")]
    pub(crate) drained: bool,
    /// Such a node is never forgotten, so that it cannot come back by restarting.
    #[sqlx(try_from = "Flag")]
    pub(crate) decommissioned: bool,
    #[sqlx(try_from = "Int")]
    pub(crate) registered_at: u64,
}

impl Db {
    pub(crate) async fn nodes(&mut self) -> Result<Vec<NodeRow>> {
        let sql = "SELECT announced, drained, decommissioned, registered_at FROM nodes ORDER BY id";
        self.all(sql, args![]).await
    }

    pub(crate) async fn node(&mut self, id: &str) -> Result<Option<NodeRow>> {
        let sql =
            "SELECT announced, drained, decommissioned, registered_at FROM nodes WHERE id = $1";
        self.first(sql, args![id]).await
    }

    pub(crate) async fn shifts(&mut self) -> Result<Vec<RegionShift>> {
        let sql = "SELECT region, target, percent FROM shifts ORDER BY region";
        let shift = |(from, to, Int(percent))| RegionShift {
            from,
            to,
            percent: percent.try_into().unwrap_or(100),
        };
        Ok(self.all(sql, args![]).await?.into_iter().map(shift).collect())
    }
}

impl Tx {
    pub(crate) async fn save_node(&mut self, node: &NodeRow) -> Result<()> {
        let sql = "INSERT INTO nodes (id, announced, drained, decommissioned, registered_at)
                   VALUES ($1, $2, $3, $4, $5) ON CONFLICT (id)
                   DO UPDATE SET announced = $2, drained = $3, decommissioned = $4";
        let NodeRow { announced, drained, decommissioned, registered_at } = node;
        let args = args![announced.id, json(announced), drained, decommissioned, registered_at];
        self.execute(sql, args).await.map(drop)
    }

    /// Returns whether there was such a node, and it could be forgotten.
    pub(crate) async fn forget_node(&mut self, id: &str) -> Result<bool> {
        let sql = "DELETE FROM nodes WHERE id = $1 AND decommissioned = 0";
        Ok(self.execute(sql, args![id]).await? == 1)
    }

    /// Even a decommissioned one. Returns whether there was such a node.
    pub(crate) async fn remove_node(&mut self, id: &str) -> Result<bool> {
        Ok(self.execute("DELETE FROM nodes WHERE id = $1", args![id]).await? == 1)
    }

    pub(crate) async fn save_shift(&mut self, shift: &RegionShift) -> Result<()> {
        let sql = "INSERT INTO shifts (region, target, percent) VALUES ($1, $2, $3)
                   ON CONFLICT (region) DO UPDATE SET target = $2, percent = $3";
        self.execute(sql, args![shift.from, shift.to, u64::from(shift.percent)]).await.map(drop)
    }

    pub(crate) async fn remove_shift(&mut self, region: &str) -> Result<bool> {
        Ok(self.execute("DELETE FROM shifts WHERE region = $1", args![region]).await? == 1)
    }
}
