//! A scripted control plane on a real socket, and an edge that records what it is told.

use std::{collections::BTreeMap, fs, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use http::{Request, Response};
use parking_lot::Mutex;
use tempfile::TempDir;
use tindra_cluster::ControlClient;
use tindra_net::{Body, Endpoint, body, serve_http1};
use tindra_protocol::{
    Digest, Limits, Release, Variables,
    api::DeployId,
    fleet::{
        self, DeployView, EdgeReport, NodeView, Poll, Position, SiteChange, SiteRecord, SiteView,
        Update, View,
    },
    manifest::{File, Manifest},
};
use tokio::time::{sleep, timeout};

use crate::cluster::follower::{Follower, Following, Proxy, Recipe};

pub(super) const SECRET: &str = "correct horse";

pub(in crate::cluster::follower) fn node(number: u8) -> NodeView {
    NodeView {
        id: format!("n{number}"),
        region: "local".into(),
        fleet: "default".into(),
        endpoint: format!("192.0.2.{number}:7000"),
        weight: 1,
        release: Release {
            deno: Digest::of("runtime"),
            node: None,
            transformer: None,
            platform: Digest::of("platform"),
        },
        started_at: 0,
        draining: false,
        isolation: None,
    }
}

pub(super) fn site(number: u8) -> SiteView {
    SiteView {
        id: format!("id{number}"),
        name: format!("s{number}").parse().unwrap(),
        url: String::new(),
        hosts: vec![format!("s{number}.test")],
        published: None,
        deploys: Vec::new(),
        variables: Digest::of("variables"),
        limits: Limits::default(),
        function_limits: Default::default(),
        server_timing: false,
        preview_password: None,
    }
}

/// What the control plane has, and what the edge has been told.
#[derive(Default)]
pub(super) struct World {
    version: u64,
    pub(super) view: View,
    pub(super) sites: Vec<SiteView>,
    /// An edge that has another must read the feed again.
    pub(super) basis: Option<Digest>,
    pub(super) objects: BTreeMap<Digest, Vec<u8>>,
    pub(super) down: bool,
    pub(super) poll: Poll,
    pub(super) requested: Vec<String>,
    pub(super) nodes: Vec<String>,
    pub(super) compiled: usize,
}

impl World {
    /// It names every site each time, as a feed may.
    fn update(&self) -> Option<Update> {
        let from = self.poll.position?;
        let variables =
            [(Digest::of("variables"), Variables::from([("KEY".into(), SECRET.into())]))];
        let change = |site: &SiteView| SiteChange {
            id: site.id.clone(),
            record: Some(SiteRecord { site: site.clone(), variables: variables.clone().into() }),
        };
        let position = Position { view: self.view.version, after: self.version, basis: self.basis };
        (from != position).then(|| Update {
            version: self.version,
            view: (from.view != position.view).then(|| self.view.clone()),
            from_start: from.basis != self.basis,
            changes: self.sites.iter().map(change).collect(),
            more: false,
            position,
        })
    }
}

#[derive(Clone)]
pub(super) struct Stage {
    dir: Arc<TempDir>,
    pub(super) world: Arc<Mutex<World>>,
}

/// A deploy is the text of its one file.
impl Proxy for Stage {
    type Deploy = String;

    fn set_nodes(&self, _: &View, nodes: Vec<&NodeView>) {
        self.world.lock().nodes = nodes.iter().map(|node| node.id.clone()).collect();
    }

    fn compile(&self, _: &Recipe, manifest: Manifest, variables: Variables) -> Result<String> {
        let text = fs::read_to_string(self.object(manifest.files["/"].digest))?;
        ensure!(text != "unusable", "bad pattern");
        ensure!(variables["KEY"] == SECRET);
        self.world.lock().compiled += 1;
        Ok(text)
    }

    fn report(&self) -> EdgeReport {
        EdgeReport::default()
    }
}

impl Stage {
    /// With one node, and two sites that have nothing deployed.
    pub(super) fn new() -> Self {
        let stage = Self { dir: Arc::new(tempfile::tempdir().unwrap()), world: Arc::default() };
        fs::create_dir(stage.path("blobs")).unwrap();
        stage.store("runtime");
        stage.store("platform");
        stage.change(|world| {
            (world.view.nodes, world.sites) = (vec![node(0)], vec![site(0), site(1)]);
            world.basis = Some(Digest::of("basis"));
        });
        let (listener, server) =
            (Endpoint::unix(stage.path("control")).listen().unwrap(), stage.clone());
        tokio::spawn(async move {
            loop {
                let (stream, server) = (listener.accept().await, server.clone());
                tokio::spawn(serve_http1(stream, move |request| server.clone().answer(request)));
            }
        });
        stage
    }

    async fn answer(self, request: Request<Body>) -> Response<Body> {
        let path = request.uri().path().to_owned();
        let json = body::collect(request.into_body(), usize::MAX).await.unwrap_or_default();
        sleep(Duration::from_millis(2)).await;
        let mut world = self.world.lock();
        world.requested.push(path.clone());
        let found = if world.down {
            None
        } else if path == fleet::VIEW_PATH {
            world.poll = serde_json::from_slice(&json).unwrap_or_default();
            Some(
                world
                    .update()
                    .map(|update| serde_json::to_vec(&update).unwrap())
                    .unwrap_or_default(),
            )
        } else {
            world.objects.get(&path.rsplit('/').next().unwrap().parse().unwrap()).cloned()
        };
        let status = if found.is_some() { 200 } else { 503 };
        Response::builder().status(status).body(body::full(found.unwrap_or_default())).unwrap()
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(super) fn object(&self, digest: Digest) -> PathBuf {
        self.path("blobs").join(digest.to_string())
    }

    pub(super) fn store(&self, text: &str) -> Digest {
        self.world.lock().objects.insert(Digest::of(text), text.into());
        Digest::of(text)
    }

    /// The new version.
    pub(super) fn change(&self, change: impl FnOnce(&mut World)) -> u64 {
        let mut world = self.world.lock();
        let before = world.view.clone();
        change(&mut world);
        world.version += 1;
        if world.view != before {
            world.view.version = world.version;
        }
        world.version
    }

    /// Makes a deploy of `text` the only one of a site. The file itself is `served` in its place.
    pub(super) fn publish_as(&self, site: usize, text: &str, served: &str) -> u64 {
        let file = File { digest: Digest::of(text), size: text.len() as u64 };
        self.world.lock().objects.insert(file.digest, served.into());
        let manifest = Manifest { files: [("/".into(), file)].into(), ..Manifest::default() };
        let manifest = self.store(&serde_json::to_string(&manifest).unwrap());
        let id = id(text);
        self.change(|world| {
            let deploy = DeployView {
                id,
                manifest,
                host: format!("{id}.test"),
                context: String::new(),
                variables: None,
                closed: false,
                is_canary: false,
                alias_host: None,
                skew_until: None,
            };
            (world.sites[site].published, world.sites[site].deploys) = (Some(id), vec![deploy]);
        })
    }

    pub(super) fn publish(&self, site: usize, text: &str) -> u64 {
        self.publish_as(site, text, text)
    }

    pub(super) async fn follow(&self, settings: Following) -> Follower<Self> {
        let client = ControlClient::new([Endpoint::unix(self.path("control"))]);
        let state = (self.dir.path(), &b"key"[..]);
        Follower::start(self.clone(), client, self.path("blobs"), state, settings).await.unwrap()
    }

    pub(super) async fn until(&self, holds: impl Fn(&World) -> bool) {
        let wait = async {
            while !holds(&self.world.lock()) {
                sleep(Duration::from_millis(5)).await;
            }
        };
        timeout(Duration::from_secs(60), wait).await.unwrap();
    }

    pub(super) async fn applied(&self, version: u64) {
        self.until(|world| world.poll.report.applied == version).await;
    }
}

impl Follower<Stage> {
    pub(super) async fn served(&self, host: &str) -> Option<String> {
        self.loader.load(host).await.unwrap()?.deploy.clone()
    }
}

pub(super) fn id(text: &str) -> DeployId {
    Digest::of(text).short().parse().unwrap()
}
