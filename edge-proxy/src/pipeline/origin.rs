//! Answers from the origin: redirect rules, serverless functions, static files and other servers.

use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use tindra_net::body;
use tindra_protocol::manifest::Trigger;

use super::{background, forms, images, proxy, serverless, state::Pipeline};
use crate::{
    Response, coding,
    failure::Failure,
    headers,
    origin::conditional::{self, Part},
    passwords,
    plan::{Action, files::StaticFile, serverless::Called},
    rate_limit::Limited,
    request::Request,
};

pub(crate) async fn answer(
    pipeline: &mut Pipeline<'_>,
    mut request: Request,
) -> Result<Response, Failure> {
    let (context, started) = (pipeline.context, pipeline.clock());
    // A function may have changed the path.
    if let Some(challenge) =
        passwords::check_rules(pipeline.edge, &context.deploy, context, &mut request)?
    {
        return Ok(challenge);
    }
    let plan = &context.deploy.plan;
    let (mut rule, mut action) = plan.origin(&context.facts(&request));
    let of_function = match &action {
        Action::Function(Ok(called)) => called.function.rate_limit.as_ref(),
        _ => None,
    };
    for limit in rule.and_then(|rule| rule.rate_limit.as_ref()).into_iter().chain(of_function) {
        if let Some(Limited(page)) = pipeline.edge.limiter.admit(context, limit)? {
            request.turn_to_page(page);
            (rule, action) = plan.origin(&context.facts(&request));
            break;
        }
    }
    if plan.may_be_submission(&context.facts(&request), rule, &action) {
        let has_other_taker = matches!(action, Action::Function(_) | Action::Upstream(_));
        if let Some(response) =
            Box::pin(forms::take(pipeline, &mut request, has_other_taker)).await?
        {
            return Ok(response);
        }
    }
    let response = match action {
        Action::Image(asked) => Box::pin(images::answer(pipeline, &request, &asked)).await,
        Action::File(file, status) => serve_file(pipeline, &request, file, status).await,
        Action::Proxy(url) => Box::pin(proxy::to_target(pipeline, request, &url, rule)).await,
        Action::Upstream(url) => Box::pin(proxy::to_upstream(pipeline, request, &url)).await,
        Action::Function(called) => Box::pin(call(pipeline, request, called?)).await,
        Action::Redirect(location, status) => {
            let lines = [
                (header::LOCATION, headers::ascii(location)),
                (header::CACHE_CONTROL, headers::REVALIDATE),
            ];
            Ok(headers::response(status, HeaderMap::from_iter(lines), body::empty()))
        }
        Action::MethodNotAllowed => {
            let mut refusal = headers::text_response(
                StatusCode::METHOD_NOT_ALLOWED,
                body::full("Method not allowed\n"),
            );
            refusal.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
            Ok(refusal)
        }
        Action::NotFound => {
            Ok(headers::text_response(StatusCode::NOT_FOUND, body::full("Not found\n")))
        }
    };
    pipeline.note("origin", started);
    response
}

async fn call(
    pipeline: &mut Pipeline<'_>,
    mut request: Request,
    Called { function, params, target, .. }: Called<'_>,
) -> Result<Response, Failure> {
    let function = &pipeline.context.deploy.serverless[&function.name];
    if let Some(target) = target {
        request.target = target;
    }
    match function.trigger {
        Trigger::Background => background::accept(pipeline, request, function, params).await,
        _ => serverless::answer(pipeline, request, function, params).await,
    }
}

async fn serve_file(
    pipeline: &Pipeline<'_>,
    request: &Request,
    file: &StaticFile,
    mut status: StatusCode,
) -> Result<Response, Failure> {
    let (context, head) = (pipeline.context, file.head());
    let mut headers = HeaderMap::with_capacity(6);
    headers.insert(header::CONTENT_TYPE, head.content_type.clone());
    headers.insert(header::CACHE_CONTROL, headers::REVALIDATE);
    if status == StatusCode::OK {
        headers.insert(header::ETAG, head.etag.clone());
        headers.insert(header::ACCEPT_RANGES, HeaderValue::from_static("bytes"));
    }
    let mut ruled = false;
    for rule in context.deploy.plan.header_rules.matching(request.target.path()) {
        for (name, value) in &rule.values {
            headers.insert(name, value.clone());
            ruled = true;
        }
    }
    let negotiable = if ruled {
        coding::negotiable(&mut headers, Some(file.size))
    } else {
        if let Some(vary) = &head.vary {
            headers.insert(header::VARY, vary.clone());
        }
        head.vary.is_some()
    };
    let coding = pipeline.coding.filter(|_| negotiable);
    let objects = &pipeline.edge.objects;
    let body = match conditional::select(request, &mut status, &mut headers, file.size) {
        Part::Nothing => body::empty(),
        _ if request.method == Method::HEAD => {
            headers.insert(header::CONTENT_LENGTH, file.size.into());
            body::empty()
        }
        Part::Range(range) => objects.read(file, range).await?,
        Part::Whole => match coding.filter(|_| objects.fits(file.size)) {
            Some(coding) => {
                coding.label(&mut headers);
                body::full(objects.compressed(&file.digest, coding, objects.load(file)).await?)
            }
            None => objects.read(file, 0..file.size).await?,
        },
    };
    Ok(headers::response(status, headers, body))
}
