//! One replica: what it holds, and its life from opening to shutdown.

use std::{net::SocketAddr, ops::Deref, sync::Arc, time::Duration};

use tindra_net::{Listener, error_chain};
use tindra_protocol::{
    api::Scope,
    fleet::{JoinToken, Role},
};
use tokio::{
    net::TcpListener,
    sync::{SetOnce, watch},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Config, Error, Result, acme, api,
    authority::Authority,
    clock,
    deploys::{self, Outlines, Uploads},
    http, internal,
    metrics::Answers,
    objects::Objects,
    pulses::Pulses,
    registry, rollout,
    secrets::{self, MasterKey},
    snapshot::Snapshot,
    store::{Store, Tx},
    telemetry::{self, Telemetry},
};

/// In the data folder, with the secret of the last token that was made unasked.
pub const ADMIN_TOKEN_FILE: &str = "admin.token";
/// The audit log's name for what a replica does unasked.
const SELF_ACTOR: &str = "control plane";

/// A replica of the control plane. Cheap to clone.
#[derive(Clone)]
pub struct Control(Arc<State>);

/// What a replica's handlers and background work share. Nothing in it is public.
pub struct State {
    pub(crate) config: Config,
    /// This run of this replica.
    pub(crate) replica: String,
    pub(crate) store: Store,
    pub(crate) telemetry: Telemetry,
    pub(crate) objects: Objects,
    pub(crate) key: MasterKey,
    pub(crate) authority: Authority,
    pub(crate) snapshot: watch::Sender<Arc<Snapshot>>,
    pub(crate) pulses: Pulses,
    pub(crate) outlines: Outlines,
    pub(crate) uploads: Uploads,
    pub(crate) answers: Answers,
    /// Where edges and agents call.
    pub(crate) internal_address: SetOnce<SocketAddr>,
    pub(crate) stopping: CancellationToken,
    pub(crate) tasks: TaskTracker,
    api_tls: Option<TlsAcceptor>,
}

impl Deref for Control {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

impl Control {
    /// Opens the store and starts the background work. If the store has no admin token, one is made and
    /// written to `admin.token` in the data folder.
    pub async fn open(config: Config) -> Result<Self> {
        config.create_data_dir()?;
        let api_tls = config.api_tls.as_ref().map(http::acceptor).transpose()?;
        let store = Store::open(&config).await?;
        let telemetry = Telemetry::open(&config).await?;
        let objects = Objects::open(&config).await?;

        let mut tx = store.write().await?;
        let key_file = config.key_file();
        if !key_file.exists() {
            if Authority::exists(&mut tx).await? {
                let cause = "the database is in use, so copy the master.key that it was made with";
                return Err(Error::file("find", &key_file, cause));
            }
            MasterKey::create(&key_file)?;
        }
        let key = MasterKey::read(&key_file)?;
        let replica = hex::encode(secrets::random::<6>());
        let authority = Authority::open(&mut tx, &key, &replica, config.timing.certificate).await?;
        if !tx.valid_tokens(clock::now()).await?.iter().any(|token| token.scope == Scope::Admin) {
            api::add_admin_token(&config, &mut tx, SELF_ACTOR, "first admin").await?;
        }

        let control = Self(Arc::new(State {
            config,
            replica,
            store,
            telemetry,
            objects,
            key,
            authority,
            snapshot: watch::Sender::default(),
            pulses: Pulses::default(),
            outlines: Outlines::default(),
            uploads: Uploads::default(),
            answers: Answers::default(),
            internal_address: SetOnce::new(),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
            api_tls,
        }));
        // The view depends on the configuration, which may have changed.
        control.publish(tx).await?;
        control.pulses.exchange(&control.store).await?;
        control.start_background_work();
        Ok(control)
    }

    fn start_background_work(&self) {
        self.spawn(self.clone().follow_store());
        self.spawn(self.clone().renew_own_certificate());
        self.lead("registry", registry::review_for_ever);
        self.lead("rollouts", rollout::drive_for_ever);
        if self.config.acme.is_some() {
            self.lead("certificates", acme::renew_for_ever);
        }
        self.lead("collector", deploys::collect_for_ever);
        self.lead("logs", telemetry::sweep_for_ever);
        if let Some(url) = self.config.database.clone() {
            self.spawn(telemetry::listen_for_ever(self.clone(), url));
        }
    }

    /// Lets machines join as `role` for `ttl`.
    pub async fn join_token(&self, role: Role, ttl: Duration) -> Result<JoinToken> {
        Ok(api::add_join_token(self, SELF_ACTOR, role, ttl).await?.token)
    }

    /// Serves both listeners until [`Self::shutdown`].
    pub async fn serve(self, api: TcpListener, internal: TcpListener) {
        tokio::join!(self.clone().serve_api(api), self.serve_internal(internal));
    }

    /// Serves the public API until [`Self::shutdown`].
    pub async fn serve_api(self, listener: TcpListener) {
        let tls = self.api_tls.clone();
        http::serve_public(self, api::routes(), listener, tls).await;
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
            self.telemetry.store.close().await;
        };
        _ = tokio::time::timeout(self.config.timing.lease, hand_over).await;
    }

    /// Runs `work` until it ends or the replica stops.
    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(work));
    }

    /// Commits a change that edges must see, and returns the version of the view that has it.
    pub(crate) async fn publish(&self, mut tx: Tx) -> Result<u64> {
        let version = tx.next_version().await?;
        let snapshot = Snapshot::read(self, &mut tx).await?;
        tx.commit().await?;
        self.adopt(snapshot);
        Ok(version)
    }

    /// At most a tick behind the store, and never behind this replica's own changes.
    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.borrow().clone()
    }

    fn adopt(&self, snapshot: Snapshot) {
        self.snapshot.send_if_modified(|current| {
            let newer = snapshot.version > current.version;
            if newer {
                *current = Arc::new(snapshot);
            }
            newer
        });
    }

    /// Takes in what other replicas have changed and heard. While nothing changes it is two reads.
    pub(crate) async fn catch_up(&self) -> Result<()> {
        self.pulses.exchange(&self.store).await?;
        self.catch_up_with_view().await
    }

    pub(crate) async fn catch_up_with_view(&self) -> Result<()> {
        if self.store.db().await?.version().await? > self.snapshot().version {
            self.adopt(Snapshot::read(self, &mut self.store.write().await?).await?);
        }
        Ok(())
    }

    async fn follow_store(self) {
        let mut failing = false;
        loop {
            let tick = self.config.timing.tick;
            tokio::time::sleep(if failing { clock::jittered(tick * 8) } else { tick }).await;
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
