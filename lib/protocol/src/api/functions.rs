//! Serverless functions.

use serde::{Deserialize, Serialize};

use crate::{
    Schedule,
    manifest::{Manifest, Trigger},
};

bodies! {
    pub struct ServerlessFunction {
        pub name: String,
        pub kind: FunctionKind,
        /// Where it answers. A scheduled function answers nowhere.
        pub paths: Vec<String>,
        #[cfg_attr(feature = "openapi", schema(value_type = Option<String>))]
        pub schedule: Option<Schedule>,
    }

    #[derive(Copy, Eq)]
    #[serde(rename_all = "lowercase")]
    pub enum FunctionKind {
        Request,
        Background,
        Scheduled,
    }

    /// How a run ended. What the function printed is in the site's log.
    pub struct FunctionRun {
        pub request_id: String,
        /// The function's own, or 202 for a background function, which has yet to run.
        pub status: u16,
        /// An error code, if the function gave no answer.
        pub error: Option<String>,
    }
}

impl ServerlessFunction {
    pub fn all_in(manifest: &Manifest) -> Vec<Self> {
        let describe = |(name, function): (&String, &crate::manifest::Serverless)| {
            let (kind, schedule) = match &function.trigger {
                Trigger::Request => (FunctionKind::Request, None),
                Trigger::Background => (FunctionKind::Background, None),
                Trigger::Schedule(schedule) => (FunctionKind::Scheduled, Some(schedule.clone())),
            };
            let routes = manifest.serverless_routes.iter().filter(|route| route.function == *name);
            let paths = routes.map(|route| route.path.source.clone()).collect();
            Self { name: name.clone(), kind, paths, schedule }
        };
        manifest.serverless.iter().map(describe).collect()
    }
}
