//! Runs a serverless function for its schedule or its owner, with no visitor.

use std::{net::Ipv4Addr, sync::Arc};

use http::{HeaderValue, Method, header};
use http_body_util::BodyExt;
use tindra_net::unix_seconds;
use tindra_protocol::{ErrorCode, api::FunctionRun, call, manifest::Trigger};

use super::{background, serverless, state::Pipeline};
use crate::{
    client::{Client, Host, RequestId},
    deploy::Compiled,
    failure::Failure,
    headers,
    path::Target,
    placement::Outcome,
    request::{Request, RequestContext},
    request_body::RequestBody,
    stage::History,
    state::EdgeState,
};

/// Fails only if the function was not run.
pub(crate) async fn run_function(
    edge: Arc<EdgeState>,
    deploy: Arc<Compiled>,
    name: String,
) -> Result<FunctionRun, Failure> {
    let unknown = || Failure::new(ErrorCode::BadRequest, format!("there is no function {name}"));
    let function = deploy.serverless.get(&name).ok_or_else(unknown)?;
    let (scheme, host) = deploy.about.site_url.split_once("://").unwrap_or(("http", "localhost"));
    let host = host.parse().ok().and_then(|host| Host::parse(&host)).ok_or_else(unknown)?;
    let client = Client { ip: Ipv4Addr::LOCALHOST.into(), https: scheme == "https" };
    let context = RequestContext::new(deploy.clone(), RequestId::new(), client, host);

    let target = Target::parse(&format!("/.netlify/functions/{name}")).ok_or_else(unknown)?;
    let mut request = Request { method: Method::POST, ..Request::get(target) };
    request.headers.insert(header::HOST, context.host.header());
    request.headers.insert(headers::REQUEST_ID, context.id.header());
    if let Trigger::Schedule(schedule) = &function.trigger {
        let next_run = schedule.next_after(unix_seconds() / 60);
        let json = serde_json::json!({ "next_run": next_run }).to_string();
        request.body = RequestBody::Whole(json.into());
        request.headers.insert(call::EVENT, HeaderValue::from_static("schedule"));
        request.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    }

    let mut pipeline = Pipeline::behind(&edge, &context, History::default());
    let answer = match function.trigger {
        Trigger::Background => background::accept(&pipeline, request, function, Vec::new()).await,
        _ => serverless::run(&mut pipeline, request, function, &Vec::new()).await,
    };
    let (status, error) = match answer {
        Ok(response) => {
            let (head, mut body) = response.into_parts();
            while let Some(Ok(_)) = body.frame().await {}
            (head.status, None)
        }
        Err(failure) if was_not_run(failure.code) => return Err(failure),
        Err(failure) => {
            edge.log_failure(&context, &failure);
            (failure.code.status(), Some(failure.code.to_string()))
        }
    };
    Ok(FunctionRun { request_id: context.id.as_str().into(), status: status.as_u16(), error })
}

fn was_not_run(code: ErrorCode) -> bool {
    use ErrorCode::{JobNotStored, NoNode, NoRuntime, NodeUnreachable};
    matches!(code, JobNotStored | NoNode | NoRuntime | NodeUnreachable)
        || Outcome::of(code).allows_retry(false)
}
