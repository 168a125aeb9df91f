//! One replica's life, from opening to shutdown.

use std::{sync::Arc, time::Duration};

use tindra_net::{Listener, error_chain};
use tindra_protocol::{
    api::Scope,
    fleet::{JoinToken, Role},
};
use tokio::{
    net::TcpListener,
    sync::{SetOnce, watch},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Config, Control, Error, Result, acme, api,
    authority::Authority,
    clock, console,
    control::State,
    data::SiteData,
    deploys::{self, Outlines, Uploads},
    http, internal,
    keyring::Keyring,
    objects::Objects,
    registry,
    reports::Reports,
    responses::ResponseCounts,
    rollout, rotation, schedules,
    secrets::{self, MasterKey},
    store::Store,
    survey,
    telemetry::{self, Telemetry},
    tokens,
};

/// The audit log's name for what a replica does unasked.
const SELF_ACTOR: &str = "control plane";

impl Control {
    /// Opens the store and starts the background work. If the store has no admin token, one is made and
    /// written to `admin.token` in the data folder.
    pub async fn open(config: Config) -> Result<Self> {
        config.create_data_dir()?;
        let api_tls = config.api_tls.as_ref().map(http::acceptor).transpose()?;
        let store = Store::open(&config).await?;
        let telemetry = Telemetry::open(&config).await?;
        let objects = Objects::open(&config).await?;
        let data = SiteData::open(&config, objects.clone()).await?;

        let mut tx = store.write().await?;
        let key_file = config.key_file();
        if !key_file.exists() {
            if Authority::exists(&mut tx).await? {
                let cause = "the database is in use, so copy the master.key that it was made with";
                return Err(Error::file("find", &key_file, cause));
            }
            MasterKey::create(&key_file)?;
        }
        let keys = Keyring::read(key_file)?;
        let replica = hex::encode(secrets::random::<6>());
        let authority =
            Authority::open(&mut tx, &keys, &replica, config.timing.certificate).await?;
        if !tx.valid_tokens(clock::now()).await?.iter().any(|token| token.scope == Scope::Admin) {
            tokens::add_admin_token(&config, &mut tx, SELF_ACTOR, "first admin").await?;
        }

        let control = Self(Arc::new(State {
            config,
            replica,
            store,
            telemetry,
            data,
            objects,
            keys,
            authority,
            snapshot: watch::Sender::default(),
            reports: Reports::default(),
            outlines: Outlines::default(),
            uploads: Uploads::default(),
            responses: ResponseCounts::default(),
            internal_address: SetOnce::new(),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
            api_tls,
        }));
        control.publish_start(tx).await?;
        control.report_self();
        control.reports.exchange(&control.store, &control.authority.current().trust).await?;
        control.start_background_work();
        Ok(control)
    }

    fn start_background_work(&self) {
        self.spawn(self.clone().follow_store());
        self.spawn(self.clone().renew_own_certificate());
        self.spawn(survey::run(self.clone()));
        self.lead("registry", registry::review_for_ever);
        self.lead("rollouts", rollout::drive_for_ever);
        self.lead("canaries", deploys::canary::drive_for_ever);
        self.lead("rotations", rotation::drive_for_ever);
        if self.config.acme.is_some() {
            self.lead("certificates", acme::renew_for_ever);
        }
        self.lead("schedules", schedules::fire_for_ever);
        self.lead("collector", deploys::collect_for_ever);
        self.lead("logs", telemetry::sweep_for_ever);
        if let Some(url) = self.config.database.clone() {
            let (control, pause) = (self.clone(), self.config.timing.lease / 4);
            self.spawn(
                async move { control.telemetry.followers.listen_for_ever(&url, pause).await },
            );
        }
    }

    /// Lets machines join as `role` for `ttl`.
    pub async fn join_token(&self, role: Role, ttl: Duration) -> Result<JoinToken> {
        Ok(tokens::add_join_token(self, SELF_ACTOR, role, ttl).await?.token)
    }

    /// Serves both listeners until [`Self::shutdown`].
    pub async fn serve(self, api: TcpListener, internal: TcpListener) {
        tokio::join!(self.clone().serve_api(api), self.serve_internal(internal));
    }

    /// Serves the public API until [`Self::shutdown`].
    pub async fn serve_api(self, listener: TcpListener) {
        let tls = self.api_tls.clone();
        let routes = console::routes().merge(api::routes()).merge(api::blobs::routes());
        http::serve_public(self, routes, listener, tls).await;
    }

    /// Serves edges and agents until [`Self::shutdown`].
    pub async fn serve_internal(self, listener: TcpListener) {
        if let Ok(address) = listener.local_addr() {
            _ = self.internal_address.set(address);
        }
        let listener = Listener::open_tls(listener, &self.authority.credentials);
        http::serve_internal(self, internal::routes(), listener).await;
    }

    /// Ends every call and all background work, and hands over this replica's leases. Callers repeat
    /// what was cut short, as they would after a crash.
    pub async fn shutdown(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        let hand_over = async {
            let released = async { self.store.db().await?.release_leases(&self.replica).await };
            if let Err(error) = released.await {
                tracing::warn!("cannot release the leases: {}", error_chain(&error));
            }
            self.store.close().await;
            self.data.store.close().await;
            self.telemetry.store.close().await;
        };
        _ = tokio::time::timeout(self.config.timing.lease, hand_over).await;
    }

    async fn follow_store(self) {
        let mut failing = false;
        loop {
            let tick = self.config.timing.tick;
            tokio::time::sleep(if failing { clock::jittered(tick * 8) } else { tick }).await;
            self.report_self();
            let result = self.catch_up().await;
            match &result {
                Ok(()) if failing => tracing::info!("the database answers again"),
                Err(error) if !failing => tracing::warn!("{}", error_chain(error)),
                _ => {}
            }
            failing = result.is_err();
        }
    }

    async fn renew_own_certificate(self) {
        loop {
            tokio::time::sleep(self.config.timing.certificate / 3).await;
            if let Err(error) = self.authority.renew_own() {
                tracing::error!("cannot renew the control plane's certificate: {error}");
            }
        }
    }
}
