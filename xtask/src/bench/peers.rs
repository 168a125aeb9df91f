//! The servers that Tindra is compared with.

use std::{fs, net::SocketAddr, path::Path, process::Command, thread, time::Duration};

use anyhow::Result;

pub(super) use super::server::Server;
use super::{
    Programs,
    nginx::{self, Nginx},
    tools,
    usage::{Group, Groups},
    workloads::{self, FUNCTION, Kind, Workload},
};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Peer {
    /// `tindra up`
    Up,
    /// The same, with its edge functions on Node
    UpNode,
    /// A control plane, an edge and an agent
    Cluster,
    ClusterNode,
    /// nginx → nginx → Deno
    Chain,
    Workerd,
    Deno,
    /// For a static file and a cache hit
    Nginx,
}

impl Peer {
    pub(super) const ALL: [Self; 8] = [
        Self::Up,
        Self::UpNode,
        Self::Cluster,
        Self::ClusterNode,
        Self::Chain,
        Self::Workerd,
        Self::Deno,
        Self::Nginx,
    ];

    pub(super) fn id(self) -> &'static str {
        ["up", "up-node", "cluster", "cluster-node", "chain", "workerd", "deno", "nginx"]
            [self as usize]
    }

    pub(super) fn name(self) -> &'static str {
        [
            "`up`",
            "`up` on Node",
            "Cluster",
            "Cluster on Node",
            "nginx → nginx → Deno",
            "workerd",
            "Deno alone",
            "nginx",
        ][self as usize]
    }

    pub(super) fn is_ours(self) -> bool {
        matches!(self, Self::Up | Self::UpNode | Self::Cluster | Self::ClusterNode)
    }

    pub(super) fn serves(self, workload: &Workload) -> bool {
        matches!(self, Self::Up | Self::Cluster)
            || (self == Self::Nginx) == matches!(workload.kind, Kind::File | Kind::CacheHit)
    }
}

/// The processes of one peer, serving one workload from a folder of their own.
pub(super) struct Stack<'a> {
    pub(super) server: Server,
    pub(super) groups: Groups,
    programs: &'a Programs,
    workload: &'a Workload,
    /// Where the next nginx to start ends TLS.
    https: Option<SocketAddr>,
    pub(super) dir: tempfile::TempDir,
}

impl<'a> Stack<'a> {
    /// Any peer but Tindra. Returns once it answers correctly.
    pub(super) fn start(
        peer: Peer,
        programs: &'a Programs,
        workload: &'a Workload,
        https: Option<SocketAddr>,
    ) -> Result<Self> {
        let (server, dir) = (Server::new()?, tempfile::tempdir()?);
        workload.write_site(&dir.path().join("site"))?;
        let mut stack = Self { server, groups: Vec::new(), programs, workload, https: None, dir };
        let address = stack.server.address;
        match peer {
            Peer::Up | Peer::UpNode | Peer::Cluster | Peer::ClusterNode => {
                unreachable!("it is Tindra")
            }
            Peer::Chain => {
                stack.deno("path: 'deno.sock'", DECLINE)?;
                stack.nginx("inner nginx", None, "deno", nginx::RELAY)?;
                stack.https = https;
                stack.nginx("outer nginx", Some(address), "inner-nginx", nginx::FRONT)?;
            }
            Peer::Workerd => stack.workerd()?,
            Peer::Deno => {
                stack
                    .deno(&format!("hostname: '127.0.0.1', port: {}", address.port()), "next()")?;
            }
            Peer::Nginx if workload.kind == Kind::File => {
                stack.nginx("nginx", Some(address), "none", nginx::FILES)?;
            }
            Peer::Nginx => {
                stack.deno("path: 'deno.sock'", DECLINE)?;
                stack.nginx(
                    "nginx",
                    Some(address),
                    "deno",
                    &[nginx::CACHE, nginx::PROXY].concat(),
                )?;
            }
        }
        if https.is_some() && stack.https.is_none() {
            stack.https = https;
            stack.nginx("nginx for TLS", None, &address.to_string(), nginx::PROXY)?;
            thread::sleep(Duration::from_millis(500));
        }
        stack.server.wait_for(workload, stack.dir.path())?;
        Ok(stack)
    }

    fn spawn(&mut self, name: &'static str, mut command: Command) -> Result<()> {
        let pid = self.server.spawn(&mut command, self.dir.path())?;
        self.groups.insert(0, (name, Group::Family(pid)));
        Ok(())
    }

    fn nginx(
        &mut self,
        name: &'static str,
        address: Option<SocketAddr>,
        next: &str,
        rules: &str,
    ) -> Result<()> {
        let nginx =
            Nginx { name: &name.replace(' ', "-"), address, https: self.https, next, rules };
        self.spawn(name, nginx.command(self.programs, self.workload, self.dir.path())?)
    }

    /// Where `next()` leads: an nginx with the site's files, if it has any.
    fn origin(&mut self) -> Result<SocketAddr> {
        let address = Server::new()?.address;
        if self.workload.file.is_some() {
            self.nginx("origin nginx", Some(address), "none", nginx::FILES)?;
        }
        Ok(address)
    }

    /// `onward` is the response to a request that the function lets pass.
    fn deno(&mut self, listen: &str, onward: &str) -> Result<()> {
        let (origin, path) = (self.origin()?, self.workload.path);
        let script = format!(
            "import handler from './site/{FUNCTION}';
             const path = '{path}', next = () => fetch('http://{origin}' + path), context = {{ next }};
             Deno.serve({{ {listen}, onListen() {{}} }}, (request) => handler(request, context) ?? {onward});"
        );
        fs::write(self.dir.path().join("server.js"), script)?;
        self.spawn("Deno", deno(self.programs, self.dir.path(), "server.js"))
    }

    fn workerd(&mut self) -> Result<()> {
        let (origin, dir) = (self.origin()?, self.dir.path());
        let script = format!(
            "import handler from './site/{FUNCTION}';
             export default {{
               fetch(request, env) {{
                 const next = () => env.origin.fetch(request);
                 return handler(request, {{ next }}) ?? next();
               }},
             }};"
        );
        let mut scripts = tools::files_under(dir)?;
        scripts.retain(|file| workloads::is_script(file));
        // The first module is the main one.
        scripts.insert(0, "server.js".into());
        fs::write(dir.join("server.js"), script)?;
        let module = |file| format!("(name = {file:?}, esModule = embed {file:?})");
        let modules = scripts.iter().map(module).collect::<Vec<_>>().join(",\n");
        let config = format!(
            r#"using Workerd = import "/workerd/workerd.capnp";
               const config :Workerd.Config = (
                 services = [
                   (name = "main", worker = (
                     modules = [{modules}], compatibilityDate = "2026-01-01",
                     bindings = [(name = "origin", service = "origin")])),
                   (name = "origin", external = (address = "{origin}", http = ()))],
                 sockets = [(name = "http", address = "{}", http = (), service = "main")]);"#,
            self.server.address
        );
        fs::write(dir.join("workerd.capnp"), config)?;
        let mut command = Command::new(tools::WORKERD.unpacked()?.join("bin/workerd"));
        command.args(["serve", "workerd.capnp"]);
        self.spawn("workerd", command)
    }
}

/// As in Tindra, the file then goes straight from the front to the visitor.
const DECLINE: &str = "new Response(null, { headers: { 'x-accel-redirect': '/origin' + path } })";

/// Runs `script`, with its caches in `dir`.
pub(super) fn deno(programs: &Programs, dir: &Path, script: &str) -> Command {
    let mut command = Command::new(&programs.deno);
    command.args(["run", "--allow-all", "--no-config", "--no-lock", script]).current_dir(dir);
    command.env("DENO_DIR", dir.join("deno")).env("DENO_NO_UPDATE_CHECK", "1");
    command
}
