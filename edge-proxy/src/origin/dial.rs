//! Connections to other servers, under the egress policy.

use std::{
    convert::Infallible,
    io,
    sync::{Arc, LazyLock},
};

use quick_cache::sync::Cache;
use rustls::{ClientConfig, pki_types::ServerName};
use tindra_net::{Connect, Egress, Pool, provider};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::either::Either;

use crate::{Config, tls::roots::ROOTS};

/// Servers to which connections are kept.
const MAX_SERVERS: usize = 1024;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub https: bool,
    /// As in a URL.
    pub host: String,
    pub port: u16,
}

struct Dialler {
    egress: Egress,
    tls: LazyLock<TlsConnector>,
}

pub(crate) struct Server {
    address: Address,
    dialler: Arc<Dialler>,
}

pub(crate) struct Origins {
    dialler: Arc<Dialler>,
    pools: Cache<Address, Arc<Pool<Server>>>,
}

impl Origins {
    pub(crate) fn new(config: &Config) -> io::Result<Self> {
        let egress = Egress::new(config.egress.clone(), &config.name_servers)?;
        let dialler = Arc::new(Dialler { egress, tls: LazyLock::new(connector) });
        Ok(Self { dialler, pools: Cache::new(MAX_SERVERS) })
    }

    pub(crate) fn pool(&self, address: &Address) -> Arc<Pool<Server>> {
        let server = || Server { address: address.clone(), dialler: self.dialler.clone() };
        let Ok(pool) = self
            .pools
            .get_or_insert_with(address, || Ok::<_, Infallible>(Arc::new(Pool::new(server()))));
        pool
    }
}

fn connector() -> TlsConnector {
    let roots = ROOTS.clone();
    if roots.is_empty() {
        tracing::warn!("no HTTPS origin can be trusted, as this host has no CA certificates");
    }
    let config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("the provider supports the default versions")
        .with_root_certificates(roots)
        .with_no_client_auth();
    Arc::new(config).into()
}

impl Connect for Server {
    type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

    async fn connect(&self) -> io::Result<Self::Stream> {
        let Address { https, host, port } = &self.address;
        let stream =
            self.dialler.egress.connect_host(host, *port).await.map_err(io::Error::other)?;
        if !https {
            return Ok(Either::Left(stream));
        }
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
            .map_err(io::Error::other)?;
        Ok(Either::Right(Box::new(self.dialler.tls.connect(name, stream).await?)))
    }
}
