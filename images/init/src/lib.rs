//! PID 1 of an instance. It builds the instance's world, starts Deno or Node in it, and stands between that and
//! the agent: for the handshake, logs, DNS and outbound TCP.
//!
//! The same code runs under both isolations; [`machine::Machine`] holds all that differs. It has one thread,
//! which moving between mount namespaces requires. It must not know what a request is.

mod capture;
mod channel;
mod machine;
mod microvm;
mod netlink;
mod relay;
mod runtime;
mod sandbox;
mod seccomp;
mod supervisor;

use std::process::ExitCode;

use anyhow::{Result, bail};
use tindra_protocol::guest::{MICROVM_MODE, SANDBOX_MODE};

use crate::{machine::Machine, microvm::MicroVm, sandbox::Launched};

/// The whole program. Call it before starting any thread.
pub fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let result = run(&arguments);
    if let Err(error) = &result {
        eprintln!("{error:#}");
    }
    if arguments.first().is_some_and(|mode| mode == MICROVM_MODE) {
        microvm::halt();
    }
    result.unwrap_or(ExitCode::FAILURE)
}

fn run(arguments: &[String]) -> Result<ExitCode> {
    match arguments {
        [mode, memory_mib] if mode == MICROVM_MODE => serve(MicroVm::enter(memory_mib.parse()?)?),
        [mode] if mode == SANDBOX_MODE => match sandbox::launch()? {
            Launched::Inside(sandbox) => serve(sandbox),
            Launched::Ended(code) => Ok(code),
        },
        _ => bail!("tindra-init runs inside Tindra's instances, and is started by `tindra`"),
    }
}

fn serve(machine: impl Machine) -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(supervisor::run(machine))?;
    // Nothing is left to flush, and the kernel frees an instance faster than destructors do.
    std::mem::forget(runtime);
    Ok(ExitCode::SUCCESS)
}
