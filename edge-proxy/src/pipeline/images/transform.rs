//! Has an instance transform a picture. The edge never decodes one.

use bytes::Bytes;
use http::{HeaderValue, Method, StatusCode, header};
use tindra_net::body;
use tindra_protocol::{ErrorCode, call::Step, manifest::OnError};

use super::{
    super::{
        invoke::{self, Answer},
        state::Pipeline,
    },
    options::Options,
    refusal::Refusal,
};
use crate::{
    failure::Failure,
    headers,
    path::Target,
    pictures::{MAX_PICTURE_BYTES, Picture},
    request::Request,
    request_body::RequestBody,
    stage::{History, Stage},
};

/// The transformer's name in its image.
const FUNCTION: &str = "images";
/// The instance has read a stranger's file, so it is believed no further than this.
const TYPES: [&str; 6] =
    ["image/webp", "image/avif", "image/jpeg", "image/png", "image/gif", "text/plain"];
const MAX_REASON_BYTES: usize = 4096;

pub(super) async fn transform(
    pipeline: &Pipeline<'_>,
    source: Bytes,
    options: &Options<'_>,
) -> Result<Picture, Refusal> {
    let mut sent = send(pipeline, source.clone(), options).await;
    if let Some(equip) = pipeline.edge.equip.get()
        && matches!(&sent, Err(failure) if failure.code == ErrorCode::NoRuntime)
    {
        equip().await;
        sent = send(pipeline, source, options).await;
    }
    let broken =
        |cause: &str| Failure::new(ErrorCode::BadOutcome, format!("the transformer {cause}"));
    let Answer::Response(response) = sent? else { return Err(broken("gave no response").into()) };
    let (head, content) = response.into_parts();
    if head.status.is_client_error() {
        let why = body::collect(content, MAX_REASON_BYTES).await.unwrap_or_default();
        return Err(Refusal::new(head.status, String::from_utf8_lossy(&why)));
    }
    let given = headers::text(&head.headers, header::CONTENT_TYPE);
    let known = TYPES.into_iter().find(|kind| given == Some(kind) && head.status == StatusCode::OK);
    let content_type = HeaderValue::from_static(known.ok_or_else(|| broken("gave no picture"))?);
    match body::collect(content, MAX_PICTURE_BYTES).await {
        // The pieces may hold on to much larger buffers.
        Ok(content) => Ok(Picture { content_type, content: Bytes::copy_from_slice(&content) }),
        Err(error) if error.is::<http_body_util::LengthLimitError>() => Err(Refusal::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the result is over the limit of {MAX_PICTURE_BYTES} bytes"),
        )),
        Err(_) => Err(broken("broke off").into()),
    }
}

async fn send(
    pipeline: &Pipeline<'_>,
    source: Bytes,
    options: &Options<'_>,
) -> Result<Answer, Failure> {
    let (edge, context) = (pipeline.edge, pipeline.context);
    let target = Target::parse(&format!("/?{options}")).ok_or(ErrorCode::BadRequest)?;
    let body = RequestBody::new(body::full(source), &edge.config.sizes);
    let request = Request { method: Method::POST, body, ..Request::get(target) };
    let history =
        History { depth: pipeline.history.depth, is_confined: true, ..History::default() };
    let mut pipeline = Pipeline::behind(edge, context, history);
    let step = [Step { name: FUNCTION, params: Default::default(), on_error: &OnError::Fail }];
    invoke::send(&mut pipeline, request, &context.deploy.transformer, &step, Stage::Origin).await
}
