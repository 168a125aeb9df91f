use std::{
    fs,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use futures_util::future::join_all;
use http::{HeaderValue, Response};
use parking_lot::Mutex;
use tempfile::TempDir;
use tindra_images::Tree;
use tindra_net::{Endpoint, body, serve_http1};

use super::*;
use crate::edges::Edges;

/// A node, and an edge that answers every request with `served`.
struct Rig {
    dir: TempDir,
    images: Images,
    edge: Arc<Edge>,
    served: Arc<Mutex<Vec<u8>>>,
    requests: Arc<AtomicUsize>,
}

impl Rig {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let endpoint = Endpoint::unix(dir.path().join("edge.sock"));
        let listener = endpoint.listen().unwrap();
        let (served, requests) = (Arc::<Mutex<Vec<u8>>>::default(), Arc::<AtomicUsize>::default());
        let shared = (served.clone(), requests.clone());
        tokio::spawn(async move {
            loop {
                let (served, requests) = shared.clone();
                tokio::spawn(serve_http1(listener.accept().await, move |_| {
                    requests.fetch_add(1, SeqCst);
                    std::future::ready(Response::new(body::full(served.lock().clone())))
                }));
            }
        });
        let edge =
            Edges::default().at(&HeaderValue::try_from(endpoint.to_string()).unwrap()).unwrap();
        let store = Arc::new(Store::open(dir.path(), u64::MAX).unwrap());
        Self {
            dir,
            images: Images::new(store, true, Duration::from_secs(60)),
            edge,
            served,
            requests,
        }
    }

    fn serve_an_image(&self) -> Digest {
        let mut tree = Tree::new();
        tree.add_bytes("index.js", b"code".to_vec()).unwrap();
        let digest = tree.publish(self.dir.path()).unwrap();
        *self.served.lock() = fs::read(self.dir.path().join(digest.to_string())).unwrap();
        digest
    }

    fn files_left(&self) -> usize {
        ["store", "scratch"]
            .map(|name| fs::read_dir(self.dir.path().join(name)).unwrap().count())
            .iter()
            .sum()
    }
}

#[tokio::test]
async fn a_thousand_waiters_share_one_fetch() {
    let rig = Rig::new();
    let digest = rig.serve_an_image();
    for tree in join_all((0..1000).map(|_| rig.images.get(digest, Form::Tree, &rig.edge))).await {
        assert_eq!(fs::read(tree.unwrap().join("index.js")).unwrap(), b"code");
    }
    rig.images.get(digest, Form::Tree, &rig.edge).await.unwrap();
    assert_eq!(rig.requests.load(SeqCst), 1);
}

#[tokio::test]
async fn a_flipped_byte_publishes_nothing_and_is_not_remembered() {
    let rig = Rig::new();
    let digest = rig.serve_an_image();
    rig.served.lock()[2000] ^= 1;
    let failure = rig.images.get(digest, Form::Device, &rig.edge).await.unwrap_err();
    assert_eq!((failure.code, rig.files_left()), (ErrorCode::ImageCorrupt, 0));

    rig.serve_an_image();
    rig.images.get(digest, Form::Device, &rig.edge).await.unwrap();
}

#[tokio::test]
async fn the_right_digest_does_not_make_an_image() {
    let rig = Rig::new();
    *rig.served.lock() = vec![7; 8192];
    let failure = rig.images.get(Digest::of([7; 8192]), Form::Tree, &rig.edge).await.unwrap_err();
    assert_eq!((failure.code, rig.files_left()), (ErrorCode::ImageCorrupt, 0));
}

#[tokio::test]
async fn a_device_is_whole_huge_pages_and_a_functions_has_the_size_of_its_class() {
    let rig = Rig::new();
    let device = rig.images.get(rig.serve_an_image(), Form::Device, &rig.edge).await.unwrap();
    assert_eq!(fs::metadata(&*device).unwrap().len(), 2 << 20);
    let device = rig.images.get(rig.serve_an_image(), Form::PaddedDevice, &rig.edge).await.unwrap();
    assert_eq!(fs::metadata(&*device).unwrap().len(), 16 << 20);
    assert_eq!([16 << 20, (16 << 20) + 1].map(size_class), [16 << 20, 64 << 20]);
}

#[tokio::test]
async fn an_image_that_an_earlier_agent_stored_is_used_only_if_it_is_whole() {
    for (form, inside) in [(Form::Tree, Some("index.js")), (Form::PaddedDevice, None)] {
        let rig = Rig::new();
        let digest = rig.serve_an_image();
        let after_restart = async || {
            let store = Arc::new(Store::open(rig.dir.path(), u64::MAX).unwrap());
            let images = Images::new(store, true, Duration::from_secs(60));
            let image = images.get(digest, form, &rig.edge).await.unwrap();
            inside.map_or(image.to_path_buf(), |name| image.join(name))
        };
        let file = after_restart().await;
        let whole = fs::read(after_restart().await).unwrap();
        assert_eq!(rig.requests.load(SeqCst), 1);

        // As a failing disk would, it leaves the file's time alone.
        let sealed_at = fs::metadata(&file).unwrap().modified().unwrap();
        fs::remove_file(&file).unwrap();
        fs::write(&file, [b"x", &whole[1..]].concat()).unwrap();
        for path in [&file, file.parent().unwrap()] {
            File::open(path).unwrap().set_modified(sealed_at).unwrap();
        }
        assert!(fs::read(after_restart().await).unwrap() == whole);
        assert_eq!(rig.requests.load(SeqCst), 2);
    }
}
