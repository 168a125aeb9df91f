//! Rotations across replicas. `tests/e2e/leaks.rs` has them with real nodes.

use std::{fs, time::Duration};

use serde_json::{Value, json};
use tindra_protocol::api::{Rotation, RotationStep};

use super::{
    eventually,
    rig::{Backend, Rig},
};
use crate::{Control, secrets::MasterKey, store::args};

async fn rotation(rig: &Rig) -> Option<Rotation> {
    rig.admin.get("GET /v1/rotation").await.json()
}

pub(super) async fn a_master_key_waits_for_every_replica_and_leaves_nothing_under_the_old_one(
    mut backend: Backend,
) {
    backend.config.timing.lease = Duration::from_secs(3);
    let rig = backend.start().await;
    rig.add_site("shop").await;
    let set = async |rig: &Rig, name: &str| {
        rig.admin
            .call("PATCH /v1/sites/shop/variables?context=all", json!({ name: "secret" }))
            .await
            .ok()
    };
    set(&rig, "BEFORE").await;
    rig.admin.call("PUT /v1/sites/shop/preview-password", json!({ "password": "p" })).await.ok();

    let (folder, own_file, mut elsewhere) =
        (tempfile::tempdir().unwrap(), backend.config.key_file(), backend.clone());
    let other_file = elsewhere.config.key_file.insert(folder.path().join("master.key")).clone();
    fs::copy(&own_file, &other_file).unwrap();
    let (old, other) = (MasterKey::read(&own_file).unwrap(), elsewhere.start().await);

    rig.admin.call("POST /v1/rotation", json!({ "key": "master-key" })).await.ok();
    let advice = format!("copy the new key to {}.next", other_file.display());
    eventually("the advice", async || {
        rotation(&rig).await.unwrap().waiting_for.concat().contains(&advice)
    })
    .await;
    rig.admin.call("POST /v1/rotation", json!({ "key": "ca" })).await.refused(409, "let that end");
    set(&other, "DURING").await;

    // The replica that began it is replaced.
    rig.control.shutdown().await;
    let rig = backend.start().await;
    assert_eq!(rotation(&rig).await.unwrap().step, RotationStep::Distributing);
    let copy = folder.path().join("copy");
    fs::copy(own_file.with_added_extension("next"), &copy).unwrap();
    fs::rename(copy, other_file.with_added_extension("next")).unwrap();
    eventually("its end", async || rotation(&rig).await.is_none()).await;

    let new = MasterKey::read(&own_file).unwrap();
    assert_ne!(new.fingerprint(), old.fingerprint());
    assert_eq!(MasterKey::read(&other_file).unwrap().text(), new.text());
    assert_eq!(
        MasterKey::read(&own_file.with_added_extension(old.fingerprint())).unwrap().text(),
        old.text()
    );
    let sql = "SELECT variables || context_variables || preview_password FROM sites UNION SELECT value FROM settings";
    let stored: Vec<(String,)> =
        rig.control.store.db().await.unwrap().all(sql, args![]).await.unwrap();
    assert!(stored.iter().all(|(text,)| !text.contains(old.fingerprint())));

    let read: Value =
        backend.start().await.admin.get("GET /v1/sites/shop/variables?context=dev").await.json();
    assert_eq!(read, json!({ "BEFORE": "secret", "DURING": "secret" }));
    fs::write(&other_file, old.text()).unwrap();
    assert!(
        Control::open(elsewhere.config)
            .await
            .err()
            .unwrap()
            .to_string()
            .contains(new.fingerprint())
    );
}
