//! Init's main loop: orders go from the agent to the platform code, and reports come back.

use anyhow::{Context, Result};
use tindra_net::Lines;
use tindra_protocol::guest::{MAX_LINE_BYTES, Order, Port, Report, Start, to_line};
use tokio::{
    io::AsyncWriteExt,
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
};

use crate::{channel::VsockListener, machine::Machine, relay::Relays, runtime::RuntimeProcess};

/// A `Start` carries all of a site's variables.
const MAX_ORDER_BYTES: usize = 4 << 20;

struct Peer {
    lines: Lines<OwnedReadHalf>,
    writer: OwnedWriteHalf,
}

impl Peer {
    fn new(stream: UnixStream, limit: usize) -> Self {
        let (reader, writer) = stream.into_split();
        Self { lines: Lines::new(reader, limit), writer }
    }

    async fn report(&mut self, report: &Report) -> Result<()> {
        self.writer.write_all(&to_line(report)).await.context("the agent has gone")
    }
}

/// Runs the instance until the runtime ends or the agent hangs up.
pub(crate) async fn run<M: Machine>(mut machine: M) -> Result<()> {
    let (mut runtime, listener) = RuntimeProcess::spawn(&machine)?;
    let relays = Relays::start(M::CHANNEL).await?;
    let agent = M::CHANNEL.connect(Port::Boot).await.context("cannot reach the agent")?;
    let mut agent = Peer::new(agent, MAX_ORDER_BYTES);

    let mut platform = loop {
        tokio::select! {
            accepted = listener.accept() => break Peer::new(accepted?.0, MAX_LINE_BYTES),
            report = runtime.next_report() => if pass_on(&report, &mut agent).await? {
                return Ok(());
            },
        }
    };
    drop(listener);
    machine.seal()?;

    let mut platform_open = true;
    loop {
        tokio::select! {
            // Output comes before reports, so that a failure is not announced ahead of its explanation.
            biased;
            line = agent.lines.next() => {
                let Ok(Some(mut line)) = line else { return Ok(()) };
                if let Order::Start(start) = serde_json::from_slice(&line)? {
                    handshake(&mut machine, &start)?;
                    relays.open();
                }
                line.push(b'\n');
                // If the runtime has gone, its end is about to be reported.
                _ = platform.writer.write_all(&line).await;
            }
            report = runtime.next_report() => if pass_on(&report, &mut agent).await? {
                return Ok(());
            },
            line = platform.lines.next(), if platform_open => match line {
                Ok(Some(line)) => match serde_json::from_slice(&line)? {
                    Report::Parked => agent = park(agent, &relays).await?,
                    report => agent.report(&report).await?,
                },
                _ => platform_open = false,
            },
        }
    }
}

/// Tells the agent, and says whether this was the last report.
async fn pass_on(report: &Report, agent: &mut Peer) -> Result<bool> {
    agent.report(report).await?;
    Ok(matches!(report, Report::Exited { .. }))
}

fn handshake(machine: &mut impl Machine, start: &Start) -> Result<()> {
    machine.renew(start)?;
    nix::unistd::sethostname(&start.instance)?;
    start.load.as_ref().map_or(Ok(()), |load| machine.mount_function(&load.image))
}

/// Closes every connection, for a snapshot. It returns in each clone, with that clone's agent.
async fn park(mut agent: Peer, relays: &Relays) -> Result<Peer> {
    relays.close().await;
    let listener = VsockListener::bind(Port::Control)?;
    agent.report(&Report::Parked).await?;
    drop(agent);
    Ok(Peer::new(listener.accept().await?, MAX_ORDER_BYTES))
}
