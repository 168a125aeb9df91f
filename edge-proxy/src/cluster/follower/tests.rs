//! A follower between a scripted control plane, on a real socket, and an edge that records what it is told.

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
    fleet::{self, DeployView, EdgeReport, NodeView, Poll, SiteView, View},
    manifest::{File, Manifest},
};
use tokio::time::{sleep, timeout};

use super::Route;
use super::{Follower, Following, Proxy, Recipe};
use crate::cluster::vault::Vault;

const SECRET: &str = "correct horse";

pub(super) fn node(number: u8) -> NodeView {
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
struct World {
    view: View,
    /// Sent once, whatever the edge has seen.
    unasked: Option<View>,
    objects: BTreeMap<Digest, Vec<u8>>,
    down: bool,
    no_variables: bool,
    poll: Poll,
    requested: Vec<String>,
    nodes: Vec<String>,
    routes: BTreeMap<String, String>,
}

#[derive(Clone)]
struct Stage {
    dir: Arc<TempDir>,
    world: Arc<Mutex<World>>,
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
        Ok(text)
    }

    fn route(&self, hosts: Vec<String>, route: Route<'_, String>) {
        let routes = &mut self.world.lock().routes;
        for host in hosts {
            match route {
                Route::To(deploy) => routes.insert(host, deploy.clone()),
                Route::Closed | Route::Nowhere => routes.remove(&host),
            };
        }
    }

    fn report(&self) -> EdgeReport {
        EdgeReport::default()
    }
}

impl Stage {
    /// With one node, and two sites that have nothing deployed.
    fn new() -> Self {
        let stage = Self { dir: Arc::new(tempfile::tempdir().unwrap()), world: Arc::default() };
        fs::create_dir(stage.path("blobs")).unwrap();
        stage.store("runtime");
        stage.store("platform");
        stage.change(|view| (view.nodes, view.sites) = (vec![node(0)], vec![site(0), site(1)]));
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
            let newer = (world.view.version > world.poll.seen).then(|| world.view.clone());
            let view = world.unasked.take().or(newer);
            Some(view.map(|view| serde_json::to_vec(&view).unwrap()).unwrap_or_default())
        } else if path.starts_with(fleet::VARIABLES_PATH) {
            (!world.no_variables).then(|| format!(r#"{{"KEY": "{SECRET}"}}"#).into_bytes())
        } else {
            world.objects.get(&path.rsplit('/').next().unwrap().parse().unwrap()).cloned()
        };
        let status = if found.is_some() { 200 } else { 503 };
        Response::builder().status(status).body(body::full(found.unwrap_or_default())).unwrap()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn object(&self, digest: Digest) -> PathBuf {
        self.path("blobs").join(digest.to_string())
    }

    fn store(&self, text: &str) -> Digest {
        self.world.lock().objects.insert(Digest::of(text), text.into());
        Digest::of(text)
    }

    /// The new version.
    fn change(&self, change: impl FnOnce(&mut View)) -> u64 {
        let view = &mut self.world.lock().view;
        change(view);
        view.version += 1;
        view.version
    }

    /// Makes a deploy of `text` the only one of a site. The file itself is `served` in its place.
    fn publish_as(&self, site: usize, text: &str, served: &str) -> u64 {
        let file = File { digest: Digest::of(text), size: text.len() as u64 };
        self.world.lock().objects.insert(file.digest, served.into());
        let manifest = Manifest { files: [("/".into(), file)].into(), ..Manifest::default() };
        let manifest = self.store(&serde_json::to_string(&manifest).unwrap());
        let id = id(text);
        self.change(|view| {
            let deploy = DeployView {
                id,
                manifest,
                host: format!("{id}.test"),
                context: String::new(),
                variables: None,
                closed: false,
                alias_host: None,
                skew_until: None,
            };
            (view.sites[site].published, view.sites[site].deploys) = (Some(id), vec![deploy]);
        })
    }

    fn publish(&self, site: usize, text: &str) -> u64 {
        self.publish_as(site, text, text)
    }

    async fn follow(&self, settings: Following) -> Follower<Self> {
        let client = ControlClient::new([Endpoint::unix(self.path("control"))]);
        let vault = Vault::new(self.dir.path(), "state", b"key");
        Follower::start(self.clone(), client, self.path("blobs"), vault, settings).await.unwrap()
    }

    async fn until(&self, holds: impl Fn(&World) -> bool) {
        let wait = async {
            while !holds(&self.world.lock()) {
                sleep(Duration::from_millis(5)).await;
            }
        };
        timeout(Duration::from_secs(60), wait).await.unwrap();
    }

    async fn applied(&self, version: u64) {
        self.until(|world| world.poll.report.applied == version).await;
    }

    fn served(&self, host: &str) -> Option<String> {
        self.world.lock().routes.get(host).cloned()
    }
}

fn id(text: &str) -> DeployId {
    Digest::of(text).short().parse().unwrap()
}

#[tokio::test]
async fn a_restart_serves_the_last_good_state_with_no_control_plane() {
    let stage = Stage::new();
    let follower = stage.follow(Following::default()).await;
    stage.applied(stage.publish(0, "one")).await;
    drop(follower);
    assert!(!String::from_utf8_lossy(&fs::read(stage.path("state")).unwrap()).contains(SECRET));

    *stage.world.lock() = World { down: true, ..World::default() };
    stage.follow(Following::default()).await.ready().await;
    assert_eq!(stage.served("s0.test").unwrap(), "one");
    assert_eq!(stage.served(&format!("{}.test", id("one"))).unwrap(), "one");
    assert_eq!(stage.world.lock().nodes, ["n0"]);
}

#[tokio::test]
async fn a_damaged_state_is_fetched_again() {
    let stage = Stage::new();
    fs::write(stage.path("state"), "rubbish").unwrap();
    stage.publish(0, "one");
    stage.follow(Following::default()).await.ready().await;
    assert_eq!(stage.served("s0.test").unwrap(), "one");
}

#[tokio::test]
async fn objects_that_go_missing_are_fetched_again_and_no_node_or_site_is_dropped_meanwhile() {
    let stage = Stage::new();
    let follower = stage.follow(Following::default()).await;
    stage.applied(stage.publish(0, "one")).await;
    let all: Vec<_> =
        stage.world.lock().objects.keys().map(|&digest| stage.object(digest)).collect();
    all.iter().for_each(|object| fs::remove_file(object).unwrap());
    stage.until(|_| all.iter().all(|object| object.exists())).await;
    drop(follower);

    fs::remove_file(stage.object(Digest::of("runtime"))).unwrap();
    stage.world.lock().down = true;
    stage.world.lock().nodes.clear();
    let _follower = stage.follow(Following::default()).await;
    assert_eq!(stage.world.lock().nodes, ["n0"]);
    stage.world.lock().down = false;
    stage.until(|_| all.iter().all(|object| object.exists())).await;
}

#[tokio::test]
async fn a_view_that_cannot_be_saved_is_served_and_is_confirmed_only_once_it_can() {
    let stage = Stage::new();
    fs::create_dir(stage.path("state")).unwrap();
    let follower = stage.follow(Following::default()).await;
    let version = stage.publish(0, "one");
    follower.applied(version).await;
    assert_eq!(stage.served("s0.test").unwrap(), "one");
    stage.world.lock().requested.clear();
    stage.until(|world| world.requested.len() > 5).await;
    assert_eq!(stage.world.lock().poll.report.applied, 0);

    fs::remove_dir(stage.path("state")).unwrap();
    stage.applied(version).await;
    assert!(stage.path("state").is_file());
}

#[tokio::test]
async fn a_wrong_object_holds_back_its_own_site_and_nothing_else() {
    let stage = Stage::new();
    let _follower = stage.follow(Following::default()).await;
    let good = stage.publish(0, "one");
    stage.applied(good).await;

    for wrong in ["owt", "two, and more than the manifest says"] {
        stage.publish_as(0, "two", wrong);
        stage.world.lock().requested.clear();
        let file = Digest::of("two").to_string();
        stage
            .until(|world| world.requested.iter().filter(|path| path.ends_with(&file)).count() > 1)
            .await;
    }
    stage.publish(1, "other");
    let last = stage.change(|view| view.nodes.push(node(1)));
    stage.until(|world| world.nodes.len() == 2 && world.routes.contains_key("s1.test")).await;
    assert_eq!(stage.served("s0.test").unwrap(), "one");
    assert_eq!(stage.world.lock().poll.report.applied, good);
    assert!(!stage.object(Digest::of("two")).exists());

    stage.store("two");
    stage.applied(last).await;
    assert_eq!(stage.served("s0.test").unwrap(), "two");
}

#[tokio::test]
async fn a_deploy_that_cannot_be_served_leaves_the_last_one_and_says_why() {
    let stage = Stage::new();
    let follower =
        stage.follow(Following { fetch_timeout: Duration::ZERO, ..Following::default() }).await;
    stage.applied(stage.publish(0, "one")).await;
    for (text, served, cause) in [("unusable", "unusable", "bad pattern"), ("two", "owt", "digest")]
    {
        let version = stage.publish_as(0, text, served);
        let error = follower.deploy(version, &site(0).name, id(text), None).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(stage.served("s0.test").unwrap(), "one");
    }

    // The old owner's deploy must not answer for a host that has changed hands.
    stage.publish(1, "unusable");
    let version = stage.change(|view| {
        view.sites[1].hosts = std::mem::take(&mut view.sites[0].hosts);
    });
    stage.applied(version).await;
    assert_eq!(stage.served("s0.test"), None);
}

#[tokio::test]
async fn a_later_manifest_asks_for_an_upgrade_and_does_not_hold_back_the_view() {
    let stage = Stage::new();
    let for_ever = Following { fetch_timeout: Duration::from_secs(3600), ..Following::default() };
    let follower = stage.follow(for_ever).await;
    stage.applied(stage.publish(0, "one")).await;
    let manifest = stage.store(r#"{"format":999,"files":"of another shape"}"#);
    let version = stage.change(|view| view.sites[0].deploys[0].manifest = manifest);
    stage.applied(version).await;
    let error = follower.deploy(version, &site(0).name, id("one"), None).await.unwrap_err();
    assert!(error.to_string().contains("upgrade Tindra"), "{error}");
}

#[tokio::test]
async fn a_node_is_used_only_once_its_images_are_here() {
    let stage = Stage::new();
    let _follower = stage.follow(Following::default()).await;
    let mut green = node(1);
    green.release.deno = Digest::of("new runtime");
    let version = stage.change(|view| view.nodes.push(green));
    stage.until(|world| world.poll.seen == version && !world.nodes.is_empty()).await;
    assert_eq!(stage.world.lock().nodes, ["n0"]);
    stage.store("new runtime");
    stage.applied(version).await;
    assert_eq!(stage.world.lock().nodes, ["n0", "n1"]);
}

#[tokio::test]
async fn older_invalid_and_near_empty_views_change_nothing() {
    let stage = Stage::new();
    let follower =
        stage.follow(Following { doubt: Duration::from_secs(3600), ..Following::default() }).await;
    let old = stage.world.lock().view.clone();
    let good = stage.publish(0, "one");
    stage.applied(good).await;

    stage.world.lock().unasked = Some(old);
    stage.until(|world| world.unasked.is_none()).await;
    for nodes in [vec![node(1), node(1)], vec![]] {
        let version = stage.change(|view| view.nodes = nodes);
        stage.until(|world| world.poll.seen == version).await;
        assert_eq!(follower.views().borrow().version, good);
    }
    assert_eq!(stage.served("s0.test").unwrap(), "one");
    assert_eq!(stage.world.lock().nodes, ["n0"]);

    stage.applied(stage.change(|view| view.nodes = vec![node(2)])).await;
    assert_eq!(stage.world.lock().nodes, ["n2"]);
}

#[tokio::test]
async fn an_empty_view_that_lasts_is_applied() {
    let stage = Stage::new();
    let follower =
        stage.follow(Following { doubt: Duration::from_millis(50), ..Following::default() }).await;
    follower.ready().await;
    stage.applied(stage.change(|view| view.nodes.clear())).await;
    assert!(stage.world.lock().nodes.is_empty());
}

#[tokio::test]
async fn objects_that_no_deploy_needs_are_removed() {
    let stage = Stage::new();
    let (sweep_interval, keep) = (Duration::from_millis(10), vec![Digest::of("kept")]);
    fs::write(stage.object(keep[0]), "kept").unwrap();
    let _follower = stage.follow(Following { sweep_interval, keep, ..Following::default() }).await;
    stage.applied(stage.publish(0, "one")).await;
    stage.applied(stage.publish(0, "two")).await;
    stage.until(|_| !stage.object(Digest::of("one")).exists()).await;
    for text in ["two", "runtime", "platform", "kept"] {
        assert!(stage.object(Digest::of(text)).exists(), "{text}");
    }
}

#[tokio::test]
async fn a_deploy_that_is_still_being_fetched_keeps_what_it_has() {
    let stage = Stage::new();
    let settings = Following {
        sweep_interval: Duration::from_millis(10),
        fetch_timeout: Duration::ZERO,
        ..Following::default()
    };
    let _follower = stage.follow(settings).await;
    stage.world.lock().no_variables = true;
    stage.applied(stage.publish(0, "one")).await;
    let unused = stage.object(Digest::of("unused"));
    fs::write(&unused, "unused").unwrap();
    stage.until(|_| !unused.exists()).await;

    stage.world.lock().no_variables = false;
    stage.until(|world| world.routes.contains_key("s0.test")).await;
    let file = Digest::of("one").to_string();
    assert_eq!(stage.world.lock().requested.iter().filter(|path| path.ends_with(&file)).count(), 1);
}

#[tokio::test]
async fn a_failed_call_moves_on_to_the_next_replica() {
    let stage = Stage::new();
    let client =
        ControlClient::new(["gone", "control"].map(|name| Endpoint::unix(stage.path(name))));
    let mut failures = 0;
    for _ in 0..4 {
        failures += usize::from(client.get::<Variables>(fleet::VARIABLES_PATH).await.is_err());
    }
    assert!(failures <= 1, "{failures}");

    stage.world.lock().down = true;
    assert!(client.get::<Variables>(fleet::VARIABLES_PATH).await.is_err());
    stage.world.lock().down = false;
    assert!(
        client.get::<Variables>(fleet::VARIABLES_PATH).await.is_err(),
        "it is the other's turn"
    );
    assert!(client.get::<Variables>(fleet::VARIABLES_PATH).await.is_ok());
}
