//! Names what a site asks of Netlify and Tindra does not do.

use std::{fs, path::Path};

use crate::{
    Error, Result, Warning,
    document::{Node, Value},
    inputs::Site,
};

const SERVERLESS: &str = "serverless functions are not supported; only edge functions run";

pub(super) fn in_config(root: &Node, context: &str, warnings: &mut Vec<Warning>) -> Result<()> {
    for field in root.fields()? {
        if !field.key.eq_ignore_ascii_case("context") {
            top_level(field, unknown, warnings)?;
            continue;
        }
        for table in field.fields()?.filter(|table| table.key.eq_ignore_ascii_case(context)) {
            table.fields()?.try_for_each(|field| top_level(field, build, warnings))?;
        }
    }
    Ok(())
}

type Check = fn(&Node, &mut Vec<Warning>) -> Result<()>;

fn top_level(field: &Node, otherwise: Check, warnings: &mut Vec<Warning>) -> Result<()> {
    let cause = match field.key.to_ascii_lowercase().as_str() {
        "edge_functions" | "redirects" | "redirects!" | "headers" | "spa_fallback" => return Ok(()),
        // These describe a repository or an editor's schema, and not a deploy.
        "template" | "$schema" => return Ok(()),
        "build" => return field.fields()?.try_for_each(|field| build(field, warnings)),
        "plugins" | "integrations" => {
            for item in field.one_or_many() {
                let name = item.get("package").or(item.get("name")).unwrap_or(item);
                let shown = name.text().unwrap_or_default();
                warnings.push(
                    name.warning(format!("build plugins are not supported; `{shown}` is not run")),
                );
            }
            return Ok(());
        }
        "functions" if only(field, "deno_import_map") => return Ok(()),
        "functions" => SERVERLESS,
        "images" => "the image CDN is not supported; `[images]` has no effect",
        "dev" => "`[dev]` configures Netlify's own CLI and has no effect",
        _ => return otherwise(field, warnings),
    };
    warnings.push(field.warning(cause));
    Ok(())
}

fn build(field: &Node, warnings: &mut Vec<Warning>) -> Result<()> {
    let cause = match field.key.to_ascii_lowercase().as_str() {
        "base" | "publish" | "edge_functions" => return Ok(()),
        "command" if field.text().is_ok_and(|command| command.trim().is_empty()) => return Ok(()),
        "command" => "the build command is not run; the site is deployed as it was last built",
        "ignore" => "the `ignore` command is not run; every deploy goes ahead",
        "environment" => {
            // The line may hold their values.
            let error = field.error(
                "variables in netlify.toml are for the build command; functions do not see them",
            );
            warnings.push(error.on_line(field.place.line(), "", 0).into_warning());
            return Ok(());
        }
        "functions" => SERVERLESS,
        "processing" => {
            let assets =
                field.fields()?.filter(|it| !matches!(&*it.key, "html" | "skip_processing"));
            warnings.extend(assets.map(|it| {
                it.warning(format!(
                    "`{}` post-processing is not supported; files are served as they are",
                    it.key
                ))
            }));
            return Ok(());
        }
        _ => return unknown(field, warnings),
    };
    warnings.push(field.warning(cause));
    Ok(())
}

fn unknown(field: &Node, warnings: &mut Vec<Warning>) -> Result<()> {
    warnings.push(
        field.warning(format!("`{}` is not a known setting here and has no effect", field.key)),
    );
    Ok(())
}

fn only(table: &Node, key: &str) -> bool {
    matches!(&table.value, Value::Table(fields) if fields.iter().all(|field| field.key == key))
}

pub(super) fn in_folders(site: &mut Site, base: &Path) {
    const BLOBS: &str = "Netlify Blobs is not supported; these are not uploaded";
    for (folder, cause) in [
        ("netlify/functions", SERVERLESS),
        (".netlify/functions-internal", SERVERLESS),
        (".netlify/v1/functions", SERVERLESS),
        (".netlify/blobs/deploy", BLOBS),
        (".netlify/deploy/v1/blobs", BLOBS),
        (".netlify/v1/blobs", BLOBS),
        ("netlify/database", "Netlify's database is not supported; no migration is run"),
    ] {
        let path = base.join(folder);
        if site.is_dir(&path) && fs::read_dir(&path).is_ok_and(|mut list| list.next().is_some()) {
            site.warnings.push(Error::in_file(site.name(&path), cause).into_warning());
        }
    }
    let skew = base.join(".netlify/v1/skew-protection.json");
    if site.inputs.note(&skew).is_ok() {
        let cause = "skew protection is not supported; requests go to the current deploy";
        site.warnings.push(Error::in_file(site.name(&skew), cause).into_warning());
    }
}
