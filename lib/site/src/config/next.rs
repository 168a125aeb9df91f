//! Next.js after its plugin has ended. The plugin puts the public files in the publish folder only while a deploy
//! reads it. Then that folder is the server's build again, and they wait in `.netlify/static`.

use std::path::{Path, PathBuf};

use serde_json::json;

use crate::{
    Result,
    document::Element,
    inputs::{Site, join},
    source::Source,
};

pub(super) const PLUGIN: &str = "@netlify/plugin-nextjs";

pub(super) struct Output {
    pub public_files: PathBuf,
    /// The rules that the plugin asks for, in case another program ran it and they were not recorded.
    pub config: Element,
}

/// `None` unless `publish` is a Next.js build, and the plugin has run on that very build.
pub(super) fn output(site: &mut Site, publish: &Path, generated: &Path) -> Result<Option<Output>> {
    let Some(id) = site.read(&publish.join("BUILD_ID"))? else { return Ok(None) };
    let settings = site.read(&publish.join("required-server-files.json"))?;
    let settings = settings.as_ref().map(Element::from_json).transpose()?;
    let base_path = settings.as_ref().and_then(|it| it.get("config")?.get("basePath")?.text().ok());
    let (base_path, public_files) = (base_path.unwrap_or_default(), generated.join("static"));
    if !site.is_dir(&join(&public_files, &format!("{base_path}/_next/static/{}", id.text().trim())))
    {
        return Ok(None);
    }
    let config = json!({
        "redirects": [
            { "from": format!("{base_path}/_next/image"), "to": "/.netlify/images", "status": 200 },
        ],
        "headers": [{
            "for": format!("{base_path}/_next/static/*"),
            "values": { "Cache-Control": "public, max-age=31536000, immutable" },
        }],
    });
    let config = Element::from_json(&Source::new(PLUGIN, &config.to_string()))?;
    Ok(Some(Output { public_files, config }))
}
