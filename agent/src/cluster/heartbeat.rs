//! An agent's heartbeats, which put it in the view and take it out again.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use http::{Request, header::CONTENT_LENGTH};
use http_body_util::StreamBody;
use hyper::body::Frame;
use tindra_cluster::{Backoff, ControlClient};
use tindra_net::body;
use tindra_protocol::{
    Digest,
    fleet::{self, Heartbeat, HeartbeatReply, NodeLoad},
};
use tokio::{
    fs::File,
    sync::watch,
    task::JoinHandle,
    time::{sleep, timeout},
};
use tokio_util::io::ReaderStream;

/// Short, so that a control plane that comes back hears from every node before it doubts them.
const MAX_BACKOFF: Duration = Duration::from_secs(2);
const BEAT_TIMEOUT: Duration = Duration::from_secs(5);
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(600);
const UPLOAD_CHUNK_BYTES: usize = 256 << 10;
/// What the control plane may ask for, in milliseconds.
const SHORTEST_INTERVAL: u64 = 10;
const LONGEST_INTERVAL: u64 = 60_000;
/// How long a control plane that is down may hold up each step of an agent's end.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Serving,
    Draining,
    Leaving,
}

/// Sends heartbeats until it is dropped.
pub(super) struct Heartbeats {
    stage: watch::Sender<Stage>,
    /// The last stage that the control plane has accepted.
    heard: watch::Receiver<Option<Stage>>,
    task: JoinHandle<()>,
}

impl Heartbeats {
    /// `images` is the folder that holds the images of `beat`'s release, each under its digest.
    pub(super) fn start(
        client: ControlClient,
        beat: Heartbeat,
        images: PathBuf,
        load: impl Fn() -> NodeLoad + Send + 'static,
    ) -> Self {
        let (stage, stages) = watch::channel(Stage::Serving);
        let (tell, heard) = watch::channel(None);
        let task = tokio::spawn(Sender { client, beat, images }.run(stages, tell, load));
        Self { stage, heard, task }
    }

    /// Returns once the control plane has the node and its images.
    pub(super) async fn registered(&self) {
        _ = self.heard.clone().wait_for(Option::is_some).await;
    }

    /// Asks that edges send nothing new. `false` if the control plane did not hear it in time.
    pub(super) async fn drain(&self) -> bool {
        self.announce(Stage::Draining).await
    }

    /// Asks to be forgotten.
    pub(super) async fn leave(self) {
        self.announce(Stage::Leaving).await;
    }

    async fn announce(&self, stage: Stage) -> bool {
        self.stage.send_replace(stage);
        let mut heard = self.heard.clone();
        timeout(LEAVE_TIMEOUT, heard.wait_for(|heard| *heard >= Some(stage))).await.is_ok()
    }
}

impl Drop for Heartbeats {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Sender {
    client: ControlClient,
    beat: Heartbeat,
    images: PathBuf,
}

impl Sender {
    /// One heartbeat at a time, so that none can overtake a later stage's.
    async fn run(
        mut self,
        mut stages: watch::Receiver<Stage>,
        heard: watch::Sender<Option<Stage>>,
        load: impl Fn() -> NodeLoad,
    ) {
        let mut backoff = Backoff::new("send a heartbeat", MAX_BACKOFF);
        let mut decommissioned = false;
        loop {
            let stage = *stages.borrow_and_update();
            self.beat.load = load();
            self.beat.draining = stage >= Stage::Draining;
            self.beat.leaving = stage == Stage::Leaving;
            let sent = self.send().await;
            self.client.status().called(sent.is_ok());
            let pause = match sent {
                Ok(reply) => {
                    self.client.status().set_decommissioned(reply.decommissioned);
                    backoff.succeeded();
                    if heard.send_replace(Some(stage)).is_none() {
                        tracing::info!("Registered as {}", self.beat.id);
                    }
                    if self.beat.leaving {
                        return;
                    }
                    if reply.decommissioned && !decommissioned {
                        tracing::warn!("this node is decommissioned, and gets no traffic");
                    }
                    decommissioned = reply.decommissioned;
                    let interval = reply.interval_ms.clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
                    Duration::from_millis(fastrand::u64(interval * 9 / 10..=interval))
                }
                Err(error) => backoff.failed(error),
            };
            tokio::select! {
                () = sleep(pause) => {}
                Ok(()) = stages.changed() => {}
            }
        }
    }

    async fn send(&self) -> Result<HeartbeatReply> {
        let send = async || {
            let reply = self.client.post(fleet::HEARTBEAT_PATH, &self.beat, BEAT_TIMEOUT).await?;
            reply.context("the control plane's answer is empty")
        };
        let reply: HeartbeatReply = send().await?;
        if reply.missing_images.is_empty() || self.beat.draining {
            return Ok(reply);
        }
        for &image in &reply.missing_images {
            self.upload(image).await.with_context(|| format!("cannot upload the image {image}"))?;
        }
        let reply = send().await?;
        ensure!(reply.missing_images.is_empty(), "the control plane has not kept the images");
        Ok(reply)
    }

    async fn upload(&self, image: Digest) -> Result<()> {
        let file = File::open(self.images.join(image.to_string())).await?;
        let head = Request::put(format!("{}{image}", fleet::IMAGES_PATH))
            .header(CONTENT_LENGTH, file.metadata().await?.len());
        let frames = ReaderStream::with_capacity(file, UPLOAD_CHUNK_BYTES).map_ok(Frame::data);
        self.client.send(head, body::boxed(StreamBody::new(frames)), UPLOAD_TIMEOUT).await?;
        Ok(())
    }
}
