//! The last things that a machine's own programs printed, kept to explain a failed start.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tindra_net::Lines;
use tokio::{net::unix::pipe, sync::watch, time::timeout};

const KEPT_LINES: usize = 20;
const MAX_LINE_BYTES: usize = 400;
/// A guest can write to its serial port, so there is a point after which nobody listens.
const MAX_LINES: usize = 10_000;
/// How long a failed machine gets to finish printing.
const LAST_WORDS: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Tail {
    lines: VecDeque<String>,
    closed: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Output(Arc<watch::Sender<Tail>>);

impl Output {
    pub(super) async fn read(self, pipe: pipe::Receiver) {
        let mut lines = Lines::new(pipe, MAX_LINE_BYTES);
        for _ in 0..MAX_LINES {
            let Ok(Some(line)) = lines.next().await else { break };
            self.push(&String::from_utf8_lossy(&line));
        }
        self.0.send_modify(|tail| tail.closed = true);
    }

    pub(crate) fn push(&self, text: &str) {
        self.0.send_modify(|tail| {
            if tail.lines.len() == KEPT_LINES {
                tail.lines.pop_front();
            }
            let printable = text.chars().filter(|letter| *letter == '\n' || !letter.is_control());
            tail.lines.push_back(printable.take(MAX_LINE_BYTES).collect());
        });
    }

    /// Whether a line with `text` came before the output ended.
    pub(super) async fn wait_for(&self, text: &str) -> bool {
        let seen = |tail: &Tail| tail.lines.iter().any(|line| line.contains(text));
        self.0
            .subscribe()
            .wait_for(|tail| tail.closed || seen(tail))
            .await
            .is_ok_and(|tail| seen(&tail))
    }

    /// `error`, followed by what the machine printed.
    pub(crate) async fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        _ = timeout(LAST_WORDS, self.0.subscribe().wait_for(|tail| tail.closed)).await;
        let printed = Vec::from(self.0.borrow().lines.clone()).join("\n");
        if printed.is_empty() { error } else { anyhow::anyhow!("{error:#}:\n{printed}") }
    }
}
