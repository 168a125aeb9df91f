//! `tindra join-token`.

use std::time::Duration;

use anyhow::Result;
use tindra_protocol::api::{CreatedJoinToken, NewJoinToken};

use crate::{
    client::ApiFlags,
    flag::{Kind, Time},
};

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// What the machines that use it become
    #[arg(value_parser = ["edge", "agent"])]
    role: String,
    /// How long it can be used, by any number of machines
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = Time::parse)]
    ttl: Duration,
    #[command(flatten)]
    api: ApiFlags,
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    let request =
        NewJoinToken { role: flags.role.parse()?, ttl_seconds: Some(flags.ttl.as_secs()) };
    let created: CreatedJoinToken = flags.api.connect()?.post("/v1/join-tokens", &request)?;
    flags.api.print(&created, &created.token)
}
