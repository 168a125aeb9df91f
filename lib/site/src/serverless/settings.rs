//! One serverless function's settings, from configuration files and then from its `config` export.

use tindra_protocol::{
    Schedule,
    manifest::{PathPattern, RateLimit},
};

use crate::{
    Result,
    bundle::ServerlessSource,
    config::Config,
    document::{Element, Value},
    functions::{
        Function,
        declaration::{self, Matcher},
    },
    inputs::Site,
    rate_limit,
};

pub(super) struct Settings {
    pub source: ServerlessSource,
    pub paths: Vec<Matcher>,
    pub excluded: Vec<PathPattern>,
    pub methods: Vec<String>,
    pub prefer_static: bool,
    pub background: bool,
    pub schedule: Option<Schedule>,
    pub rate_limit: Option<RateLimit>,
    pub timeout_seconds: Option<u32>,
}

impl Settings {
    /// `[functions]`, each `[functions.PATTERN]` that matches, and a generated function's `NAME.json`.
    pub(super) fn from_files(
        site: &mut Site,
        config: &Config,
        function: &Function,
    ) -> Result<Self> {
        let Function { name, path, generated } = function.clone();
        let mut this = Self {
            source: ServerlessSource {
                name,
                path,
                generated,
                included_files: Vec::new(),
                included_files_base: config.base.clone(),
                traced: true,
            },
            paths: Vec::new(),
            excluded: Vec::new(),
            methods: Vec::new(),
            prefer_static: false,
            background: false,
            schedule: None,
            rate_limit: None,
            timeout_seconds: None,
        };
        let is_table = |field: &&Element| matches!(field.value, Value::Table(_));
        for table in &config.function_settings {
            for field in table.fields()?.filter(|field| !is_table(field)) {
                this.read(site, field)?;
            }
            for own in
                table.fields()?.filter(is_table).filter(|it| matches(&it.key, &function.name))
            {
                own.fields()?.try_for_each(|field| this.read(site, field))?;
            }
        }
        if generated && let Some(source) = site.read(&function.path.with_extension("json"))? {
            let json = Element::from_json(&source)?;
            if let Some(table) = json.get("config") {
                table.fields()?.try_for_each(|field| this.read(site, field))?;
            }
            // A framework writes an absolute path, and the site may have been moved since, as CI does.
            let base = this.source.included_files_base.to_string_lossy().into_owned();
            if let Some((_, rest)) = base.rsplit_once("/.netlify/") {
                this.source.included_files_base = config.generated.join(rest);
            }
        }
        Ok(this)
    }

    pub(super) fn read_export(&mut self, site: &mut Site, config: &Element) -> Result<()> {
        for field in config.fields()?.filter(|field| !matches!(field.value, Value::Null)) {
            let items = field.one_or_many().iter();
            match field.key.as_str() {
                "path" => self.paths = items.map(declaration::path).collect::<Result<_>>()?,
                "excludedPath" => {
                    let paths = items.map(|item| Ok(declaration::path(item)?.path));
                    self.excluded = paths.collect::<Result<_>>()?;
                }
                "method" => self.methods = items.map(method).collect::<Result<_>>()?,
                "preferStatic" => self.prefer_static = field.flag()?,
                "rateLimit" => self.rate_limit = Some(rate_limit::parse(field)?),
                _ => self.read(site, field)?,
            }
        }
        match self.paths.first().filter(|_| self.schedule.is_some()) {
            Some(path) => Err(path.place.error("a scheduled function cannot have a `path`")),
            None => Ok(()),
        }
    }

    /// A setting that files and exports share. Files write it in snake case.
    fn read(&mut self, site: &mut Site, field: &Element) -> Result<()> {
        match &*field.key.replace('_', "").to_ascii_lowercase() {
            "includedfiles" => {
                for item in field.one_or_many() {
                    self.source.included_files.push(item.text()?.into());
                }
            }
            "includedfilesbasepath" => {
                self.source.included_files_base =
                    self.source.included_files_base.join(field.text()?);
            }
            "nodebundler" => self.source.traced = field.text()? != "none",
            "schedule" => {
                let parsed = field.text()?.parse::<Schedule>();
                self.schedule = Some(parsed.map_err(|error| field.error(error.to_string()))?);
            }
            "background" => self.background = field.flag()?,
            "timeout" => {
                let seconds = field.scalar()?.parse();
                self.timeout_seconds = Some(seconds.map_err(|_| field.must_be("whole seconds"))?);
            }
            // Every package is traced and none is inlined, so there is nothing to tell the bundler.
            "externalnodemodules" | "ignorednodemodules" | "nodemoduleformat" | "nodesourcemap" => {
            }
            "directory" | "denoimportmap" | "name" | "generator" | "nodeversion" => {}
            "memory" | "vcpu" | "region" => {
                let cause = "the operator sets where functions run and what they may use";
                warn_once(site, field, format!("`{}` has no effect: {cause}", field.key));
            }
            _ => {
                let cause =
                    format!("`{}` is not a setting of a function and has no effect", field.key);
                warn_once(site, field, cause);
            }
        }
        Ok(())
    }
}

/// A table of settings is read for each function.
fn warn_once(site: &mut Site, field: &Element, cause: String) {
    let warning = field.warning(cause);
    if !site.warnings.contains(&warning) {
        site.warnings.push(warning);
    }
}

/// A route for GET takes HEAD too.
fn method(node: &Element) -> Result<String> {
    match node.text() {
        Ok(name) if name.eq_ignore_ascii_case("HEAD") => Ok("GET".into()),
        _ => declaration::method(node),
    }
}

/// `*` in `pattern` stands for any text.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return pattern == name };
    let Some(mut rest) = name.strip_prefix(head) else { return false };
    let (middle, last) = tail.rsplit_once('*').unwrap_or(("", tail));
    for part in middle.split('*') {
        let Some((_, after)) = rest.split_once(part) else { return false };
        rest = after;
    }
    rest.ends_with(last)
}
