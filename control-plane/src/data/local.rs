//! One site's data with no control plane around it, for `tindra dev`.

use std::{
    collections::BTreeMap,
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};

use axum::{
    extract::{FromRequest, Request},
    response::{IntoResponse, NoContent, Response},
};
use tindra_net::{Listener, body, serve_http1};
use tindra_protocol::{
    api::SiteSettings,
    manifest::DeployBlob,
    site_data::{self, DEPLOY_STORE},
};

use super::{
    forms::SubmissionJson,
    state::{Owner, SiteData},
};
use crate::{
    Config, Error, Result, clock,
    http::Json,
    objects::{self, Objects},
    store::json,
};

/// Cheap to clone.
#[derive(Clone)]
pub struct LocalData {
    data: Arc<SiteData>,
    owner: Owner,
}

impl LocalData {
    pub async fn open(folder: PathBuf, site_id: &str) -> Result<Self> {
        let config = Config::new(folder);
        config.create_data_dir()?;
        let data = SiteData::open(&config, Objects::open(&config).await?).await?;
        data.collect_garbage(clock::now()).await?;
        let owner = Owner::site(site_id, SiteSettings::default().storage_bytes);
        Ok(Self { data: Arc::new(data), owner })
    }

    /// Replaces every deploy's stores with this one's, unless it is the last one again. `folder` has its objects.
    pub async fn begin_deploy(
        &self,
        deploy: &str,
        blobs: &BTreeMap<String, DeployBlob>,
        folder: &Path,
    ) -> Result<()> {
        let (Self { data, owner }, own) = (self, format!("{DEPLOY_STORE}{deploy}"));
        if data.stores(owner, &own, "").await?.stores.is_empty() {
            data.forget_deploy(&owner.id, "").await?;
            data.objects.delete_under(&objects::content_prefix(&owner.id)).await?;
        }
        for DeployBlob { file, .. } in blobs.values() {
            let (key, path) = (objects::content(&owner.id, file.digest), file.digest.to_string());
            if !data.objects.has(&key).await? {
                let source = File::open(folder.join(path));
                let source = source.map_err(|error| Error::file("read in", folder, error))?;
                data.objects.copy_in(key, source).await?;
            }
        }
        data.seed(&owner.id, deploy, blobs).await
    }

    /// Answers an edge as a control plane would. It never returns.
    pub async fn serve(self, listener: Listener) {
        loop {
            let (stream, this) = (listener.accept().await, self.clone());
            tokio::spawn(serve_http1(stream, move |request| {
                let (this, request) = (this.clone(), request.map(axum::body::Body::new));
                async move { this.answer(request).await.into_response().map(body::boxed) }
            }));
        }
    }

    async fn answer(&self, request: Request) -> Result<Response> {
        let (uri, own) = (request.uri().clone(), format!("{}{}", site_data::PATH, self.owner.id));
        let path = uri.path().strip_prefix(&own).unwrap_or_default();
        if let Some(path) = path.strip_prefix(site_data::BLOBS) {
            return self.data.answer(&self.owner, path, request).await;
        }
        let Json(new) = SubmissionJson::from_request(request, &()).await?;
        tracing::info!("A form was submitted: {}", json(&new.submission));
        self.data.submit(&self.owner, new).await.map(|()| NoContent.into_response())
    }
}
