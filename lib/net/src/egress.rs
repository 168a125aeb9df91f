//! Dialling out for a site: DNS, and the egress policy applied to the address really dialled.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use hickory_resolver::{
    TokioResolver,
    config::{LookupIpStrategy, NameServerConfig, ResolveHosts, ResolverConfig},
    net::{NetError, runtime::TokioRuntimeProvider},
    system_conf::read_system_conf,
};
use tindra_protocol::EgressPolicy;
use tokio::net::TcpStream;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const DNS_TIMEOUT: Duration = Duration::from_secs(1);
const DNS_CACHE_ENTRIES: u64 = 16 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("the egress policy does not allow {0}")]
    Denied(IpAddr),
    #[error("cannot resolve {host}")]
    Unresolved { host: String, source: io::Error },
    #[error("cannot connect to {to}")]
    Unreachable { to: SocketAddr, source: io::Error },
}

pub struct Egress {
    policy: EgressPolicy,
    resolver: TokioResolver,
}

impl Egress {
    /// With no `name_servers`, the host's are used. Its search domains and hosts file never are.
    pub fn new(policy: EgressPolicy, name_servers: &[SocketAddr]) -> io::Result<Self> {
        let servers = match name_servers {
            [] => host_name_servers(),
            given => given.iter().map(name_server).collect(),
        };
        let config = ResolverConfig::from_name_servers(servers);
        let mut builder =
            TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
        let options = builder.options_mut();
        options.timeout = DNS_TIMEOUT;
        options.attempts = 1;
        options.use_hosts_file = ResolveHosts::Never;
        options.cache_size = DNS_CACHE_ENTRIES;
        options.ip_strategy = LookupIpStrategy::Ipv4thenIpv6;
        Ok(Self { policy, resolver: builder.build().map_err(io::Error::other)? })
    }

    pub fn resolver(&self) -> &TokioResolver {
        &self.resolver
    }

    pub async fn connect(&self, to: SocketAddr) -> Result<TcpStream, DialError> {
        if !self.policy.allows(to.ip()) {
            return Err(DialError::Denied(to.ip()));
        }
        let connect = async {
            let stream = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(to)).await??;
            stream.set_nodelay(true)?;
            Ok(stream)
        };
        connect.await.map_err(|source| DialError::Unreachable { to, source })
    }

    /// Tries each of `host`'s addresses in turn. `host` is as in a URL, so IPv6 is in brackets.
    pub async fn connect_host(&self, host: &str, port: u16) -> Result<TcpStream, DialError> {
        if let Ok(address) = host.trim_matches(['[', ']']).parse() {
            return self.connect(SocketAddr::new(address, port)).await;
        }
        let unresolved = |source| DialError::Unresolved { host: host.to_owned(), source };
        let found = self.resolver.lookup_ip(host).await;
        let found = found.map_err(|error: NetError| unresolved(io::Error::other(error)))?;
        let mut result = Err(unresolved(io::ErrorKind::NotFound.into()));
        for address in found.iter() {
            result = self.connect(SocketAddr::new(address, port)).await;
            if result.is_ok() {
                break;
            }
        }
        result
    }
}

fn name_server(address: &SocketAddr) -> NameServerConfig {
    let mut server = NameServerConfig::udp_and_tcp(address.ip());
    for connection in &mut server.connections {
        connection.port = address.port();
    }
    server
}

/// A host with no resolver can still serve, so that is only a warning.
fn host_name_servers() -> Vec<NameServerConfig> {
    read_system_conf().map(|(config, _)| config.into_parts().2).unwrap_or_else(|error| {
        tracing::warn!("sites cannot look up names, as /etc/resolv.conf is unusable: {error}");
        Vec::new()
    })
}
