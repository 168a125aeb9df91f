//! Guesses which services a visitor is about to need, so that their nodes can wake them early.

use std::sync::Arc;

use http::HeaderValue;
use tindra_protocol::manifest::Trigger;

use crate::{
    client::{Client, Host, RequestId},
    deploy::ServerlessFunction,
    path::Target,
    plan::Action,
    request::{Request, RequestContext},
    state::{EdgeState, Served},
};

/// A TLS ClientHello names the site a round trip before the request comes. This loads the site, and wakes
/// its edge functions and one serverless function: the home page's, or else the only one, or else the one used last.
pub(crate) fn on_client_hello(edge: &Arc<EdgeState>, client: Client, server_name: &str) {
    if let Some(host) = HeaderValue::from_str(server_name).ok().as_ref().and_then(Host::parse) {
        let edge = edge.clone();
        tokio::spawn(async move { load_and_wake(&edge, client, host).await });
    }
}

async fn load_and_wake(edge: &EdgeState, client: Client, host: Host) -> Option<()> {
    let Served::Deploy(deploy) = edge.served_at(host.name()).await.ok()? else { return None };
    if let Some(workload) = &deploy.workload {
        edge.functions.nodes.wake(workload);
    }
    let answers_requests = |it: &&ServerlessFunction| matches!(it.trigger, Trigger::Request);
    let functions = deploy.serverless.values().filter(answers_requests);
    let latest = functions.clone().max_by_key(|function| function.workload.last_used())?;
    let is_likely = latest.workload.last_used() > 0 || functions.count() == 1;

    let context = RequestContext::new(deploy.clone(), RequestId::new(), client, host);
    let home = function_for(&context, &Request::get(Target::parse("/")?));
    edge.functions.nodes.wake(&home.or(is_likely.then_some(latest))?.workload);
    Some(())
}

/// If the edge functions that `request` is about to meet may be asleep, wakes the function behind them too.
pub(crate) fn behind_edge_functions(
    edge: &EdgeState,
    context: &Arc<RequestContext>,
    request: &Request,
) {
    let deploy = &context.deploy;
    if !deploy.serverless.is_empty()
        && deploy.workload.as_ref().is_some_and(|workload| workload.may_be_asleep())
        && let Some(function) = function_for(context, request)
    {
        edge.functions.nodes.wake(&function.workload);
    }
}

fn function_for<'a>(
    context: &'a RequestContext,
    request: &Request,
) -> Option<&'a ServerlessFunction> {
    let (_, Action::Function(Ok(called))) = context.deploy.plan.origin(&context.facts(request))
    else {
        return None;
    };
    context.deploy.serverless.get(&called.function.name)
}
