//! Sends a span for each visitor's request, with one for each of its stages, to an OpenTelemetry collector.

use std::time::{Duration, Instant, SystemTime};

use http::{HeaderMap, Method, StatusCode};
use opentelemetry::{
    Context, KeyValue,
    propagation::TextMapPropagator,
    trace::{Span, SpanKind, Status, TraceContextExt, Tracer, TracerProvider},
};
use opentelemetry_otlp::{ExporterBuildError, SpanExporter, WithExportConfig};
use opentelemetry_sdk::{
    Resource,
    propagation::TraceContextPropagator,
    trace::{SdkTracer, SdkTracerProvider},
};
use url::Url;

use crate::{counts::Observed, headers, request::RequestContext};

/// How long a collector that is down may hold up an edge's end.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Traces {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

/// One request's, which become spans once it is answered.
pub(crate) struct Trace {
    parent: Context,
    method: Method,
    path: String,
    stages: Vec<(&'static str, Instant, Duration)>,
    /// What nodes say of their own stages, as in `Server-Timing`.
    pub node_timings: String,
}

impl Trace {
    /// Only a trusted proxy's `headers` are given: a visitor must not decide what is sampled.
    pub(crate) fn new(method: &Method, path: &str, headers: Option<&HeaderMap>) -> Box<Self> {
        let carried =
            |name: &str| Some((name.to_owned(), headers::text(headers?, name)?.to_owned()));
        let carrier: std::collections::HashMap<_, _> =
            ["traceparent", "tracestate"].into_iter().filter_map(carried).collect();
        let parent = TraceContextPropagator::new().extract(&carrier);
        Box::new(Self {
            parent,
            method: method.clone(),
            path: path.into(),
            stages: Vec::new(),
            node_timings: String::new(),
        })
    }

    pub(crate) fn note(&mut self, stage: &'static str, started: Instant) {
        self.stages.push((stage, started, started.elapsed()));
    }
}

impl Traces {
    /// `collector` is its base URL for OTLP over HTTP.
    pub(crate) fn new(collector: &Url) -> Result<Self, ExporterBuildError> {
        let base = collector.as_str().trim_end_matches('/').trim_end_matches("/v1/traces");
        let exporter = SpanExporter::builder()
            .with_http()
            .with_endpoint(format!("{base}/v1/traces"))
            .build()?;
        let resource = Resource::builder().with_service_name("tindra").build();
        let provider = SdkTracerProvider::builder()
            .with_resource(resource)
            .with_batch_exporter(exporter)
            .build();
        Ok(Self { tracer: provider.tracer("tindra"), provider })
    }

    pub(crate) fn send(
        &self,
        trace: Trace,
        context: &RequestContext,
        status: StatusCode,
        observed: Observed,
        arrived: Instant,
    ) {
        let (now, about) = (SystemTime::now(), &context.deploy.about);
        let time = |at: Instant| now - at.elapsed();
        let mut attributes = vec![
            KeyValue::new("http.request.method", trace.method.to_string()),
            KeyValue::new("http.response.status_code", i64::from(status.as_u16())),
            KeyValue::new("server.address", context.host.name().to_owned()),
            KeyValue::new("url.path", trace.path),
            KeyValue::new("tindra.site", about.site_name.clone()),
            KeyValue::new("tindra.deploy", about.deploy_id.clone()),
            KeyValue::new("tindra.request_id", context.id.as_str().to_owned()),
        ];
        attributes.extend(observed.error.map(|code| KeyValue::new("error.type", code.as_str())));
        attributes.extend(observed.cache_hit.map(|hit| KeyValue::new("tindra.cache_hit", hit)));
        if !trace.node_timings.is_empty() {
            attributes.push(KeyValue::new("tindra.node_timings", trace.node_timings));
        }
        let request = self
            .tracer
            .span_builder("request")
            .with_kind(SpanKind::Server)
            .with_attributes(attributes);
        let request =
            request.with_start_time(time(arrived)).start_with_context(&self.tracer, &trace.parent);
        let request = trace.parent.with_span(request);
        for (name, started, took) in trace.stages {
            let stage = self.tracer.span_builder(name).with_start_time(time(started));
            stage
                .start_with_context(&self.tracer, &request)
                .end_with_timestamp(time(started) + took);
        }
        if status.is_server_error() {
            request.span().set_status(Status::error(""));
        }
        request.span().end_with_timestamp(now);
    }

    /// Sends what is waiting.
    pub(crate) async fn shut_down(&self) {
        let provider = self.provider.clone();
        _ = tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(FLUSH_TIMEOUT))
            .await;
    }
}
