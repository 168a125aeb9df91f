//! The flags of `tindra doctor`.

use std::{path::PathBuf, time::Duration};

use crate::{
    flag::{Count, Kind, Time},
    server_flags::IsolationFlags,
};

#[derive(clap::Args)]
#[command(mut_arg("isolation", |arg| arg.help("The isolation that must work; auto accepts either")))]
pub(crate) struct Flags {
    /// Also time each kind of start, and print the figures with the hardware
    #[arg(long)]
    pub(super) bench: bool,
    /// How many times --bench wakes the site from zero
    #[arg(long, value_name = "N", default_value_t = 15, value_parser = Count::<usize>::parse, requires = "bench")]
    pub(super) wakes: usize,
    /// Try the disk that this folder is on, in a temporary folder [default: the cache]
    #[arg(long, value_name = "DIR")]
    pub(super) data_dir: Option<PathBuf>,
    /// How long each boot, restore and request may take
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = Time::parse)]
    pub(super) start_timeout: Duration,
    /// The Deno to use [default: the pinned version, from PATH, the cache or a download]
    #[arg(long, value_name = "FILE", env = "TINDRA_DENO")]
    pub(super) deno: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    pub(super) json: bool,
    #[command(flatten)]
    pub(super) isolation: IsolationFlags,
}
