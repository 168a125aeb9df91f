//! Takes a form's submission: it is stored, then handed to the site's function, then answered.

use std::convert::Infallible;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use serde_json::{Map, Value, json};
use tindra_net::{body, unix_millis};
use tindra_protocol::{
    ErrorCode,
    api::{FormField, FormFile, Submission},
    manifest::{Form, SUBMISSION_FUNCTION},
    site_data::{MAX_SUBMISSION_BYTES, NewSubmission},
};

use super::{background, state::Pipeline};
use crate::{
    Response, client::RequestId, failure::Failure, headers, path::Target, request::Request,
    request_body::RequestBody, site_data,
};

const FORM_NAME: &str = "form-name";
const MAX_FIELDS: usize = 10_000;
/// Of the names of unregistered fields, in a warning.
const MAX_NAMES_SHOWN: usize = 200;
const THANKS: &str = "<!doctype html><html lang=\"en\"><meta charset=\"utf-8\">\
    <meta name=\"viewport\" content=\"width=device-width\"><title>Thank you</title>\
    <h1>Thank you</h1><p>Your form has been received.</p><p><a href=\"/\">Back to the site</a></p></html>\n";

#[derive(Default)]
struct Sent {
    fields: Vec<FormField>,
    files: Vec<(FormFile, Bytes)>,
}

/// `None` if the request is no submission. It can then still be passed on. With `has_other_taker`, so can one
/// that is too large to be a submission.
pub(super) async fn take(
    pipeline: &Pipeline<'_>,
    request: &mut Request,
    has_other_taker: bool,
) -> Result<Option<Response>, Failure> {
    let (edge, context) = (pipeline.edge, pipeline.context);
    let kind = headers::text(&request.headers, header::CONTENT_TYPE).unwrap_or_default();
    let boundary = multer::parse_boundary(kind).ok();
    let is_encoded = kind.to_ascii_lowercase().starts_with("application/x-www-form-urlencoded");
    let length = request.body.length();
    if (boundary.is_none() && !is_encoded)
        || (has_other_taker && length > Some(MAX_SUBMISSION_BYTES as u64))
    {
        return Ok(None);
    }
    request.body.limit(MAX_SUBMISSION_BYTES as u64)?;
    let is_small = length.is_some_and(|it| it <= edge.config.sizes.inline_body_bytes as u64);
    let _turn = if is_small { None } else { Some(context.deploy.turns.uploads.acquire().await) };
    let content = body::collect(request.body.open()?, MAX_SUBMISSION_BYTES).await;
    let content = content.map_err(|_| request.body.error().unwrap_or(ErrorCode::BadRequest))?;
    request.body = RequestBody::Whole(content.clone());

    let sent = match boundary {
        Some(boundary) => read_multipart(content, boundary).await,
        None => read_encoded(&content),
    };
    let Some(mut sent) = sent else {
        return if has_other_taker { Ok(None) } else { Err(ErrorCode::BadRequest.into()) };
    };
    let named = sent.fields.iter().find(|field| field.name == FORM_NAME);
    let Some((name, form)) =
        named.and_then(|it| context.deploy.plan.forms.get_key_value(&it.value))
    else {
        return Ok(None);
    };
    let is_spam =
        sent.fields.iter().any(|it| form.honeypots.contains(&it.name) && !it.value.is_empty());
    if !is_spam {
        let unknown = sent.keep_registered(form);
        if !unknown.is_empty() {
            let unknown = format!("{unknown:?}");
            let shown = &unknown[..unknown.floor_char_boundary(MAX_NAMES_SHOWN)];
            edge.warn_owner(
                context,
                format!("fields that the HTML of the form {name:?} lacks were left out: {shown}"),
            );
        }
        store(pipeline, request, name, sent).await?;
    }
    Ok(Some(success(form, &request.target)))
}

fn read_encoded(content: &[u8]) -> Option<Sent> {
    let pairs = url::form_urlencoded::parse(content).take(MAX_FIELDS + 1);
    let fields = pairs.map(|(name, value)| FormField { name: name.into(), value: value.into() });
    let sent = Sent { fields: fields.collect(), files: Vec::new() };
    (sent.fields.len() <= MAX_FIELDS).then_some(sent)
}

async fn read_multipart(content: Bytes, boundary: String) -> Option<Sent> {
    let whole = futures_util::stream::iter([Ok::<_, Infallible>(content)]);
    let (mut parts, mut sent) = (multer::Multipart::new(whole, boundary), Sent::default());
    for _ in 0..=MAX_FIELDS {
        let Some(part) = parts.next_field().await.ok()? else { return Some(sent) };
        let field = part.name().unwrap_or_default().to_owned();
        let Some(name) = part.file_name().map(str::to_owned) else {
            sent.fields.push(FormField { name: field, value: part.text().await.ok()? });
            continue;
        };
        let content_type = part.content_type().map(ToString::to_string).unwrap_or_default();
        let content = part.bytes().await.ok()?;
        // A browser sends a file input even if no file is chosen.
        if !name.is_empty() || !content.is_empty() {
            let size = content.len() as u64;
            sent.files.push((FormFile { field, name, content_type, size }, content));
        }
    }
    None
}

impl Sent {
    /// Returns the names that the form does not have.
    fn keep_registered(&mut self, form: &Form) -> Vec<String> {
        self.fields.retain(|it| it.name != FORM_NAME && !form.honeypots.contains(&it.name));
        let fields = self.fields.extract_if(.., |it| !form.fields.contains(&it.name));
        let files = self.files.extract_if(.., |(it, _)| !form.fields.contains(&it.field));
        fields.map(|field| field.name).chain(files.map(|(file, _)| file.field)).collect()
    }
}

async fn store(
    pipeline: &Pipeline<'_>,
    request: &Request,
    form: &str,
    sent: Sent,
) -> Result<(), Failure> {
    let (edge, context) = (pipeline.edge, pipeline.context);
    let header = |name| headers::joined(&request.headers, name).unwrap_or_default().into_owned();
    let (files, contents) = sent
        .files
        .into_iter()
        .map(|(file, content)| (file, BASE64_STANDARD.encode(content)))
        .unzip();
    let submission = Submission {
        id: RequestId::new().as_str().into(),
        form: form.into(),
        created_at: unix_millis(),
        context: context.deploy.about.deploy_context.clone(),
        ip: context.client.ip.to_string(),
        user_agent: header(header::USER_AGENT),
        referrer: header(header::REFERER),
        fields: sent.fields,
        files,
    };
    let new = NewSubmission { submission, contents };
    site_data::submit(edge, &context.deploy, &new).await?;

    let functions = context.deploy.serverless.values();
    for function in
        functions.filter(|it| it.name.trim_end_matches("-background") == SUBMISSION_FUNCTION)
    {
        let Some(target) = Target::parse(&format!("/.netlify/functions/{}", function.name)) else {
            continue;
        };
        let mut call = Request { method: Method::POST, ..Request::get(target) };
        call.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let event = event(&new.submission, &context.deploy.about.site_url).to_string();
        // The submission is safe, so the visitor is not asked to send it again.
        if let Err(failure) =
            background::enqueue(pipeline, &call, event.as_bytes(), function, Vec::new()).await
        {
            edge.log_failure(context, &failure);
        }
    }
    Ok(())
}

/// What `submission-created` receives.
fn event(submission: &Submission, site_url: &str) -> Value {
    let Submission { id, form, created_at, ip, user_agent, referrer, fields, files, .. } =
        submission;
    let texts = fields.iter().map(|field| (&field.name, json!(field.value)));
    let files = files.iter().map(|FormFile { field, name, content_type, size }| {
        (field, json!({ "filename": name, "type": content_type, "size": size }))
    });
    let mut data = Map::new();
    for (name, value) in texts.chain(files) {
        match data.get_mut(name) {
            Some(Value::Array(all)) => all.push(value),
            Some(first) => *first = json!([first.take(), value]),
            None => _ = data.insert(name.clone(), value),
        }
    }
    let (name, email) = (data.get("name").cloned(), data.get("email").cloned());
    for (name, value) in [("ip", ip), ("user_agent", user_agent), ("referrer", referrer)] {
        data.entry(name).or_insert(json!(value));
    }
    let time = std::time::UNIX_EPOCH + std::time::Duration::from_millis(*created_at);
    let created_at = humantime::format_rfc3339_millis(time).to_string();
    json!({ "payload": {
        "id": id, "form_name": form, "created_at": created_at, "site_url": site_url,
        "name": name, "email": email, "data": data,
    }})
}

/// A redirect, so that reloading the page does not submit again.
fn success(form: &Form, posted_to: &Target) -> Response {
    let own = form.actions.iter().find(|it| it.split(['?', '#']).next() == Some(posted_to.path()));
    let location = own.or(form.actions.first()).and_then(|it| HeaderValue::from_str(it).ok());
    let (status, line, content) = match location {
        Some(location) => (StatusCode::SEE_OTHER, (header::LOCATION, location), ""),
        None => {
            let html = HeaderValue::from_static("text/html; charset=utf-8");
            (StatusCode::OK, (header::CONTENT_TYPE, html), THANKS)
        }
    };
    headers::response(status, HeaderMap::from_iter([line]), body::full(content))
}
