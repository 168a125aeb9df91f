//! Has objects fetched again that go missing while they are needed: by hand, or because the edge found one
//! corrupt and removed it.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify};
use tindra_cluster::Backoff;
use tindra_protocol::Digest;
use tokio::{sync::mpsc, time::sleep};

use super::{Proxy, builder::Builder, mirror::Stir, store::Store, uses::RELEASES};

const LOOK_INTERVAL: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
const BATCH: usize = 2000;

pub(super) async fn run<P: Proxy>(builder: Arc<Builder<P>>, stirs: mpsc::Sender<Stir>) {
    let mut backoff = Backoff::new("watch for lost files", MAX_BACKOFF);
    loop {
        if let Err(error) = watch(&builder, &stirs).await {
            sleep(backoff.failed(error)).await;
        }
    }
}

/// Looks over the whole folder, and then only at what is removed from it. Returns if it may have missed some.
async fn watch<P: Proxy>(builder: &Builder<P>, stirs: &mpsc::Sender<Stir>) -> Result<()> {
    let removals =
        Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).and_then(|removals| {
            removals
                .add_watch(builder.objects.folder(), Flags::IN_DELETE | Flags::IN_MOVED_FROM)?;
            Ok(removals)
        });
    look_over(builder, stirs).await?;
    let removals = removals?;
    loop {
        sleep(LOOK_INTERVAL).await;
        while let Ok(events) = removals.read_events() {
            if events.iter().any(|event| event.mask.contains(Flags::IN_Q_OVERFLOW)) {
                return Ok(());
            }
            let removed =
                events.iter().filter_map(|event| event.name.as_ref()?.to_str()?.parse().ok());
            report(builder, stirs, removed.collect()).await?;
        }
    }
}

/// Finds what was lost, or left behind, while no edge was running.
async fn look_over<P: Proxy>(builder: &Builder<P>, stirs: &mpsc::Sender<Stir>) -> Result<()> {
    let mut after = None;
    loop {
        let claimed = builder.with_store(move |store| store.claimed(after)).await?;
        let Some(&last) = claimed.last() else { break };
        after = Some(last);
        report(builder, stirs, claimed).await?;
    }
    let objects = builder.objects.clone();
    let suspect = move |store: &Store| {
        let mut found = objects.list()?.peekable();
        while found.peek().is_some() {
            store.suspect(&found.by_ref().take(BATCH).collect::<Vec<_>>())?;
        }
        Ok(())
    };
    builder.with_store(suspect).await
}

async fn report<P: Proxy>(
    builder: &Builder<P>,
    stirs: &mpsc::Sender<Stir>,
    digests: Vec<Digest>,
) -> Result<()> {
    let objects = builder.objects.clone();
    let lost = digests.into_iter().filter(move |digest| !objects.has(*digest));
    let note = move |store: &Store| lost.map(|digest| store.note_loss(digest)).collect();
    let users: Vec<Option<String>> = builder.with_store(note).await?;
    if !users.is_empty() {
        let sites = users.into_iter().map(|site| site.unwrap_or_else(|| RELEASES.into())).collect();
        stirs.send(Stir { version: None, sites }).await?;
    }
    Ok(())
}
