//! Names what a site asks of Netlify and Tindra does not do.
//!
//! A setting with no effect is a warning. A missing service that the site's pages need is a finding.

use std::path::Path;

use tindra_protocol::finding::Finding;

use crate::{Error, Result, document::Element, guards, inputs::Site};

/// A service of Netlify's that Tindra lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Feature {
    Functions,
    Builders,
    Recaptcha,
    Identity,
    Database,
    Layers,
}

impl Feature {
    /// `at` makes an error at the place that needs the feature.
    pub(crate) fn finding(self, at: impl FnOnce(String) -> Error) -> Finding {
        let (name, effect, fix) = match self {
            Self::Functions => (
                "functions",
                "functions in Go, Rust or a zip file are not supported, so this one would be 404",
                "Write it in JavaScript or TypeScript, or unpack it",
            ),
            Self::Builders => (
                "builders",
                "On-demand Builders are not supported, so these pages would be 404",
                "Rewrite to /.netlify/functions/ instead, and have the function send a cache header",
            ),
            Self::Recaptcha => (
                "recaptcha",
                "Netlify's reCAPTCHA is not supported, so this form would take anyone's submission",
                "Use a honeypot field instead",
            ),
            Self::Identity => (
                "identity",
                "Netlify Identity is not supported, so nobody could log in",
                "Log visitors in with an edge function",
            ),
            Self::Database => (
                "database",
                "Netlify's database is not supported, so no migration would run",
                "Connect to a database of your own, and remove this folder",
            ),
            Self::Layers => (
                "layers",
                "layers are not supported, so this module would not be supplied",
                "Import it from a package",
            ),
        };
        at(format!("{effect}\n{fix}")).into_finding("unsupported", name)
    }
}

pub(super) fn in_config(site: &mut Site, root: &Element, context: &str) -> Result<()> {
    for field in root.fields()? {
        if !field.key.eq_ignore_ascii_case("context") {
            top_level(field, unknown, site)?;
            continue;
        }
        for table in field.fields()?.filter(|table| table.key.eq_ignore_ascii_case(context)) {
            table.fields()?.try_for_each(|field| top_level(field, build, site))?;
        }
    }
    Ok(())
}

type Check = fn(&Element, &mut Site) -> Result<()>;

fn top_level(field: &Element, otherwise: Check, site: &mut Site) -> Result<()> {
    let cause = match field.key.to_ascii_lowercase().as_str() {
        "edge_functions" | "redirects" | "redirects!" | "headers" | "spa_fallback" => return Ok(()),
        // These describe a repository or an editor's schema, and not a deploy.
        "template" | "$schema" => return Ok(()),
        "build" => return field.fields()?.try_for_each(|field| build(field, site)),
        "plugins" if site.was_built => return Ok(()),
        "integrations" => "extensions are not supported, and are not run",
        "plugins" => {
            for item in field.one_or_many() {
                let name = item.get("package").unwrap_or(item);
                let shown = name.text().unwrap_or_default();
                site.warnings.push(name.warning(format!("`{shown}` is not run without --build")));
            }
            return Ok(());
        }
        "functions" | "images" => return Ok(()),
        "dev" => "`[dev]` configures Netlify's own CLI and has no effect",
        _ => return otherwise(field, site),
    };
    site.warnings.push(field.warning(cause));
    Ok(())
}

fn build(field: &Element, site: &mut Site) -> Result<()> {
    let cause = match field.key.to_ascii_lowercase().as_str() {
        "base" | "publish" | "edge_functions" | "functions" => return Ok(()),
        "command" if field.text().is_ok_and(|command| command.trim().is_empty()) => return Ok(()),
        "command" | "environment" if site.was_built => return Ok(()),
        "command" => {
            "the build command is not run without --build; the site is deployed as it was last built"
        }
        "ignore" => "the `ignore` command is not run; every deploy goes ahead",
        "environment" => {
            // The line may hold their values.
            let error = field.error(
                "variables in netlify.toml are for the build command; functions do not see them",
            );
            site.warnings.push(error.unquoted().into_warning());
            return Ok(());
        }
        "processing" => {
            let assets =
                field.fields()?.filter(|it| !matches!(&*it.key, "html" | "skip_processing"));
            site.warnings.extend(assets.map(|it| {
                it.warning(format!(
                    "`{}` post-processing is not supported; files are served as they are",
                    it.key
                ))
            }));
            return Ok(());
        }
        _ => return unknown(field, site),
    };
    site.warnings.push(field.warning(cause));
    Ok(())
}

fn unknown(field: &Element, site: &mut Site) -> Result<()> {
    let error =
        field.error(format!("`{}` is not a known setting here and has no effect", field.key));
    match guards::in_node(field) {
        Some(guard) => site.findings.push(guard.dropped(error)),
        None => site.warnings.push(error.into_warning()),
    }
    Ok(())
}

pub(super) fn in_folders(site: &mut Site, base: &Path) {
    let folder = base.join("netlify/database");
    if site.has_contents(&folder) {
        site.findings
            .push(Feature::Database.finding(|cause| Error::in_file(site.name(&folder), cause)));
    }
}
