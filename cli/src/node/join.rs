//! `tindra join`, and the flags by which `edge` and `agent` join on their first start.

use std::{
    fs::{self, File},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result};
use tindra_cluster::{Joining, Member};
use tindra_daemon::DataDir;
use tindra_net::Endpoint;
use tindra_protocol::fleet::{JoinToken, Role};

use crate::{
    flag::{Kind, Time, host_and_port},
    output::{self, Usage},
};

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(super) struct ClusterFlags {
    /// The control plane's internal address; repeat it for each replica [default: those joined at]
    #[arg(long, value_name = "HOST:PORT", env = "TINDRA_CONTROL", value_parser = host_and_port, value_delimiter = ',')]
    control: Vec<Endpoint>,
    /// From `tindra join-token`; used only while there is no valid certificate
    #[arg(long, value_name = "TOKEN", env = "TINDRA_JOIN_TOKEN", hide_env_values = true)]
    join_token: Option<JoinToken>,
    /// A file that holds that token, which keeps it out of the list of processes
    #[arg(long, value_name = "FILE")]
    join_token_file: Option<PathBuf>,
    /// What the cluster calls this node [default: the host's name and a random ending]
    #[arg(long, value_name = "NAME", env = "TINDRA_NODE_NAME", value_parser = crate::flag::label)]
    name: Option<String>,
    /// Where to keep the certificate and all else [default: under ~/.local/state/tindra]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// How long to keep trying to join while the control plane cannot be reached
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = Time::parse)]
    join_timeout: Duration,
}

impl ClusterFlags {
    pub(super) fn data_dir(&self, inherited: Option<File>, role: Role) -> Result<DataDir> {
        super::data_dir(inherited, self.data_dir.as_deref(), role.as_str())
    }

    fn token(&self) -> Result<Option<JoinToken>> {
        let Some(file) = &self.join_token_file else { return Ok(self.join_token.clone()) };
        let read = || anyhow::Ok(encoding_rs::UTF_8.decode(&fs::read(file)?).0.parse()?);
        read().map(Some).with_context(|| format!("cannot read {}", file.display()))
    }

    pub(super) async fn member(&self, role: Role, data: &DataDir) -> Result<Member> {
        // Once the machine has joined, the file can be deleted.
        let is_spent = self.join_token_file.as_ref().is_some_and(|file| !file.exists())
            && Member::has_joined(&data.keys(), role);
        self.member_with(if is_spent { None } else { self.token()? }, role, data).await
    }

    async fn member_with(
        &self,
        token: Option<JoinToken>,
        role: Role,
        data: &DataDir,
    ) -> Result<Member> {
        Member::open(Joining {
            role,
            keys: data.keys(),
            control: self.control.clone(),
            token,
            name: self.name.clone(),
            host: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into(),
            timeout: self.join_timeout,
        })
        .await
    }
}

#[derive(clap::Args)]
#[command(mut_arg("control", |arg| arg.required(true)))]
pub(crate) struct JoinFlags {
    #[command(flatten)]
    cluster: ClusterFlags,
}

pub(crate) fn run(JoinFlags { cluster }: &JoinFlags) -> Result<()> {
    let missing =
        || Usage("give a join token: --join-token-file, TINDRA_JOIN_TOKEN or --join-token".into());
    let token = cluster.token()?.ok_or_else(missing)?;
    let role = token.role;
    let data = cluster.data_dir(None, role)?;
    tindra_daemon::run(async |mut stop| {
        let member = stop
            .or(cluster.member_with(Some(token), role, &data))
            .await
            .context("stopped before joining")??;
        let (name, path) = (member.name(), data.path());
        output::text(format_args!(
            "Joined as {name}. Start it with: tindra {role} --data-dir {path:?}"
        ))
    })
}
