//! The image service, at `/.netlify/images`.
//!
//! A result is cached under its source's content, and every request must first get that source as a visitor would.
//! So a guard holds on a hit too, and a changed source needs no purge.

mod options;
mod refusal;
mod source;
mod transform;

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use tindra_net::{body, unix_seconds};
use tindra_protocol::{Digest, ErrorCode, Hasher};
use tokio::{sync::SemaphorePermit, time::timeout};

use self::{options::Options, refusal::Refusal, source::Location};
use super::state::Pipeline;
use crate::{
    Response,
    failure::Failure,
    headers,
    origin::{
        conditional::{self, Part},
        objects,
    },
    path::Target,
    plan::Facts,
    request::Request,
};

/// How long another server's picture is taken to stay the same, unless the site is deployed or purged.
const REMOTE_SECONDS: u64 = 24 * 3600;
/// How long a request waits for one of its deploy's turns.
const TURN_TIMEOUT: Duration = Duration::from_secs(60);
const CACHE_STATUS: header::HeaderName = header::HeaderName::from_static("cache-status");

/// `asked` has the options in its query. After a rewrite, it is not the request's own target.
pub(super) async fn answer(
    pipeline: &mut Pipeline<'_>,
    request: &Request,
    asked: &Target,
) -> Result<Response, Failure> {
    match serve(pipeline, request, asked).await {
        Ok(response) | Err(Refusal::Answer(response)) => Ok(response),
        Err(Refusal::Failed(failure)) => Err(failure),
    }
}

async fn serve(
    pipeline: &mut Pipeline<'_>,
    request: &Request,
    asked: &Target,
) -> Result<Response, Refusal> {
    // It would hold one turn while it waited for another.
    if pipeline.history.is_image_source {
        return Err(Refusal::new(
            StatusCode::BAD_REQUEST,
            "the source is itself a transformed image",
        ));
    }
    let options = Options::parse(asked.query(), &request.headers)
        .map_err(|why| Refusal::new(StatusCode::BAD_REQUEST, why))?;
    let (context, mut headers) = (pipeline.context, HeaderMap::with_capacity(8));
    let (deploy, job) = (&context.deploy, Job { pipeline, options: &options });
    let made = match Location::of(context, &options.url)? {
        Location::Site(target) => {
            let facts = Facts { target: &target, ..context.facts(request) };
            if let Some(file) = deploy.plan.open_file(&facts) {
                for rule in deploy.plan.header_rules.matching(target.path()) {
                    headers.extend(rule.values.iter().cloned().map(|(name, it)| (Some(name), it)));
                }
                let load =
                    async { Ok((job.turn().await?, source::read_file(job.pipeline, file).await?)) };
                job.make(file.digest.as_bytes(), load).await?
            } else {
                let (turn, content);
                turn = job.turn().await?;
                (headers, content) =
                    Box::pin(source::from_site(job.pipeline, request, target)).await?;
                job.make(Digest::of(&content).as_bytes(), async { Ok((turn, content)) }).await?
            }
        }
        Location::Remote(url) => {
            let (period, purges) = (unix_seconds() / REMOTE_SECONDS, deploy.purges.latest());
            let identity = format!("{url} {} {period} {purges}", deploy.serial);
            let load =
                async { Ok((job.turn().await?, source::from_remote(job.pipeline, url).await?)) };
            job.make(identity.as_bytes(), load).await?
        }
    };
    pipeline.observed.cache_hit = Some(made.is_hit);
    Ok(respond(request, &options, made, headers))
}

struct Job<'a> {
    pipeline: &'a Pipeline<'a>,
    options: &'a Options<'a>,
}

struct Made {
    key: Digest,
    picture: crate::pictures::Picture,
    is_hit: bool,
}

impl<'a> Job<'a> {
    /// Sources are held in memory, so a deploy works on a few at a time.
    async fn turn(&self) -> Result<SemaphorePermit<'a>, Failure> {
        let turn = timeout(TURN_TIMEOUT, self.pipeline.context.deploy.turns.images.acquire()).await;
        turn.ok().and_then(Result::ok).ok_or_else(|| ErrorCode::Overloaded.into())
    }

    /// Of all the requests that miss together, one runs `load`.
    async fn make(
        &self,
        source: &[u8],
        load: impl Future<Output = Result<(SemaphorePermit<'a>, Bytes), Refusal>>,
    ) -> Result<Made, Refusal> {
        let Self { pipeline, options } = *self;
        let mut key = Hasher::default();
        key.update(format!("{}\n{options}\n", pipeline.context.deploy.about.site_id));
        key.update(source);
        let (key, cache) = (key.finish(), &pipeline.edge.pictures);
        if let Some(picture) = cache.get(&key) {
            return Ok(Made { key, picture, is_hit: true });
        }
        let mut is_hit = true;
        let make = async {
            is_hit = false;
            let (_turn, source) = load.await?;
            transform::transform(pipeline, source, options).await
        };
        let picture = Box::pin(cache.get_or_insert_async(&key, make)).await?;
        Ok(Made { key, picture, is_hit })
    }
}

/// `headers` are the source's. Those that do not describe its bytes carry over.
fn respond(
    request: &Request,
    options: &Options<'_>,
    made: Made,
    mut headers: HeaderMap,
) -> Response {
    let Made { key, picture, is_hit } = made;
    for name in [header::CONTENT_LENGTH, header::CONTENT_ENCODING, header::CONTENT_DISPOSITION] {
        headers.remove(name);
    }
    headers.insert(header::CONTENT_TYPE, picture.content_type);
    headers.insert(
        header::ETAG,
        headers::ascii(format!("\"{}\"", hex::encode(&key.as_bytes()[..16]))),
    );
    headers.entry(header::CACHE_CONTROL).or_insert(headers::REVALIDATE);
    if options.is_negotiated {
        headers.append(header::VARY, HeaderValue::from_static("accept"));
    }
    let cache_status =
        if is_hit { r#""Netlify Edge"; hit"# } else { r#""Netlify Edge"; fwd=miss"# };
    headers.insert(CACHE_STATUS, HeaderValue::from_static(cache_status));
    let (mut status, length) = (StatusCode::OK, picture.content.len() as u64);
    let content = match conditional::select(request, &mut status, &mut headers, length) {
        Part::Whole => picture.content,
        Part::Range(range) => objects::slice(&picture.content, range),
        Part::Nothing => Bytes::new(),
    };
    headers::response(status, headers, body::full(content))
}
