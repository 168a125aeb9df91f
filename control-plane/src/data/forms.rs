//! Form submissions. Each form has a store, where a submission is JSON under its ID. Files lie in one more store.

use axum::body::Body;
use base64::{Engine, prelude::BASE64_STANDARD};
use tindra_protocol::{
    api::{Form, Submission},
    site_data::{MAX_SUBMISSION_BYTES, NewSubmission},
};

use super::{
    blobs::{Address, Blob},
    listing::{exactly, starting_with},
    state::{Owner, SiteData},
    writes::Condition,
};
use crate::{
    Error, Result,
    http::Json,
    store::{args, json},
};

const FORM_STORE: &str = "form:";
const FILE_STORE: &str = "files";
/// A page ends early once it holds this much.
const PAGE_BYTES: u64 = 8 << 20;

/// JSON spends up to six bytes on one.
pub(crate) type SubmissionJson = Json<NewSubmission, { 7 * MAX_SUBMISSION_BYTES }>;

fn store_of(form: &str) -> String {
    format!("{FORM_STORE}{form}")
}

fn file_key(id: &str, number: usize) -> String {
    format!("{id}/{number}")
}

impl SiteData {
    /// Its files go first, so that a stored submission has them all.
    pub(crate) async fn submit(&self, site: &Owner, new: NewSubmission) -> Result<()> {
        let (owner, NewSubmission { submission, contents }) = (&site.forms(), new);
        let store = async {
            for (number, content) in contents.iter().enumerate() {
                let content = BASE64_STANDARD.decode(content);
                let content =
                    content.map_err(|_| Error::Invalid("a file is not in Base64".into()))?;
                let at =
                    Address { owner, store: FILE_STORE, key: &file_key(&submission.id, number) };
                self.put(at, "", &Condition::IfNew, content.into()).await?;
            }
            let at = Address { owner, store: &store_of(&submission.form), key: &submission.id };
            self.put(at, "", &Condition::IfNew, json(&submission).into()).await.map(drop)
        };
        let stored = store.await;
        if let Err(Error::TooLarge(_)) = stored {
            self.delete_files(owner, &submission).await?;
        }
        stored
    }

    /// Those that have a submission.
    pub(crate) async fn forms(&self, site: &Owner) -> Result<Vec<Form>> {
        let (owner, mut forms, mut cursor) = (site.forms(), Vec::new(), Some(String::new()));
        while let Some(from) = cursor {
            let page = self.stores(&owner, FORM_STORE, &from).await?;
            for store in page.stores {
                let sql = "SELECT COUNT(*) FROM data_blobs WHERE owner = $1 AND store = $2";
                let args = args![owner.id, hex::encode(&store)];
                let submissions = self.store.db().await?.number(sql, args).await?;
                forms.push(Form { name: store[FORM_STORE.len()..].into(), submissions });
            }
            cursor = page.next_cursor;
        }
        Ok(forms)
    }

    /// Newest first. Only an empty page is the last.
    pub(crate) async fn submissions(
        &self,
        site: &Owner,
        form: &str,
        before: Option<&str>,
        limit: u64,
    ) -> Result<Vec<Submission>> {
        let end = before.map_or_else(|| starting_with("").end, |id| exactly(id).start);
        let sql = "SELECT etag, cost, size, object, digest, metadata, content FROM data_blobs
                   WHERE owner = $1 AND store = $2 AND name < $3 ORDER BY name DESC LIMIT $4";
        let args = args![site.forms().id, hex::encode(store_of(form)), end, limit];
        let blobs: Vec<Blob> = self.store.db().await?.all(sql, args).await?;
        let (mut page, mut bytes) = (Vec::new(), 0);
        for blob in &blobs {
            if bytes >= PAGE_BYTES {
                break;
            }
            bytes += blob.size;
            page.push(self.parse(blob).await?);
        }
        Ok(page)
    }

    pub(crate) async fn delete_submission(&self, site: &Owner, form: &str, id: &str) -> Result<()> {
        let owner = &site.forms();
        let at = Address { owner, store: &store_of(form), key: id };
        let missing = || Error::NotFound(format!("the form {form:?} has no submission {id:?}"));
        let submission = self.parse(&self.find(at).await?.ok_or_else(missing)?).await?;
        self.delete_files(owner, &submission).await?;
        self.delete(at).await.map(drop)
    }

    /// `number` counts from 0.
    pub(crate) async fn submitted_file(
        &self,
        site: &Owner,
        id: &str,
        number: usize,
    ) -> Result<Body> {
        let at = Address { owner: &site.forms(), store: FILE_STORE, key: &file_key(id, number) };
        let missing = || Error::NotFound(format!("the submission {id:?} has no such file"));
        self.open_blob(&self.find(at).await?.ok_or_else(missing)?).await
    }

    async fn delete_files(&self, owner: &Owner, submission: &Submission) -> Result<()> {
        for number in 0..submission.files.len() {
            let key = &file_key(&submission.id, number);
            self.delete(Address { owner, store: FILE_STORE, key }).await?;
        }
        Ok(())
    }

    async fn parse(&self, blob: &Blob) -> Result<Submission> {
        serde_json::from_slice(&self.read(blob).await?)
            .map_err(|error| Error::Broken(format!("a stored submission is corrupt: {error}")))
    }
}
