//! Asks an edge what it would do with a request, so that the answer is that of the code and state that serve.

use std::time::Duration;

use crate::{
    Error, Result,
    http::{Access, Call, Json, Routes, allow},
    store::{Stack, json},
};
use tindra_protocol::api::{EdgeInquiry, Explanation, Inquiry, Permission};
use tokio::time::timeout;
use utoipa_axum::routes;

const MAX_INQUIRY_BYTES: usize = 32 << 10;
/// For one edge, before the next is asked.
const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_EDGES_ASKED: usize = 3;

pub(super) fn routes() -> Routes {
    Routes::new().routes(allow(Access::Site(Permission::Read), routes!(explain)))
}

/// Ask an edge how it would route a request, and to which nodes
#[utoipa::path(
    post, path = "/v1/sites/{site}/explain",
    request_body = Inquiry,
    responses((status = 200, description = "Done", body = Explanation)),
)]
async fn explain(
    call: Call,
    Json(mut inquiry): Json<Inquiry, MAX_INQUIRY_BYTES>,
) -> Result<Json<Explanation>> {
    let (control, site) = (&call.control, call.site()?);
    let mut db = control.store.db().await?;
    let row = db.site(&site).await?;
    let id = &row.id;
    let published = Stack::of(&db.deploys(id).await?).published;
    let deploy = inquiry.deploy.or(published).ok_or_else(|| {
        Error::Conflict(format!("{site} has no published deploy: publish one, or name a preview"))
    })?;
    if !db.deploy(id, deploy).await?.ready {
        return Err(Error::Conflict(format!("deploy {deploy} is not finished: name another")));
    }
    let version = db.version().await?;
    drop(db);

    if inquiry.url.starts_with('/') {
        let sites = &control.config.sites;
        let is_preview = Some(deploy) != published;
        let preview = || sites.url(&sites.preview_host(&site, deploy));
        inquiry.url.insert_str(0, &if is_preview { preview() } else { sites.site_url(&row) });
    }
    let mut edges = control.live_edges();
    edges.retain(|edge| inquiry.edge.as_ref().is_none_or(|wanted| edge.id == *wanted));
    edges.sort_by_key(|edge| !edge.serves(version, Some(&site)));
    let mut failure = match &inquiry.edge {
        Some(name) => Error::NotFound(format!("no edge named {name:?} is connected")),
        None => Error::Unavailable("no edge is connected, so there is none to ask".into()),
    };

    let mut asked = EdgeInquiry { version, site, deploy, edge: String::new(), inquiry };
    for edge in edges.iter().take(MAX_EDGES_ASKED) {
        asked.edge.clone_from(&edge.id);
        let failed = |cause: String| Error::Unavailable(format!("edge {}: {cause}", edge.id));
        let answer = control.query_edge(edge, EdgeInquiry::PATH, json(&asked));
        failure = match timeout(TIMEOUT, answer).await {
            Ok(Ok(answer)) => match serde_json::from_slice(&answer) {
                Ok(explanation) => return Ok(Json(explanation)),
                Err(error) => failed(error.to_string()),
            },
            Ok(Err(error @ Error::Unavailable(_))) => error,
            Ok(Err(error)) => return Err(error),
            Err(_) => failed("no answer in time".into()),
        };
    }
    Err(failure)
}
