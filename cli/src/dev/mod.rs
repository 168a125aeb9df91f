//! `tindra dev`: an edge and an agent in one process, and one site that follows its folder.

mod flags;
mod listeners;
mod node;
mod reload;
mod versions;

use std::{sync::Arc, time::Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tindra_agent::{Agent, Chosen};
use tindra_cluster::ControlClient;
use tindra_control::LocalData;
use tindra_daemon::{DataDir, Inheritance, Service, blocking, log};
use tindra_edge::{Edge, Hosts};
use tindra_net::Workers;
use tindra_protocol::{FunctionLimits, Limits, Release};

pub(crate) use self::flags::Flags;
use self::{listeners::Listeners, node::DevNode, reload::Reloader, versions::Versions};
use crate::project::Project;

pub(crate) fn run(flags: Flags) -> Result<()> {
    flags.monitor.set_log_format();
    let inheritance = Inheritance::from_manager()?;
    tindra_daemon::run(async |mut stop| {
        let service = Service::start(inheritance, flags.monitor.metrics_listen)?;
        let mut dev = Dev::listen(flags, service)?;
        let result = stop.or(dev.build_and_follow()).await.unwrap_or(Ok(()));
        // A second signal skips the wait.
        stop.or(dev.shut_down(result.as_ref().err())).await;
        result
    })
}

struct Dev {
    flags: Flags,
    project: Project,
    data: DataDir,
    url: String,
    edge: Edge,
    reloader: Arc<Reloader>,
    service: Service,
    workers: Workers,
    agent: Option<Agent>,
    ready: bool,
}

impl Dev {
    /// Takes requests, which wait at the gate until there is a version to serve.
    fn listen(flags: Flags, service: Service) -> Result<Self> {
        let mut project = Project::open(&flags.dir, flags.site.clone())?;
        project.publish = flags.publish.clone();
        project.region = flags.edge.region.clone();
        let Listeners { http, https } = Listeners::bind(&flags, &service.sockets)?;
        let data = match &flags.data_dir {
            Some(given) => DataDir::open(given)?,
            // Not one for each site: these few are reused, and already hold the runtime image.
            None => DataDir::first_unused(&tindra_images::cache_dir().join("dev"))?,
        };
        let https =
            https.map(|listener| anyhow::Ok((listener, flags.tls.load(&data)?))).transpose()?;

        let mut config = flags.edge.config(&data, data.endpoint("edge"), &flags.egress())?;
        config.service_key = data.key(config.service_key)?;
        let workers =
            Workers::start("worker", config.sizes.workers).context("cannot start threads")?;
        config.shared_workers = Some(workers.clone());
        let edge = Edge::new(config)?;
        service.monitor.add(edge.clone());
        let reloader = Arc::<Reloader>::default();
        edge.set_gate(reloader.clone().gate());

        let url = format!("http://{}", http.local_addr()?);
        log::print(format_args!("Listening on {url}"));
        tokio::spawn(edge.clone().serve(http, None));
        if let Some((listener, tls)) = https {
            log::print(format_args!("Listening on https://{}", listener.local_addr()?));
            tokio::spawn(edge.clone().serve(listener, Some(tls)));
        }
        if let Some(url) = &service.metrics {
            log::print(format_args!("Metrics on {url}"));
        }
        Ok(Self {
            flags,
            project,
            data,
            url,
            edge,
            reloader,
            service,
            workers,
            agent: None,
            ready: false,
        })
    }

    async fn build_and_follow(&mut self) -> Result<()> {
        let began = Instant::now();
        let (project, choice) = (self.project.clone(), self.flags.isolation.choice());
        let init = tindra_agent::init_program()?;
        let (chosen, deno) = blocking({
            let init = init.clone();
            move || Ok((choice.choose(init, None)?, project.deno()?))
        })
        .await?;

        let mut options = self.project.options(deno.clone(), self.data.objects());
        options.is_dev = true;
        options.exclude.extend(self.data.contents());
        let limits = self.flags.limits.apply(Limits::default());
        let mut versions = Versions::new(
            self.project.clone(),
            options,
            self.edge.clone(),
            self.serve_site_data().await?,
            self.url.clone(),
            limits,
            self.flags.function_limits.apply(FunctionLimits::default()),
        );
        let (objects, own_init, own_deno) = (self.data.objects(), init.clone(), deno.clone());
        let ((first, mut versions), release) = tokio::try_join!(
            blocking(move || Ok((versions.build()?, versions))),
            blocking(move || Ok(tindra_images::release(&own_deno, &own_init, &objects)?)),
        )?;
        let agent = self.start_agent(chosen, release).await?;
        let mut node = DevNode {
            edge: self.edge.clone(),
            endpoint: self.data.endpoint("agent").in_process(agent.handler()),
            release,
            configured_node: self.flags.node.clone(),
            deno,
            init,
            objects: self.data.objects(),
        };
        let (first, node) =
            blocking(move || node.equip_for(&first.manifest).map(|()| (first, node))).await?;

        if first.has_functions() {
            self.edge.prepare(&first.deploy).await?;
        }
        self.service.monitor.add(agent);

        let summary = first.summary();
        versions.publish(first, node.release);
        let node = Arc::new(Mutex::new(node));
        let shared = node.clone();
        self.edge.on_missing_transformer(move || {
            let node = shared.clone();
            Box::pin(async move {
                if let Err(error) = blocking(move || node.lock().equip_for_images()).await {
                    tracing::error!("cannot set up the image service: {error:#}");
                }
            })
        });
        self.edge.resume_jobs();
        self.ready = true;
        self.service.serving();
        tracing::info!("Ready in {} ms: {summary}", began.elapsed().as_millis());
        self.reloader.run(versions, node).await
    }

    /// The site's Blobs and form submissions outlast the run, whichever data folder the next one gets.
    async fn serve_site_data(&self) -> Result<LocalData> {
        let (id, endpoint) = (self.project.id(), self.data.endpoint("data"));
        let parent = self
            .flags
            .data_dir
            .as_ref()
            .map_or_else(tindra_images::cache_dir, |_| self.data.state());
        let data = LocalData::open(parent.join("site-data").join(&id), &id).await?;
        tokio::spawn(
            data.clone().serve(endpoint.listen().context("cannot make the store's socket")?),
        );
        self.edge.set_store(ControlClient::new([endpoint]));
        Ok(data)
    }

    async fn start_agent(&mut self, chosen: Chosen, release: Release) -> Result<Agent> {
        let config = |isolation| {
            let (defaults, egress) =
                (tindra_agent::Config::new(self.data.agent(), isolation), self.flags.egress());
            tindra_agent::Config {
                workers: self.flags.edge.workers.count(),
                shared_workers: Some(self.workers.clone()),
                egress: egress.policy(),
                name_servers: egress.name_server,
                ..self.flags.agent.apply(defaults)
            }
        };
        let logs = |_: &_, line| log::function_log(&line);
        // With no second choice, preparing the site shows soon enough whether guests boot.
        let agent = match chosen.fallback {
            Some(_) => {
                Agent::start_checked(chosen, release, self.data.objects(), config, logs).await?
            }
            None => Agent::start(config(chosen.isolation), logs).await?,
        };
        self.agent = Some(agent.clone());
        agent.set_local_edge(self.edge.in_process())?;
        Ok(agent)
    }

    async fn shut_down(&mut self, failure: Option<&anyhow::Error>) {
        self.service.stopping();
        if !self.ready {
            let why = failure.map_or("tindra dev was stopped".into(), |error| format!("{error:#}"));
            self.edge.publish_build_failure(&Hosts::Any, &why);
        }
        self.reloader.give_up();
        self.edge.shutdown(self.flags.shutdown_grace).await;
        if let Some(agent) = self.agent.take() {
            agent.shutdown().await;
        }
    }
}
