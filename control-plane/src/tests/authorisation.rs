//! Who may call what.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tindra_protocol::{Digest, fleet::Role};

use super::{
    DEADLINE, eventually,
    rig::{Backend, Caller, at, manifest},
};
use crate::{api, internal, store::args};

/// Each route, and all who may call it. `owner` has the token of the path's site, and `other` another's.
/// A scope, with `manage` for a site's `admin`, stands for every token that includes it.
const PUBLIC: &[(&str, &str)] = &[
    ("GET /v1/openapi.json", "admin owner other joiner forger nobody read"),
    ("GET /v1/audit", "admin"),
    ("GET /v1/sites", "admin owner other read"),
    ("POST /v1/sites", "admin"),
    ("GET /v1/sites/{site}", "admin owner read"),
    ("PUT /v1/sites/{site}/settings", "admin"),
    ("GET /v1/sites/{site}/variables", "admin owner secrets"),
    ("PATCH /v1/sites/{site}/variables", "admin owner secrets"),
    ("PUT /v1/sites/{site}/domains/{host}", "admin manage"),
    ("PUT /v1/sites/{site}/domains/{host}/primary", "admin manage"),
    ("DELETE /v1/sites/{site}/domains/{host}", "admin manage"),
    ("GET /v1/sites/{site}/deploys", "admin owner read"),
    ("PUT /v1/sites/{site}/deploys/{deploy}", "admin owner preview"),
    ("GET /v1/sites/{site}/deploys/{deploy}", "admin owner read"),
    ("DELETE /v1/sites/{site}/deploys/{deploy}", "admin owner preview"),
    ("PUT /v1/sites/{site}/deploys/{deploy}/blobs/{digest}", "admin owner preview"),
    ("POST /v1/sites/{site}/deploys/{deploy}/finish", "admin owner preview"),
    ("POST /v1/sites/{site}/deploys/{deploy}/publish", "admin owner publish"),
    ("POST /v1/sites/{site}/rollback", "admin owner publish"),
    ("POST /v1/sites/{site}/functions/{function}/run", "admin owner publish"),
    ("POST /v1/sites/{site}/purge", "admin owner publish"),
    ("POST /v1/sites/{site}/explain", "admin owner read"),
    ("GET /v1/sites/{site}/logs", "admin owner read"),
    ("GET /v1/sites/{site}/stats", "admin owner read"),
    ("GET /v1/whoami", "admin owner other read"),
    ("GET /v1/tokens", "admin manage"),
    ("POST /v1/tokens", "admin manage"),
    ("DELETE /v1/tokens/{token}", "admin manage"),
    ("POST /v1/join-tokens", "admin"),
    ("GET /v1/cluster", "admin"),
    ("PUT /v1/nodes/{node}/drain", "admin"),
    ("DELETE /v1/nodes/{node}/drain", "admin"),
    ("PUT /v1/nodes/{node}/decommission", "admin"),
    ("DELETE /v1/nodes/{node}/decommission", "admin"),
    ("DELETE /v1/nodes/{node}", "admin"),
    ("GET /v1/admissions", "admin"),
    ("POST /v1/admissions", "admin"),
    ("GET /v1/rotation", "admin"),
    ("POST /v1/rotation", "admin"),
    ("GET /v1/sites/{site}/variable-names", "admin owner read"),
    ("GET /v1/shifts", "admin"),
    ("PUT /v1/regions/{region}/shift", "admin"),
    ("DELETE /v1/regions/{region}/shift", "admin"),
    ("GET /v1/placement", "admin"),
    ("GET /v1/fleets", "admin"),
    ("POST /v1/rollouts", "admin"),
    ("GET /v1/rollouts/{rollout}", "admin"),
    ("POST /v1/rollouts/{rollout}/abort", "admin"),
    ("GET /v1/certificates", "admin"),
    ("PUT /v1/certificates/{host}", "admin"),
    ("DELETE /v1/certificates/{host}", "admin"),
    ("PUT /v1/sites/{site}/aliases/{alias}", "admin owner preview"),
    ("PUT /v1/sites/{site}/preview-password", "admin owner secrets"),
    ("DELETE /v1/sites/{site}/preview-password", "admin owner secrets"),
    ("GET /v1/sites/{site}/forms", "admin owner secrets"),
    ("GET /v1/sites/{site}/forms/{form}/submissions", "admin owner secrets"),
    ("GET /v1/sites/{site}/forms/{form}/export", "admin owner secrets"),
    ("DELETE /v1/sites/{site}/forms/{form}/submissions/{submission}", "admin owner secrets"),
    ("GET /v1/sites/{site}/submissions/{submission}/files/{number}", "admin owner secrets"),
    // Last, since it takes the owner's token with it.
    ("DELETE /v1/sites/{site}", "admin"),
];

const INTERNAL: &[(&str, &str)] = &[
    ("POST /join", "edge agent control stranger"),
    ("POST /renew", "edge agent"),
    ("POST /heartbeat", "agent"),
    ("POST /view", "edge"),
    ("POST /purges", "edge"),
    ("POST /shipments", "edge agent"),
    ("PUT /images/{digest}", "agent"),
    ("GET /images/{digest}", "edge agent"),
    ("GET /data/{id}/blobs", "edge"),
    ("PUT /data/{id}/blobs/{*path}", "edge"),
    ("POST /data/{id}/submissions", "edge"),
    ("GET /blobs/{id}/{digest}", "edge"),
    ("GET /manifests/{id}/{deploy}/{digest}", "edge"),
    ("GET /variables/{digest}", "edge"),
    ("GET /certificates/{digest}", "edge"),
];

#[test]
fn no_route_lacks_a_case() {
    let document = serde_json::to_value(api::routes().into_openapi()).unwrap();
    let methods = |(path, item): (&String, &Value)| {
        let methods = item.as_object().unwrap().keys();
        methods.map(|method| format!("{} {path}", method.to_uppercase())).collect::<Vec<_>>()
    };
    let routes: BTreeSet<_> =
        document["paths"].as_object().unwrap().iter().flat_map(methods).collect();
    assert_eq!(routes, PUBLIC.iter().map(|case| case.0.to_owned()).collect());

    let mut paths: Vec<_> = internal::table().into_iter().map(|route| route.0).collect();
    let mut cases: Vec<_> = INTERNAL.iter().map(|case| case.0.split_once(' ').unwrap().1).collect();
    paths.sort();
    cases.sort_unstable();
    assert_eq!(paths, cases);
}

pub(super) async fn every_route_admits_only_those_that_its_case_names(backend: Backend) {
    let rig = backend.start().await;
    rig.add_site("shop").await;
    rig.add_site("blog").await;
    let joiner = rig.control.join_token(Role::Agent, DEADLINE).await.unwrap().secret;
    let scoped = async |scope| {
        rig.token(json!({ "sites": { "names": ["blog", "shop"], "scopes": [scope] } })).await.0
    };
    let public = [
        ("nobody", Caller::Api(rig.api, None)),
        ("forger", Caller::Api(rig.api, Some(format!("tindra_{}", Digest::of("guess"))))),
        ("joiner", Caller::Api(rig.api, Some(joiner))),
        ("other", rig.token(json!({ "site": "blog" })).await.0),
        ("owner", rig.token(json!({ "site": "shop" })).await.0),
        ("read", scoped("read").await),
        ("read preview", scoped("preview").await),
        ("read preview publish", scoped("publish").await),
        ("read secrets", scoped("secrets").await),
        ("read preview publish secrets manage", scoped("admin").await),
        ("admin", rig.admin.clone()),
    ];
    let internal = [
        ("stranger", rig.stranger()),
        ("control", rig.holder_of(&rig.control.authority.credentials)),
        ("agent", rig.member(Role::Agent, "a").await),
        ("edge", rig.member(Role::Edge, "e").await),
    ];
    let listed: Value = public[3].1.get("GET /v1/sites").await.json();
    assert!(listed[0]["name"] == "blog" && listed[1].is_null(), "{listed}");

    let blobs = &[
        ("GET /api/v1/blobs/{site}", "admin owner secrets"),
        ("GET /api/v1/signed-blobs/a:00", ""),
    ];
    for (cases, callers) in
        [(&blobs[..], &public[..]), (PUBLIC, &public[..]), (INTERNAL, &internal[..])]
    {
        for (route, allowed) in cases {
            let line = route.replace("{site}", "shop").replace(['{', '}'], "");
            for (name, caller) in callers {
                let reply = caller.get(&line).await;
                let admitted = !matches!(reply.status, 401 | 403);
                let expected =
                    allowed.split(' ').any(|allowed| name.split(' ').any(|name| name == allowed));
                assert_eq!(admitted, expected, "{name}: {route}: {reply:?}");
                assert!(reply.status < 500 && !reply.text.contains("no such route"), "{reply:?}");
            }
        }
    }
    rig.admin.get("GET /variables/digest").await.refused(404, "no such route");
}

pub(super) async fn tokens_are_hashed_and_end_when_revoked_or_expired(backend: Backend) {
    let rig = backend.start().await;
    let first: Value = rig.admin.get("GET /v1/tokens").await.json();
    let revoke_first = format!("DELETE /v1/tokens/{}", first[0]["id"].as_str().unwrap());
    rig.admin.get(&revoke_first).await.refused(409, "last admin token");

    let (second, _) = rig.token(json!("admin")).await;
    let Caller::Api(_, Some(secret)) = &second else { unreachable!() };
    let mut db = rig.control.store.db().await.unwrap();
    let sql = "SELECT id || hash || name || scope FROM tokens UNION SELECT detail FROM audit";
    let stored: String =
        db.all::<(String,)>(sql, args![]).await.unwrap().into_iter().map(|row| row.0).collect();
    assert!(stored.contains(&Digest::of(secret).to_string()) && !stored.contains(&secret[7..]));

    let other_replica = backend.start().await;
    second.get(&revoke_first).await.ok();
    other_replica.admin.get("GET /v1/sites").await.refused(401, "revoked");

    let brief = json!({ "name": "brief", "scope": "admin", "ttl_seconds": 1 });
    let brief: Value = second.call("POST /v1/tokens", brief).await.json();
    let brief = Caller::Api(rig.api, brief["secret"].as_str().map(Into::into));
    eventually("expiry", async || brief.get("GET /v1/sites").await.status == 401).await;
    let endless = json!({ "name": "x", "scope": "admin", "ttl_seconds": u64::MAX });
    second.call("POST /v1/tokens", endless).await.refused(400, "100 years");
}

pub(super) async fn a_sites_admin_manages_only_tokens_within_their_own(backend: Backend) {
    let rig = backend.start().await;
    for site in ["shop", "blog", "wiki"] {
        rig.add_site(site).await;
    }
    let sites = |names: &[&str], scope| json!({ "sites": { "names": names, "scopes": [scope] } });
    let new =
        json!({ "name": "team", "scope": sites(&["shop", "blog"], "admin"), "ttl_seconds": 3600 });
    let team: Value = rig.admin.call("POST /v1/tokens", new).await.json();
    let caller = Caller::Api(rig.api, team["secret"].as_str().map(Into::into));
    let create = async |scope: Value| {
        caller.call("POST /v1/tokens", json!({ "name": "x", "scope": scope })).await
    };
    for scope in [json!("admin"), json!({ "site": "wiki" }), sites(&["shop", "wiki"], "read")] {
        create(scope).await.refused(403, "own sites");
    }
    create(sites(&[], "read")).await.refused(400, "from 1 to");
    let made: Value = create(sites(&["blog"], "preview")).await.json();
    assert_eq!(made["token"]["expires_at"], team["token"]["expires_at"]);

    let (_, outsider) = rig.token(json!({ "site": "wiki" })).await;
    caller.get(&format!("DELETE /v1/tokens/{outsider}")).await.refused(404, "no valid token");
    assert_eq!(caller.get("GET /v1/tokens").await.json::<Vec<Value>>().len(), 2);

    // A preview in production's context would run with its secrets.
    let previewer = Caller::Api(rig.api, made["secret"].as_str().map(Into::into));
    for (context, production) in [("production", false), ("deploy-preview", true)] {
        let new =
            json!({ "manifest": manifest(&["a"]), "context": context, "production": production });
        previewer.call(&at("PUT", "blog", 1, ""), new).await.refused(403, "`publish`");
    }

    rig.admin.get("DELETE /v1/sites/blog").await.ok();
    rig.add_site("blog").await;
    caller.get("GET /v1/sites/blog").await.refused(403, "shop alone");
    previewer.get("GET /v1/sites/blog").await.refused(401, "revoked");
}

pub(super) async fn a_follower_gets_nothing_once_its_token_is_revoked(backend: Backend) {
    let rig = backend.start().await;
    rig.add_site("shop").await;
    let (owner, id) = rig.token(json!({ "site": "shop" })).await;
    let revoke = async {
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        rig.admin.get(&format!("DELETE /v1/tokens/{id}")).await.ok();
    };
    let (page, ()) =
        tokio::join!(owner.get("GET /v1/sites/shop/logs?after=start&wait=2500"), revoke);
    page.refused(401, "revoked");
}
