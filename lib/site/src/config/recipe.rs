//! What `netlify.toml` says about building the site.

use std::path::PathBuf;

use serde_json::{Value as Json, json};
use tindra_protocol::Variables;

use super::{
    next,
    view::{View, read_root},
};
use crate::{
    Result,
    document::Element,
    inputs::{Site, join},
};

pub(crate) struct Recipe {
    /// Has the `netlify.toml` in force.
    pub base: PathBuf,
    /// Where the command runs. For a monorepo's package that writes its paths from the repository's root, it is that.
    pub working_folder: PathBuf,
    pub command: Option<String>,
    pub environment: Variables,
    pub plugins: Vec<Json>,
    /// The `netlifyConfig` that plugins get.
    pub config: Json,
}

impl Recipe {
    pub(crate) fn read(site: &mut Site, context: &str) -> Result<Self> {
        let (base, toml, _) = read_root(site, context)?;
        let own = View::new(toml.as_ref(), context);
        let text = |key| own.build(&[key]).map(Element::text).transpose();
        let command = text("command")?.filter(|it| !it.trim().is_empty()).map(str::to_owned);
        let publish = text("publish")?.unwrap_or(".");
        let leads_back = |above: &&std::path::Path| {
            above.parent().is_some() && join(above, publish).starts_with(&base)
        };
        let working_folder = base.ancestors().skip(1).find(leads_back);
        let working_folder = working_folder.filter(|it| it.join("package.json").exists());
        let working_folder = working_folder.unwrap_or(&base).to_owned();

        let mut environment = Variables::new();
        let tables = [own.root.and_then(|it| it.get("build")), own.context];
        let nested = own.context.and_then(|it| it.get("build"));
        for table in tables.into_iter().chain([nested]).filter_map(|it| it?.get("environment")) {
            for field in table.fields()? {
                // The line may hold a secret.
                let value = field.scalar().map_err(crate::Error::unquoted)?;
                environment.insert(field.key.clone(), value.into());
            }
        }

        let mut plugins: Vec<Json> = Vec::new();
        for list in [own.root, own.context].into_iter().filter_map(|it| it?.get("plugins")) {
            for plugin in list.list()? {
                let package = plugin.require("package")?.text()?;
                plugins.retain(|earlier| earlier["package"] != package);
                plugins.push(plugin.to_json());
            }
        }
        // Netlify adds it by itself, so most sites do not list it.
        let is_installed = [&base, &working_folder]
            .iter()
            .any(|it| it.join("node_modules").join(next::PLUGIN).exists());
        if is_installed && plugins.iter().all(|plugin| plugin["package"] != next::PLUGIN) {
            plugins.push(json!({ "package": next::PLUGIN }));
        }

        let list = |key| own.top(key).map_or(json!([]), Element::to_json);
        let functions = own.functions("directory").map(Element::text).transpose()?;
        let config = json!({
            "build": {
                "command": command,
                "base": working_folder.to_string_lossy(),
                "publish": join(&working_folder, publish).to_string_lossy(),
                "environment": environment,
            },
            "plugins": plugins,
            "redirects": list("redirects"),
            "headers": list("headers"),
            "edge_functions": list("edge_functions"),
            "functions": { "*": {} },
            "functionsDirectory": site.resolve(&base, functions.unwrap_or("netlify/functions")).to_string_lossy(),
            "images": { "remote_images": [] },
        });
        Ok(Self { base, working_folder, command, environment, plugins, config })
    }
}
