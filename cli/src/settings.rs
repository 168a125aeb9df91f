//! A server's settings: a flag, or else its environment variable, or else its key in a TOML file.
//!
//! The file gives the flags their defaults. So the two can never differ in what they cover or accept.

use std::{
    collections::BTreeMap,
    env,
    error::Error,
    ffi::OsString,
    fs,
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use serde::de::DeserializeOwned;
use tindra_protocol::format::{self, Mark};
use toml::{Spanned, Value};

use crate::output::Usage;

/// Each setting, and one that it needs: the first of those listed that the command has. These are not clap's
/// `requires`, which would not count a file's keys.
const NEEDS: [(&str, &[&str]); 10] = [
    ("tls_cert", &["tls_listen"]),
    ("tls_cert", &["tls_key"]),
    ("tls_key", &["tls_cert"]),
    ("tls_dir", &["tls_listen"]),
    ("api_tls_cert", &["api_tls_key"]),
    ("api_tls_key", &["api_tls_cert"]),
    ("acme_directory", &["tls_listen"]),
    ("acme_contact", &["acme_directory"]),
    ("acme_root", &["acme_directory"]),
    ("advertise", &["internal_listen", "listen"]),
];
const CONFLICTS: [(&str, &str); 2] = [("geo_db", "geo"), ("allow_plain_api", "api_tls_cert")];

/// The first setting that lacks one that it needs, or that conflicts with another, and what to say of it.
pub(crate) fn mismatch(command: &Command, matches: &ArgMatches) -> Option<(&'static str, String)> {
    let exists = |id: &str| command.get_arguments().any(|arg| arg.get_id() == id);
    let is_set = |id: &str| {
        exists(id) && matches.get_raw(id).is_some_and(|mut all| all.any(|it| it != "false"))
    };
    let flag = |id: &str| format!("--{}", id.replace('_', "-"));
    let lacking = NEEDS.into_iter().find_map(|(id, candidates)| {
        let needed = candidates.iter().find(|it| exists(it))?;
        (is_set(id) && !is_set(needed))
            .then(|| (id, format!("{} needs {}", flag(id), flag(needed))))
    });
    let conflict = CONFLICTS.into_iter().find(|(one, other)| is_set(one) && is_set(other));
    lacking.or(conflict
        .map(|(id, other)| (id, format!("{} cannot be used with {}", flag(id), flag(other)))))
}

#[derive(Default)]
pub(crate) struct File {
    path: PathBuf,
    text: String,
}

impl File {
    /// With no path, it has no settings.
    pub(crate) fn read(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let unreadable = || format!("cannot read {}", path.display());
        let bytes = fs::read(path).with_context(unreadable)?;
        let file = Self { path: path.into(), text: encoding_rs::UTF_8.decode(&bytes).0.into() };
        format::check(file.parse::<Mark>()?.format, format::SETTINGS).with_context(unreadable)?;
        Ok(file)
    }

    /// The settings of the command `name`, which this process runs. The `tables` are left for [`Self::parse`].
    pub(crate) fn flags<F: Args + FromArgMatches>(
        &self,
        name: &'static str,
        tables: &[&str],
    ) -> Result<F> {
        let words = env::args_os().skip(1).skip_while(|word| word != name);
        Ok(F::from_arg_matches(&self.matches(
            F::augment_args(Command::new(name)),
            words,
            tables,
        )?)?)
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| self.error(error.span(), error.message()))
    }

    fn matches(
        &self,
        mut command: Command,
        words: impl Iterator<Item = OsString>,
        tables: &[&str],
    ) -> Result<ArgMatches> {
        let mut keys = self.parse::<BTreeMap<Spanned<String>, Value>>()?;
        keys.retain(|key, _| {
            key.get_ref() != "format" && !tables.contains(&key.get_ref().as_str())
        });
        for (key, value) in &keys {
            let found = self.defaults(&command, key.get_ref(), value);
            let (id, values) = found.map_err(|cause| self.error(Some(key.span()), &cause))?;
            command = command.mut_arg(id, |arg| arg.default_values(values));
        }
        let verbose = Arg::new("verbose").short('v').long("verbose").action(ArgAction::SetTrue);
        let mut command = command.arg(verbose).args_override_self(true);
        let matches = command.try_get_matches_from_mut(words)?;
        let Some((id, cause)) = mismatch(&command, &matches) else { return Ok(matches) };
        match keys.keys().find(|key| key.get_ref().replace('-', "_") == id) {
            Some(key) => Err(self.error(Some(key.span()), &cause)),
            None => Err(Usage(cause).into()),
        }
    }

    /// The flag that `key` stands for, and its values.
    fn defaults(
        &self,
        command: &Command,
        key: &str,
        value: &Value,
    ) -> Result<(clap::Id, Vec<OsString>), String> {
        let long = key.replace('_', "-");
        let arg = command.get_arguments().find(|arg| arg.get_long() == Some(&long));
        let arg = arg.ok_or_else(|| unknown(command, key))?;
        let values = match (arg.get_action(), value) {
            (ArgAction::SetTrue, Value::Boolean(on)) => Ok(vec![on.to_string().into()]),
            (ArgAction::SetTrue, _) => Err("expected true or false".into()),
            (ArgAction::Append, Value::Array(all)) => {
                all.iter().map(|one| self.checked(arg, one)).collect()
            }
            _ => self.checked(arg, value).map(|one| vec![one]),
        };
        Ok((arg.get_id().clone(), values.map_err(|cause: String| format!("{key}: {cause}"))?))
    }

    /// A path starts from the file's own folder.
    fn checked(&self, arg: &Arg, value: &Value) -> Result<OsString, String> {
        let kind = arg.get_value_names().and_then(<[_]>::first).map_or("", |name| name.as_str());
        let text: OsString = match value {
            Value::String(path) if matches!(kind, "FILE" | "DIR") && !path.is_empty() => {
                self.path.parent().unwrap_or(Path::new("")).join(path).into()
            }
            Value::String(text) => text.trim().into(),
            Value::Integer(number) => number.to_string().into(),
            Value::Table(table) if kind == "JSON" => {
                serde_json::to_string(table).map_err(|error| error.to_string())?.into()
            }
            other => {
                return Err(format!(
                    "expected a string or a whole number, not this {}",
                    other.type_str()
                ));
            }
        };
        let alone = Arg::new("value").value_parser(arg.get_value_parser().clone());
        let alone = Command::new("").arg(alone.value_delimiter(arg.get_value_delimiter()));
        let Err(error) = alone.try_get_matches_from([OsString::new(), "--".into(), text.clone()])
        else {
            return Ok(text);
        };
        let choices: Vec<_> =
            arg.get_possible_values().iter().map(|it| it.get_name().to_owned()).collect();
        Err(match error.source() {
            Some(cause) => cause.to_string(),
            None if choices.is_empty() => "expected a value".into(),
            None => format!("expected one of {}", choices.join(", ")),
        })
    }

    fn error(&self, span: Option<Range<usize>>, cause: &str) -> anyhow::Error {
        let before = span.and_then(|span| self.text.get(..span.start));
        let line = before.map(|text| format!(":{}", text.matches('\n').count() + 1));
        anyhow!("{}{}: {cause}", self.path.display(), line.unwrap_or_default())
    }
}

fn unknown(command: &Command, key: &str) -> String {
    let keys = command.get_arguments().filter_map(Arg::get_long).map(|long| long.replace('-', "_"));
    let nearest = keys.map(|known| (strsim::damerau_levenshtein(key, &known), known)).min();
    match nearest.filter(|(distance, _)| *distance <= 2) {
        Some((_, known)) => format!("unknown key {key:?}; did you mean {known}?"),
        None => format!(
            "unknown key {key:?}; the keys are the flags of `tindra {} --help`",
            command.get_name()
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::{agent, edge};

    fn read(typed: &str, text: &str) -> Result<ArgMatches> {
        let file = File { path: "/etc/tindra/node.toml".into(), text: text.into() };
        let command = match typed.starts_with("edge") {
            true => edge::Flags::augment_args(Command::new("edge")),
            false => agent::Flags::augment_args(Command::new("agent")),
        };
        file.matches(command, typed.split(' ').map(Into::into), &["placement"])
    }

    #[test]
    fn keys_are_flags_and_typed_flags_win() {
        let text = "data_dir = 'data'\r\nmax_requests = 5\nfleet = ' blue '\nweight = 7\nprewarm = true\n\
                    control = ['a:1', 'b:2']\n[placement]\nother = 1";
        let matches = read("agent node.toml -v --weight 9", text).unwrap();
        let raw = |id| {
            let values = matches.get_raw(id).unwrap().map(|text| text.to_str().unwrap());
            values.collect::<Vec<_>>().join(" ")
        };
        let found = ["data_dir", "max_requests", "fleet", "weight", "prewarm", "control"].map(raw);
        assert_eq!(found, ["/etc/tindra/data", "5", "blue", "9", "true", "a:1 b:2"]);
    }

    #[test]
    fn a_flag_may_need_a_key() {
        read("edge --tls-dir certificates", "tls_listen = 8443").unwrap();
        let error = read("edge --tls-dir certificates", "").unwrap_err();
        assert!(error.is::<Usage>() && error.to_string() == "--tls-dir needs --tls-listen");
    }

    #[test]
    fn each_error_names_file_line_and_cause() {
        for (command, setting, cause) in [
            ("agent", "idle_timeout = 5", "idle_timeout: expected a time"),
            ("agent", "idle_timeot = '5s'", "did you mean idle_timeout?"),
            ("agent", "[zzz]", "unknown key \"zzz\""),
            ("agent", "isolation = 'auto'", "expected one of firecracker, process"),
            ("agent", "weight = [1]", "not this array"),
            ("agent", "prewarm = 'yes'", "true or false"),
            ("agent", "control = ['a:1', 'b']", "HOST:PORT"),
            ("agent", "data_dir = ''", "expected a value"),
            ("agent", "fleet = ", "string"),
            ("edge", "geo = { planet = 'Mars' }", "planet"),
            ("edge", "tls_key = 'key.pem'", "--tls-cert"),
        ] {
            let error = read(command, &format!("# Settings\n\n{setting}\n"));
            let error = error.unwrap_err().to_string();
            assert!(
                error.starts_with("/etc/tindra/node.toml:3: ") && error.contains(cause),
                "{error}"
            );
        }
    }
}
