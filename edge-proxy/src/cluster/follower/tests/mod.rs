//! A follower on a [`Stage`].

mod stage;

use std::{fs, time::Duration};

use tindra_cluster::ControlClient;
use tindra_net::Endpoint;
use tindra_protocol::{Digest, fleet::OBJECTS_PATH};

pub(super) use self::stage::node;
use self::stage::{SECRET, Stage, id, site};
use super::Following;

#[tokio::test]
async fn a_restart_serves_every_site_with_no_control_plane_and_compiles_only_what_is_asked_for() {
    let stage = Stage::new();
    let follower = stage.follow(Following::default()).await;
    stage.publish(1, "other");
    stage.applied(stage.publish(0, "one")).await;
    drop(follower);
    for file in ["sites.db", "sites.db-wal"] {
        let bytes = fs::read(stage.path(file)).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains(SECRET));
    }

    stage.change(|world| (world.down, world.nodes, world.compiled) = (true, Vec::new(), 0));
    let follower = stage.follow(Following::default()).await;
    follower.ready().await;
    assert_eq!(follower.served("s0.test").await.unwrap(), "one");
    assert_eq!(follower.served(&format!("{}.test", id("one"))).await.unwrap(), "one");
    assert_eq!(follower.served("unknown.test").await, None);
    let world = stage.world.lock();
    assert_eq!((&world.nodes[..], world.compiled), (&["n0".into()][..], 1));
}

#[tokio::test]
async fn a_damaged_store_is_fetched_again() {
    let stage = Stage::new();
    fs::write(stage.path("sites.db"), "rubbish".repeat(1000)).unwrap();
    stage.publish(0, "one");
    let follower = stage.follow(Following::default()).await;
    follower.ready().await;
    assert_eq!(follower.served("s0.test").await.unwrap(), "one");

    stage.applied(stage.publish(1, "other")).await;
    follower.store.writer.lock().execute_batch("UPDATE sites SET routes = x'00'").unwrap();
    assert!(follower.loader.load("s1.test").await.is_err());
    while follower.loader.load("s1.test").await.ok().flatten().is_none() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

#[tokio::test]
async fn objects_that_go_missing_are_fetched_again_and_no_node_is_dropped_meanwhile() {
    let stage = Stage::new();
    let follower = stage.follow(Following::default()).await;
    stage.applied(stage.publish(0, "one")).await;
    let all: Vec<_> =
        stage.world.lock().objects.keys().map(|&digest| stage.object(digest)).collect();
    all.iter().for_each(|object| fs::remove_file(object).unwrap());
    stage.until(|_| all.iter().all(|object| object.exists())).await;
    drop(follower);

    for text in ["runtime", "one"] {
        fs::remove_file(stage.object(Digest::of(text))).unwrap();
    }
    stage.change(|world| (world.down, world.nodes) = (true, Vec::new()));
    let _follower = stage.follow(Following::default()).await;
    assert_eq!(stage.world.lock().nodes, ["n0"]);
    stage.world.lock().down = false;
    stage.until(|_| all.iter().all(|object| object.exists())).await;
}

#[tokio::test]
async fn a_site_that_is_still_being_fetched_holds_back_itself_and_nothing_else() {
    let stage = Stage::new();
    let follower = stage.follow(Following::default()).await;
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
    let last = stage.change(|world| world.view.nodes.push(node(1)));
    stage.until(|world| world.poll.report.serves(last, Some(&site(1).name))).await;
    assert_eq!(follower.served("s0.test").await.unwrap(), "one");
    assert_eq!(follower.served("s1.test").await.unwrap(), "other");
    assert_eq!(stage.world.lock().nodes.len(), 2);
    assert!(!stage.world.lock().poll.report.serves(good + 1, Some(&site(0).name)));
    assert!(!stage.object(Digest::of("two")).exists());

    stage.store("two");
    stage.applied(last).await;
    assert_eq!(follower.served("s0.test").await.unwrap(), "two");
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
        assert_eq!(follower.served("s0.test").await.unwrap(), "one");
    }

    // The old owner's deploy must not answer for a host that has changed hands.
    stage.publish(1, "unusable");
    let version =
        stage.change(|world| world.sites[1].hosts = std::mem::take(&mut world.sites[0].hosts));
    stage.applied(version).await;
    assert_eq!(follower.served("s0.test").await, None);
}

#[tokio::test]
async fn a_later_manifest_asks_for_an_upgrade_and_is_not_waited_for() {
    let stage = Stage::new();
    let for_ever = Following { fetch_timeout: Duration::from_secs(3600), ..Following::default() };
    let follower = stage.follow(for_ever).await;
    stage.applied(stage.publish(0, "one")).await;
    let manifest = stage.store(r#"{"format":999,"files":"of another shape"}"#);
    let version = stage.change(|world| world.sites[0].deploys[0].manifest = manifest);
    stage.applied(version).await;
    let error = follower.deploy(version, &site(0).name, id("one"), None).await.unwrap_err();
    assert!(error.to_string().contains("upgrade Tindra"), "{error}");
}

#[tokio::test]
async fn a_node_is_used_only_once_its_images_are_here() {
    let stage = Stage::new();
    let _follower = stage.follow(Following::default()).await;
    stage.applied(1).await;
    let mut green = node(1);
    green.release.deno = Digest::of("new runtime");
    let version = stage.change(|world| world.view.nodes.push(green));
    stage.until(|world| world.poll.seen == version).await;
    assert_eq!(stage.world.lock().nodes, ["n0"]);
    stage.store("new runtime");
    stage.applied(version).await;
    assert_eq!(stage.world.lock().nodes, ["n0", "n1"]);
}

#[tokio::test]
async fn invalid_and_near_empty_views_change_nothing() {
    let stage = Stage::new();
    let follower =
        stage.follow(Following { doubt: Duration::from_secs(3600), ..Following::default() }).await;
    stage.applied(1).await;
    for nodes in [vec![node(1), node(1)], vec![]] {
        let version = stage.change(|world| world.view.nodes = nodes);
        stage.until(|world| world.poll.seen == version).await;
        assert_eq!(follower.views().borrow().version, 1);
    }
    assert_eq!(stage.world.lock().nodes, ["n0"]);
    stage.applied(stage.change(|world| world.view.nodes = vec![node(2)])).await;
    assert_eq!(stage.world.lock().nodes, ["n2"]);
}

#[tokio::test]
async fn a_cluster_that_has_lost_its_nodes_and_sites_is_believed_only_once_that_lasts() {
    for (doubt, is_believed) in
        [(Duration::from_secs(3600), false), (Duration::from_millis(50), true)]
    {
        let stage = Stage::new();
        stage.change(|world| world.sites = (0..4).map(site).collect());
        let follower = stage.follow(Following { doubt, ..Following::default() }).await;
        stage.applied(stage.publish(0, "one")).await;
        let version = stage.change(|world| {
            (world.view.nodes, world.sites) = Default::default();
            world.basis = Some(Digest::of("restored"));
        });
        stage.until(|world| world.poll.seen == version).await;
        if is_believed {
            stage.applied(version).await;
        }
        assert_eq!(follower.served("s0.test").await.is_none(), is_believed);
        assert_eq!(stage.world.lock().nodes.is_empty(), is_believed);
    }
}

#[tokio::test]
async fn objects_that_no_deploy_needs_are_removed() {
    let stage = Stage::new();
    let (sweep_interval, keep) = (Duration::from_millis(10), vec![Digest::of("kept")]);
    for text in ["kept", "stray"] {
        fs::write(stage.object(Digest::of(text)), text).unwrap();
    }
    let _follower = stage.follow(Following { sweep_interval, keep, ..Following::default() }).await;
    stage.publish(1, "shared");
    for text in ["one", "shared", "two"] {
        stage.applied(stage.publish(0, text)).await;
    }
    let exists = |text| stage.object(Digest::of(text)).exists();
    stage.until(|_| !exists("one") && !exists("stray")).await;
    assert!(["two", "shared", "runtime", "platform", "kept"].into_iter().all(exists));
}

#[tokio::test]
async fn a_failed_call_moves_on_to_the_next_replica() {
    let stage = Stage::new();
    let client =
        ControlClient::new(["gone", "control"].map(|name| Endpoint::unix(stage.path(name))));
    let path = format!("{OBJECTS_PATH}{}", stage.store("7"));
    let get = async || client.get::<u8>(&path).await;
    let mut failures = 0;
    for _ in 0..4 {
        failures += usize::from(get().await.is_err());
    }
    assert!(failures <= 1, "{failures}");

    stage.world.lock().down = true;
    assert!(get().await.is_err());
    stage.world.lock().down = false;
    assert!(get().await.is_err(), "it is the other's turn");
    assert!(get().await.is_ok());
}
