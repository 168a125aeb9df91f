//! Turns the site's folder into the edge's next deploy, and clears away the old ones.

use std::{
    collections::{HashSet, VecDeque},
    path::PathBuf,
};

use anyhow::Result;
use tindra_control::LocalData;
use tindra_daemon::data_dir;
use tindra_edge::{Deploy, DeploySpec, Edge};
use tindra_protocol::{
    Digest, FunctionLimits, Limits, Release, Variables,
    manifest::{Manifest, Trigger},
};
use tindra_site::{Build, Builder, Options};

use crate::{
    findings,
    project::{self, Project},
};

/// Versions whose objects stay, for requests that began before an edit.
const KEPT: usize = 3;

pub(super) struct Version {
    pub(super) deploy: Deploy,
    pub(super) manifest: Manifest,
    variables: Variables,
}

impl Version {
    pub(super) fn has_functions(&self) -> bool {
        self.manifest.images().next().is_some()
    }

    pub(super) fn summary(&self) -> String {
        project::summary(&self.manifest)
    }
}

pub(super) struct Versions {
    project: Project,
    builder: Builder,
    edge: Edge,
    data: LocalData,
    objects: PathBuf,
    url: String,
    limits: Limits,
    function_limits: FunctionLimits,
    /// The names of findings that are not shown.
    accept: Vec<String>,
    /// Newest first.
    published: VecDeque<Version>,
    /// The last build's, which are not repeated.
    warnings: Vec<String>,
}

impl Versions {
    pub(super) fn new(
        project: Project,
        options: Options,
        edge: Edge,
        data: LocalData,
        url: String,
        limits: Limits,
        function_limits: FunctionLimits,
    ) -> Self {
        let (objects, accept) = (options.objects.clone(), options.accept.clone());
        let mut builder = Builder::new(&project.dir, options);
        builder.watch(project.env_file());
        Self {
            project,
            builder,
            edge,
            data,
            objects,
            url,
            limits,
            function_limits,
            accept,
            published: VecDeque::new(),
            warnings: Vec::new(),
        }
    }

    /// Whether anything has changed since the last build began. It does not block.
    pub(super) fn is_stale(&mut self) -> bool {
        self.builder.is_stale()
    }

    pub(super) fn build(&mut self) -> Result<Version> {
        let (variables, build) = self.build_with_variables()?;
        let build = project::with_routing_findings(build)?;
        let without_geo =
            build.manifest.finding_without_geo().filter(|_| self.edge.traffic().lacks_geo);
        let findings = build.manifest.findings.iter().chain(&without_geo);
        let findings = findings.filter(|finding| !finding.is_accepted(&self.accept));
        let findings =
            findings.map(|it| format!("this would stop a deploy: {}", findings::describe(it)));
        let scheduled = (build.manifest.serverless.iter())
            .filter(|(_, function)| matches!(function.trigger, Trigger::Schedule(_)))
            .map(|(name, _)| format!("schedules do not fire here; to run `{name}`, ask for /.netlify/functions/{name}"));
        let warnings: Vec<_> = build
            .warnings
            .iter()
            .map(ToString::to_string)
            .chain(findings)
            .chain(scheduled)
            .collect();
        for warning in warnings.iter().filter(|warning| !self.warnings.contains(warning)) {
            tracing::warn!("{warning}");
        }
        self.warnings = warnings;

        let mut spec = DeploySpec::new(self.project.name.clone(), build.manifest.clone());
        spec.variables = variables.clone();
        spec.limits = self.limits;
        spec.function_limits = self.function_limits;
        spec.upstream = self.project.upstream();
        spec.server_timing = true;
        spec.about.site_id = self.project.id();
        spec.about.site_url = self.url.clone();
        spec.about.deploy_context = self.project.context().into();
        // The same site is the same deploy, so that its snapshot outlasts a restart.
        spec.about.deploy_id = Digest::of(serde_json::to_vec(&build.manifest)?).short();
        let begin =
            self.data.begin_deploy(&spec.about.deploy_id, &build.manifest.blobs, &self.objects);
        tokio::runtime::Handle::current().block_on(begin)?;
        Ok(Version { deploy: self.edge.compile(spec)?, manifest: build.manifest, variables })
    }

    /// A build forgets all earlier edits. So it runs even when the variables are bad, and again if they
    /// were edited just after they were read.
    fn build_with_variables(&mut self) -> Result<(Variables, Build)> {
        let mut variables = self.project.variables(&self.url);
        loop {
            if let Ok(variables) = &variables {
                self.builder.set_variables(variables.clone());
            }
            let build = self.builder.build();
            let now = self.project.variables(&self.url);
            if now.as_ref().ok() == variables.as_ref().ok() {
                return Ok((now?, build?));
            }
            variables = now;
        }
    }

    /// Whether `version` is just like the one being served.
    pub(super) fn is_current(&self, version: &Version) -> bool {
        let same =
            |now: &Version| now.manifest == version.manifest && now.variables == version.variables;
        self.published.front().is_some_and(same)
    }

    /// Serves `version`, which must be the last one built.
    pub(super) fn publish(&mut self, version: Version, release: Release) {
        self.edge.publish(&tindra_edge::Hosts::Any, &version.deploy);
        self.published.push_front(version);
        self.published.truncate(KEPT);

        let mut wanted: HashSet<_> = release.images().collect();
        for Version { manifest, .. } in &self.published {
            wanted.extend(manifest.files.values().map(|file| file.digest).chain(manifest.images()));
        }
        if let Err(error) = data_dir::sweep(&self.objects, &wanted) {
            tracing::warn!("cannot remove old files from {}: {error}", self.objects.display());
        }
    }
}
