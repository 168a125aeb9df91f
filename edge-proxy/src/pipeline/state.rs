//! The state of one pass through the pipeline.

use std::{fmt::Write, sync::Arc, time::Instant};

use http::HeaderValue;

use crate::{
    coding::Coding, counts::Observed, request::RequestContext, stage::History, state::EdgeState,
    traces::Trace,
};

/// One pass through the pipeline, for a visitor or for a function that calls back.
pub(crate) struct Pipeline<'v> {
    pub edge: &'v Arc<EdgeState>,
    pub context: &'v Arc<RequestContext>,
    pub history: History,
    /// The content coding that the one who asked prefers.
    pub coding: Option<Coding>,
    /// `Server-Timing` entries, each followed by a comma, if they are wanted.
    pub timings: Option<String>,
    pub trace: Option<Box<Trace>>,
    pub observed: Observed,
    pub(super) cookies: Vec<HeaderValue>,
}

impl<'v> Pipeline<'v> {
    pub(crate) fn for_visitor(
        edge: &'v Arc<EdgeState>,
        context: &'v Arc<RequestContext>,
        coding: Option<Coding>,
    ) -> Self {
        let timings = context.deploy.server_timing.then(String::new);
        Self { coding, timings, ..Self::behind(edge, context, History::default()) }
    }

    pub(crate) fn behind(
        edge: &'v Arc<EdgeState>,
        context: &'v Arc<RequestContext>,
        history: History,
    ) -> Self {
        Self {
            edge,
            context,
            history,
            coding: None,
            timings: None,
            trace: None,
            observed: Observed::default(),
            cookies: Vec::new(),
        }
    }

    /// The time now, if timings or a trace are wanted.
    pub(crate) fn clock(&self) -> Option<Instant> {
        (self.timings.is_some() || self.trace.is_some()).then(Instant::now)
    }

    pub(crate) fn note(&mut self, stage: &'static str, started: Option<Instant>) {
        if let Some((trace, started)) = self.trace.as_mut().zip(started) {
            trace.note(stage, started);
        }
        if let Some((timings, started)) = self.timings.as_mut().zip(started) {
            _ = write!(timings, "{stage};dur={:.3}, ", started.elapsed().as_secs_f64() * 1e3);
        }
    }
}
