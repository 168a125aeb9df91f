//! A replica in this process, and callers of both of its listeners.

use std::{fs, io, net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use http::Request;
use rcgen::{CertificateParams, KeyPair};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tempfile::TempDir;
use tindra_net::{Connect, Credentials, Endpoint, Pool, body};
use tindra_protocol::{
    Digest, Release,
    api::{DeployId, DeployPlan, Served},
    fleet::{self, EdgeReport, Heartbeat, Issued, NodeLoad, Poll, Position, Role, SiteView, View},
    manifest::{File, Manifest},
};
use tokio::net::{TcpListener, TcpStream};

use super::{DEADLINE, postgres::Postgres, s3::S3Server};
use crate::{Config, Control, S3, store::json};

pub(super) const BUCKET: &str = "tindra";

/// An empty store, and the settings of a replica on it.
#[derive(Clone)]
pub(super) struct Backend {
    pub(super) config: Config,
    _home: Arc<TempDir>,
}

impl Backend {
    pub(super) fn local() -> Self {
        let home = Arc::new(tempfile::tempdir().unwrap());
        let mut config = Config::new(home.path().join("data 100%?"));
        config.timing.tick = Duration::from_millis(30);
        config.timing.node_timeout = 10 * DEADLINE;
        Self { config, _home: home }
    }

    pub(super) fn shared(postgres: &Postgres, s3: &S3Server, name: &str) -> Self {
        let mut backend = Self::local();
        backend.config.database = Some(postgres.create_database(name));
        backend.config.s3 = Some(S3 {
            bucket: BUCKET.into(),
            prefix: name.into(),
            endpoint: Some(s3.endpoint()),
            region: None,
            access_key_id: Some(S3Server::KEY_ID.into()),
            secret_access_key: Some(S3Server::SECRET.into()),
        });
        backend
    }

    pub(super) async fn start(&self) -> Rig {
        let control = Control::open(self.config.clone()).await.unwrap();
        let ((api, api_address), (internal, internal_address)) = (bind().await, bind().await);
        tokio::spawn(control.clone().serve(api, internal));
        let token = fs::read_to_string(self.config.data_dir.join("admin.token")).unwrap();
        let admin = Caller::Api(api_address, Some(token.trim().into()));
        Rig { control, admin, api: api_address, internal: internal_address }
    }
}

pub(super) async fn bind() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

pub(super) struct Rig {
    pub(super) control: Control,
    pub(super) admin: Caller,
    pub(super) api: SocketAddr,
    internal: SocketAddr,
}

impl Rig {
    pub(super) async fn add_site(&self, name: &str) {
        self.admin.call("POST /v1/sites", json!({ "name": name })).await.ok();
    }

    /// The holder of a new token, and the token's ID.
    pub(super) async fn token(&self, scope: Value) -> (Caller, String) {
        let new = json!({ "name": "test", "scope": scope });
        let created: Value = self.admin.call("POST /v1/tokens", new).await.json();
        let secret = created["secret"].as_str().map(Into::into);
        (Caller::Api(self.api, secret), created["token"]["id"].as_str().unwrap().into())
    }

    /// With no certificate.
    pub(super) fn stranger(&self) -> Caller {
        let ca = self.control.authority.credentials.ca_digest();
        Caller::Internal(Endpoint::from(self.internal).pinned(ca).with_connect_timeout(DEADLINE))
    }

    pub(super) fn holder_of(&self, credentials: &Credentials) -> Caller {
        let endpoint = Endpoint::from(self.internal).secured(credentials, Role::Control);
        Caller::Internal(endpoint.with_connect_timeout(DEADLINE))
    }

    pub(super) async fn join(&self, role: Role, name: &str) -> Credentials {
        let token = self.control.join_token(role, DEADLINE).await.unwrap();
        let (key, csr) = key_and_request(CertificateParams::default());
        let join = json!({ "token": token, "name": name, "csr": csr });
        let issued: Issued = self.stranger().call("POST /join", join).await.json();
        Credentials::from_pem(&issued.ca, &issued.certificate, &key, &issued.trust).unwrap()
    }

    pub(super) async fn member(&self, role: Role, name: &str) -> Caller {
        self.holder_of(&self.join(role, name).await)
    }

    /// An agent that is in the view.
    pub(super) async fn node(&self, name: &str) -> Caller {
        let agent = self.member(Role::Agent, name).await;
        for image in ["runtime", "platform"] {
            agent.send(&format!("PUT /images/{}", Digest::of(image)), image).await.ok();
        }
        agent.call("POST /heartbeat", heartbeat(name)).await.ok();
        agent
    }

    /// What an edge would be sent now.
    pub(super) fn view(&self) -> View {
        View::clone(&self.control.snapshot().view)
    }

    /// By name.
    pub(super) async fn sites(&self) -> Vec<SiteView> {
        let update =
            self.control.update(&self.control.snapshot(), Position::default()).await.unwrap();
        let records = update.changes.into_iter().filter_map(|change| change.record);
        let mut sites: Vec<_> = records.map(|record| record.site).collect();
        sites.sort_by_key(|site| site.name.clone());
        sites
    }

    /// Creates deploy `number` of `site`.
    pub(super) async fn create(&self, site: &str, number: u8, manifest: &Manifest) -> Reply {
        let new = json!({ "manifest": manifest, "context": "production" });
        self.admin.call(&at("PUT", site, number, ""), new).await
    }

    pub(super) async fn upload(&self, site: &str, number: u8, text: &str) -> Reply {
        let line = at("PUT", site, number, &format!("/blobs/{}", Digest::of(text)));
        self.admin.send(&line, text.to_owned()).await
    }

    /// `step` is `finish` or `publish`.
    pub(super) async fn step(&self, site: &str, number: u8, step: &str) -> Reply {
        self.admin.get(&at("POST", site, number, &format!("/{step}"))).await
    }

    /// A finished deploy of files with these contents.
    pub(super) async fn deploy(&self, site: &str, number: u8, files: &[&str]) -> Served {
        let plan: DeployPlan = self.create(site, number, &manifest(files)).await.json();
        for text in files.iter().filter(|text| plan.missing.contains(&Digest::of(text))) {
            self.upload(site, number, text).await.ok();
        }
        self.step(site, number, "finish").await.json()
    }
}

pub(super) fn id(number: u8) -> DeployId {
    DeployId([number; 6])
}

pub(super) fn at(method: &str, site: &str, number: u8, rest: &str) -> String {
    format!("{method} /v1/sites/{site}/deploys/{}{rest}", id(number))
}

pub(super) fn manifest(files: &[&str]) -> Manifest {
    let file = |(index, text): (usize, &&str)| {
        (format!("/{index}"), File { digest: Digest::of(text), size: text.len() as u64 })
    };
    Manifest { files: files.iter().enumerate().map(file).collect(), ..Manifest::default() }
}

pub(super) fn key_and_request(params: CertificateParams) -> (String, String) {
    let key = KeyPair::generate().unwrap();
    (key.serialize_pem(), params.serialize_request(&key).unwrap().pem().unwrap())
}

/// Nothing dials a node in these tests.
pub(super) fn heartbeat(name: &str) -> Heartbeat {
    Heartbeat {
        id: name.into(),
        region: fleet::DEFAULT_REGION.into(),
        fleet: fleet::DEFAULT_FLEET.into(),
        any_fleet: false,
        endpoint: "127.0.0.1:1".into(),
        weight: 100,
        release: Release {
            deno: Digest::of("runtime"),
            node: None,
            transformer: None,
            platform: Digest::of("platform"),
        },
        started_at: 1,
        isolation: None,
        load: NodeLoad::default(),
        draining: false,
        leaving: false,
    }
}

/// From an edge of the first release that has seen and applied `version`.
pub(super) fn poll(name: &str, version: u64, wait_ms: u64) -> Poll {
    let (id, region) = (name.into(), fleet::DEFAULT_REGION.into());
    let report = EdgeReport { id, region, applied: version, ..EdgeReport::default() };
    Poll { seen: version, position: None, wait_ms, report }
}

#[derive(Clone)]
pub(super) enum Caller {
    /// With a token or none.
    Api(SocketAddr, Option<String>),
    Internal(Endpoint),
}

impl Caller {
    /// With no body. `line` is like `GET /path`.
    pub(super) async fn get(&self, line: &str) -> Reply {
        self.send(line, "").await
    }

    pub(super) async fn call(&self, line: &str, body: impl Serialize) -> Reply {
        self.send(line, json(&body)).await
    }

    pub(super) async fn send(&self, line: &str, bytes: impl Into<Bytes>) -> Reply {
        let (method, path) = line.split_once(' ').unwrap();
        let mut request = Request::builder().method(method).uri(path);
        if let Self::Api(_, Some(token)) = self {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let request = request.body(body::full(bytes)).unwrap();
        let response = match self {
            Self::Api(address, _) => Pool::new(Plain(*address)).send(request).await,
            Self::Internal(endpoint) => Pool::new(endpoint.clone()).send(request).await,
        };
        let (head, body) = response.unwrap().into_parts();
        let body = body::collect(body, usize::MAX).await.unwrap();
        Reply { status: head.status.as_u16(), text: String::from_utf8_lossy(&body).into() }
    }
}

struct Plain(SocketAddr);

impl Connect for Plain {
    type Stream = TcpStream;

    async fn connect(&self) -> io::Result<TcpStream> {
        TcpStream::connect(self.0).await
    }
}

#[derive(Debug)]
#[must_use]
pub(super) struct Reply {
    pub(super) status: u16,
    pub(super) text: String,
}

impl Reply {
    #[track_caller]
    pub(super) fn ok(self) -> String {
        assert!(matches!(self.status, 200 | 204), "{self:?}");
        self.text
    }

    #[track_caller]
    pub(super) fn json<T: DeserializeOwned>(self) -> T {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    pub(super) fn refused(self, status: u16, words: &str) {
        assert!(self.status == status && self.text.contains(words), "{self:?}");
    }
}
