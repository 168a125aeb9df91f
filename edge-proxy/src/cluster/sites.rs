//! The cluster's sites, as an edge's requests see them.

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::BoxFuture;
use tindra_protocol::api::Purge;

use super::{
    followed::Followed,
    follower::{Built, Loader},
    purges::Purges,
};
use crate::{
    Deploy,
    state::{Served, Sites},
};

pub(super) struct ClusterSites {
    pub(super) loader: Arc<Loader<Followed>>,
    pub(super) purges: Purges,
}

impl Sites for ClusterSites {
    fn loaded(&self, host: &str) -> Option<Served> {
        self.loader.loaded(host).as_deref().map(served)
    }

    fn load<'a>(&'a self, host: &'a str) -> BoxFuture<'a, Result<Option<Served>>> {
        Box::pin(async { Ok(self.loader.load(host).await?.as_deref().map(served)) })
    }

    fn share(&self, purge: Purge) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.purges.share(purge))
    }
}

fn served(built: &Built<Deploy>) -> Served {
    built.deploy.as_ref().map_or(Served::Closed, |deploy| Served::Deploy(deploy.0.clone()))
}
