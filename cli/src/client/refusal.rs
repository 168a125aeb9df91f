//! The control plane's no, and what to do about it.

use std::{fmt, path::Path};

use http::StatusCode;
use tindra_protocol::api::Problem;

use crate::findings::Blocked;

/// The API's names for what commands take as flags.
const FLAGS: [(&str, &str); 4] = [
    ("`cpu_millis`", "--cpu-millis"),
    ("`memory_mib`", "--memory, in MiB,"),
    ("`connections`", "--connections"),
    ("`step`", "--step"),
];

#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) status: StatusCode,
    message: String,
}

impl Refusal {
    /// `path` was called at `address`, with the token that is in `token_file` or was given.
    /// Findings come as [`Blocked`].
    pub(super) fn error(
        address: &str,
        path: &str,
        token_file: Option<&Path>,
        status: StatusCode,
        body: &[u8],
    ) -> anyhow::Error {
        let message = match serde_json::from_slice::<Problem>(body) {
            Ok(Problem { findings, .. }) if !findings.is_empty() => {
                return Blocked(findings).into();
            }
            Ok(Problem { message, .. }) => match advice(status, path, &message, token_file) {
                Some(advice) if message.contains('\n') => format!("{message}\n{advice}"),
                Some(advice) => format!("{}; {advice}", message.trim_end_matches('.')),
                None => FLAGS.iter().fold(message, |text, (field, flag)| text.replace(field, flag)),
            },
            Err(_) => format!(
                "{address} answered {status}, and not as Tindra's API would; check that it is the \
                 API's address, and not a site's"
            ),
        };
        Self { status, message }.into()
    }

    pub(crate) fn is(error: &anyhow::Error, status: StatusCode) -> bool {
        error.downcast_ref::<Self>().is_some_and(|refusal| refusal.status == status)
    }
}

/// In terms of commands, which the API does not know. Its other refusals say what to change themselves.
fn advice(status: StatusCode, path: &str, said: &str, token_file: Option<&Path>) -> Option<String> {
    let advice = match (status.as_u16(), token_file) {
        (401, Some(file)) => {
            return Some(format!("it came from {}, so run `tindra login` anew", file.display()));
        }
        (401, None) => "check TINDRA_TOKEN, or ask an admin for one from `tindra tokens create`",
        (403, _) => "ask an admin to do this, or for another token from `tindra tokens create`",
        (404, _) if said.contains("no such route") => {
            "check the API's address, and that the server is not older than this program"
        }
        (404, _) if said.contains("no site named") => {
            "`tindra sites` lists those that there are, and `tindra deploy` creates one"
        }
        (404, _) if path.contains("/domains/") => "`tindra domains` lists those that it has",
        (404, _) if path.starts_with("/v1/tokens") => "`tindra tokens` lists them",
        (404, _) if path.starts_with("/v1/certificates") => "`tindra cert list` lists them",
        (404, _) if said.contains("deploy") => "`tindra deploys` lists those that are kept",
        (404, _) if said.contains("node") || said.contains("edge") => {
            "`tindra fleet status` lists them"
        }
        (422, _) if path.contains("/variables") => "nothing was changed",
        (422, _) if path.ends_with("/rollback") => {
            "it does not load with today's variables, so nothing was changed"
        }
        (422, _) => "nothing was published, so fix this and deploy again",
        (500, _) => "the control plane's operator has to fix this, and its log says more",
        (503, _) => "try again, or have an admin look at `tindra fleet status`",
        _ => return None,
    };
    Some(advice.into())
}

impl std::error::Error for Refusal {}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
