//! Serverless functions: which there are, what runs them, and where they answer.

mod settings;

use std::{cmp::Reverse, collections::BTreeMap, fs};

use tindra_protocol::manifest::{PathPattern, Route, SUBMISSION_FUNCTION, Serverless, Trigger};

use self::settings::Settings;
use crate::{
    Error, Options, Result,
    bundle::{Package, Packager},
    config::{Config, unsupported::Feature},
    document::Element,
    functions::{Function, config_place, discover},
    inputs::Site,
};

const EXTENSIONS: discover::Extensions = &["js", "mjs", "cjs", "ts", "tsx", "mts", "cts"];

/// Netlify runs a function of one of these names on that event, and lets nobody else call it.
const EVENTS: [&str; 16] = [
    "deploy-building",
    "deploy-succeeded",
    "deploy-failed",
    "deploy-deleted",
    "deploy-locked",
    "deploy-unlocked",
    "split-test-activated",
    "split-test-deactivated",
    "split-test-modified",
    SUBMISSION_FUNCTION,
    "form-submitted",
    "identity-validate",
    "identity-signup",
    "identity-login",
    "identity-modified",
    "identity-deleted",
];

#[derive(Default)]
pub(crate) struct Functions {
    pub functions: BTreeMap<String, Serverless>,
    pub routes: Vec<Route>,
}

pub(crate) fn load(
    site: &mut Site,
    config: &Config,
    options: &Options,
    packager: &mut Packager,
) -> Result<Functions> {
    let generated = ["functions-internal", "v1/functions"].map(|it| config.generated.join(it));
    let mut found =
        discover::all(site, [&generated[0], &generated[1]], &config.serverless, EXTENSIONS)?;
    found.retain(|function| function.name != "node_modules" && !function.name.ends_with(".d"));
    refuse_other_languages(site, config);

    let settings = found.iter().map(|function| Settings::from_files(site, config, function));
    let settings = settings.collect::<Result<Vec<_>>>()?;
    let sources: Vec<_> = settings.iter().map(|settings| settings.source.clone()).collect();
    let packages = packager.package(site, options, &config.base, &sources)?;

    let mut all = Functions::default();
    // The owner's routes go ahead of a framework's that are like them.
    for ((function, settings), package) in found.iter().zip(settings).zip(packages).rev() {
        all.add(site, function, settings, &package)?;
    }
    all.routes.sort_by_key(|route| {
        let fixed = route.path.source.find([':', '*', '(', '{']);
        (fixed.is_some(), Reverse(fixed))
    });
    match all.routes.get(site.limits.routes) {
        Some(extra) => Err(Error::in_file(
            &extra.declared_at,
            format!("the site has more than the limit of {} routes", site.limits.routes),
        )),
        None => Ok(all),
    }
}

impl Functions {
    fn add(
        &mut self,
        site: &mut Site,
        function: &Function,
        mut settings: Settings,
        package: &Package,
    ) -> Result<()> {
        let (name, file) = (&function.name, site.name(&function.path));
        let Some(image) = package.image else {
            let cause = "this file has no default export and no `handler`";
            let error = Error::in_file(file, cause);
            if !package.config.is_null() {
                return Err(error);
            }
            site.warnings.push(error.survived("it is not deployed as a function"));
            return Ok(());
        };
        if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
            let cause = "a function's name may have only letters, digits, hyphens and underscores";
            return Err(Error::in_file(file, cause));
        }
        if !package.config.is_null() {
            let node =
                Element::from_export("config", &config_place(site, function), &package.config);
            settings.read_export(site, &node)?;
        }
        if package.has_addon {
            let cause = "a native addon's random generator cannot be reseeded, so if this function loads \
                         one as it starts, it gets no snapshot and starts `pooled`, which is slower";
            site.warnings.push(Error::in_file(&file, cause).into_warning());
        }

        let trigger = match settings.schedule.clone() {
            Some(schedule) => Trigger::Schedule(schedule),
            None if name == SUBMISSION_FUNCTION => Trigger::Background,
            None if settings.background || name.ends_with("-background") => Trigger::Background,
            None => Trigger::Request,
        };
        let event = name.trim_end_matches("-background");
        if EVENTS.contains(&event) {
            let cause = "Tindra does not send this event, so the function never runs";
            let warning = Error::in_file(&file, cause).into_warning();
            site.warnings.extend((event != SUBMISSION_FUNCTION).then_some(warning));
        } else if !matches!(trigger, Trigger::Schedule(_)) || site.is_dev {
            self.routes.extend(routes(name, &file, &settings));
        }
        let Settings { prefer_static, rate_limit, timeout_seconds, .. } = settings;
        let function = Serverless { image, trigger, prefer_static, rate_limit, timeout_seconds };
        self.functions.insert(name.clone(), function);
        Ok(())
    }
}

fn routes(name: &str, file: &str, settings: &Settings) -> Vec<Route> {
    let route = Route {
        function: name.into(),
        excluded: settings.excluded.clone(),
        methods: settings.methods.clone(),
        declared_at: file.into(),
        ..Route::default()
    };
    if settings.paths.is_empty() {
        let source = format!("/.netlify/functions/{name}");
        let regex = format!("^{}(?:/.*)?$", source.replace('.', r"\."));
        return vec![Route { path: PathPattern { source, regex }, ..route }];
    }
    let paths = settings.paths.iter().map(|matcher| Route {
        path: matcher.path.clone(),
        params: matcher.params.clone(),
        declared_at: matcher.place.to_string(),
        ..route.clone()
    });
    paths.collect()
}

fn refuse_other_languages(site: &mut Site, config: &Config) {
    for entry in fs::read_dir(&config.serverless).into_iter().flatten().flatten() {
        let path = entry.path();
        let has_extension = path.extension().is_some_and(|it| it == "zip" || it == "go");
        if has_extension
            || ["main.go", "go.mod", "Cargo.toml"].iter().any(|it| path.join(it).exists())
        {
            let name = site.name(&path);
            site.findings.push(Feature::Functions.finding(|cause| Error::in_file(name, cause)));
        }
    }
}
