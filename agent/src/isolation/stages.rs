//! Times the stages of one start, for `Server-Timing`.

use std::time::{Duration, Instant};

pub(super) struct Stages {
    last: Instant,
    pub(super) done: Vec<(&'static str, Duration)>,
}

impl Stages {
    pub(super) fn new() -> Self {
        Self { last: Instant::now(), done: Vec::new() }
    }

    pub(super) fn end(&mut self, stage: &'static str) {
        let now = Instant::now();
        self.done.push((stage, now - std::mem::replace(&mut self.last, now)));
    }
}
