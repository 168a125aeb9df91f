//! Background functions: a call is stored and answered 202, and then run until it succeeds or has had its tries.

use std::{io, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body_util::BodyExt;
use tindra_net::{body, unix_millis};
use tindra_protocol::{ErrorCode, Fault, call};
use tokio::{task::spawn_blocking, time::sleep};

use super::{
    serverless::{self, Params},
    state::Pipeline,
};
use crate::{
    Response,
    client::{Client, Host, RequestId},
    deploy::ServerlessFunction,
    failure::Failure,
    functions::jobs::{Claim, Job, Ticket},
    headers,
    path::Target,
    request::{Request, RequestContext},
    request_body::RequestBody,
    stage::History,
    state::{EdgeState, Served},
};

/// As on Netlify, a failure is tried again twice.
const MAX_RETRIES: u32 = 2;
/// After a failure that is not the function's, which costs it no try.
const PLATFORM_PAUSE: Duration = Duration::from_secs(5);
/// How long the platform keeps trying to run a job.
const MAX_AGE: Duration = Duration::from_hours(24);
/// How often the folder is searched for jobs that another process has left.
const SEARCH_EVERY: Duration = Duration::from_secs(5);

pub(super) async fn accept(
    pipeline: &Pipeline<'_>,
    request: Request,
    function: &ServerlessFunction,
    params: Params,
) -> Result<Response, Failure> {
    request.body.limit(pipeline.context.deploy.function_limits.background_request_bytes)?;
    let content = request.body.open()?.collect().await;
    let content = content.map_err(|_| request.body.error().unwrap_or(ErrorCode::BadRequest))?;
    enqueue(pipeline, &request, &content.to_bytes(), function, params).await?;
    Ok(headers::response(StatusCode::ACCEPTED, HeaderMap::new(), body::empty()))
}

/// Returns once the call is on disk. `content` is its body.
pub(super) async fn enqueue(
    pipeline: &Pipeline<'_>,
    request: &Request,
    content: &[u8],
    function: &ServerlessFunction,
    params: Params,
) -> Result<(), Failure> {
    let (edge, context) = (pipeline.edge, pipeline.context);
    let latin1 = |value: &HeaderValue| value.as_bytes().iter().copied().map(char::from).collect();
    let job = Job {
        site_id: context.deploy.about.site_id.clone(),
        function: function.name.to_string(),
        params,
        ip: context.client.ip,
        https: context.client.https,
        host: context.host.as_str().into(),
        method: request.method.to_string(),
        target: request.target.as_str().into(),
        headers: request.headers.iter().map(|(name, it)| (name.to_string(), latin1(it))).collect(),
        body: BASE64_STANDARD.encode(content),
        accepted_at: unix_millis(),
        due_at: 0,
        failures: 0,
    };
    let jobs = edge.functions.jobs.clone();
    let ticket = blocking(move || jobs.add(&job)).await;
    let ticket = ticket.map_err(|error| Failure::caused_by(ErrorCode::JobNotStored, &error))?;
    attend(edge, ticket.ok_or(ErrorCode::TooManyJobs)?);
    Ok(())
}

/// Takes up the jobs of earlier processes. It never returns.
pub(crate) async fn resume_jobs(edge: Arc<EdgeState>) {
    loop {
        let jobs = edge.functions.jobs.clone();
        for ticket in spawn_blocking(move || jobs.unattended()).await.unwrap_or_default() {
            attend(&edge, ticket);
        }
        sleep(SEARCH_EVERY).await;
    }
}

fn attend(edge: &Arc<EdgeState>, ticket: Ticket) {
    let shared = edge.clone();
    edge.lifecycle.spawn(async move {
        loop {
            match attempt(&shared, &ticket).await {
                Ok(Some(pause)) => sleep(pause).await,
                Ok(None) => return,
                Err(error) => {
                    tracing::warn!("cannot use the job {}: {error}", ticket.path().display());
                    sleep(shared.config.timeouts.job_retry).await;
                }
            }
        }
    });
}

/// Runs the job if it is due. Gives how long to wait before looking at it again, if it is not over.
async fn attempt(edge: &Arc<EdgeState>, ticket: &Ticket) -> io::Result<Option<Duration>> {
    let (_place, path) = (ticket.place().await, ticket.path().to_owned());
    let Some(mut claim) = blocking(move || Claim::take(path)).await? else { return Ok(None) };
    let job = &mut claim.job;
    if let Some(early @ 1..) = job.due_at.checked_sub(unix_millis()) {
        return Ok(Some(Duration::from_millis(early)));
    }
    let age = Duration::from_millis(unix_millis().saturating_sub(job.accepted_at));
    match run(edge, job).await {
        Err(Fault::Platform) if age < MAX_AGE => return Ok(Some(PLATFORM_PAUSE)),
        Err(Fault::Site) if job.failures < MAX_RETRIES => {
            job.failures += 1;
            let pause = edge.config.timeouts.job_retry * job.failures;
            job.due_at = unix_millis() + u64::try_from(pause.as_millis()).unwrap_or(u64::MAX / 2);
            return blocking(move || claim.put_back()).await.map(|()| Some(pause));
        }
        Err(_) => tracing::warn!("giving up on a call to {} at {}", job.function, job.host),
        Ok(()) => {}
    }
    blocking(move || claim.remove()).await.map(|()| None)
}

/// With the deploy that is now served where the call was made. `Fault::Visitor` means that none ever will be.
async fn run(edge: &Arc<EdgeState>, job: &Job) -> Result<(), Fault> {
    let (host, mut request) = restore(job).ok_or(Fault::Visitor)?;
    let deploy = match edge.served_at(host.name()).await {
        Ok(Served::Deploy(deploy)) if deploy.about.site_id == job.site_id => deploy,
        Ok(Served::Deploy(_) | Served::Closed) => return Err(Fault::Visitor),
        _ => return Err(Fault::Platform),
    };
    let client = Client { ip: job.ip, https: job.https };
    let context = RequestContext::new(deploy, RequestId::new(), client, host);
    request.headers.insert(headers::REQUEST_ID, context.id.header());
    request.headers.insert(call::EVENT, HeaderValue::from_static("background"));
    let mut pipeline = Pipeline::behind(edge, &context, History::default());
    let ran = async {
        let gone = || {
            Failure::new(ErrorCode::LoadFailed, format!("there is no function {}", job.function))
        };
        let function = context.deploy.serverless.get(&job.function).ok_or_else(gone)?;
        serverless::run(&mut pipeline, request, function, &job.params).await
    };
    match ran.await {
        Ok(response) => {
            let mut body = response.into_body();
            while let Some(Ok(_)) = body.frame().await {}
            Ok(())
        }
        Err(failure) => {
            edge.log_failure(&context, &failure);
            // It may have run, and may be what brought the node down.
            Err(if failure.code == ErrorCode::NodeInterrupted {
                Fault::Site
            } else {
                failure.code.fault()
            })
        }
    }
}

fn restore(job: &Job) -> Option<(Host, Request)> {
    let mut request = Request::get(Target::parse(&job.target)?);
    let host = Host::parse(&job.host.parse().ok()?)?;
    request.method = job.method.parse().ok()?;
    request.headers = headers::from_instance(&job.headers).ok()?;
    request.headers.insert(http::header::HOST, host.header());
    if !job.body.is_empty() {
        request.body = RequestBody::Whole(BASE64_STANDARD.decode(&job.body).ok()?.into());
    }
    Some((host, request))
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    spawn_blocking(work).await?
}
