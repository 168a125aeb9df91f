//! A command's settings in a TOML file.
//!
//! Each key but `format` is one of the command's flags, so the two can never differ in what they cover or
//! accept. A flag on the command line overrides the file.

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
use clap::{Arg, ArgAction, Command, CommandFactory, FromArgMatches, error::ContextKind};
use serde::de::DeserializeOwned;
use tindra_protocol::format::{self, Mark};
use toml::{Spanned, Value};

#[derive(Default)]
pub(super) struct File {
    path: PathBuf,
    text: String,
}

impl File {
    /// With no path, it has no settings.
    pub(super) fn read(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let unreadable = || format!("cannot read {}", path.display());
        let text = fs::read_to_string(path).with_context(unreadable)?;
        let file = Self { path: path.into(), text: text.trim_start_matches('\u{feff}').into() };
        format::check(file.parse::<Mark>()?.format, format::SETTINGS).with_context(unreadable)?;
        Ok(file)
    }

    /// This program's flags over the file's keys. The `tables` named are left for [`Self::parse`].
    pub(super) fn flags<F: FromArgMatches>(&self, tables: &[&str]) -> Result<F> {
        self.under(env::args_os().collect(), tables)
    }

    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| self.error(error.span(), error.message()))
    }

    fn under<F: FromArgMatches>(&self, mut words: Vec<OsString>, tables: &[&str]) -> Result<F> {
        let program = crate::Cli::command();
        let named = |(index, word)| Some((index, program.find_subcommand(word)?));
        let (index, command) =
            words.iter().enumerate().skip(1).find_map(named).context("no command")?;

        let mut keys = self.parse::<BTreeMap<Spanned<String>, Value>>()?;
        keys.retain(|key, _| {
            key.get_ref() != "format" && !tables.contains(&key.get_ref().as_str())
        });
        let mut from_file = Vec::new();
        for (key, value) in &keys {
            let found = self.words(command, key.get_ref(), value);
            from_file.extend(found.map_err(|cause| self.error(Some(key.span()), &cause))?);
        }
        words.splice(index + 1..index + 1, from_file);

        // Each value is good, so what is left to go wrong is a pair that conflicts or is incomplete.
        let matches = program.try_get_matches_from(words).map_err(|error| {
            let text = error.to_string();
            let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
            let key = keys.keys().find(|key| text.contains(&format!("--{} ", flag(key.get_ref()))));
            self.error(
                key.map(Spanned::span),
                &cause.split_whitespace().collect::<Vec<_>>().join(" "),
            )
        })?;
        Ok(F::from_arg_matches(matches.subcommand().context("no command")?.1)?)
    }

    /// `key = value` as it would be typed.
    fn words(&self, command: &Command, key: &str, value: &Value) -> Result<Vec<OsString>, String> {
        let long = flag(key);
        let Some(arg) = command.get_arguments().find(|arg| arg.get_long() == Some(&long)) else {
            return Err(unknown(command, key));
        };
        let values = match (arg.get_action(), value) {
            (ArgAction::SetTrue, &Value::Boolean(on)) => {
                return Ok(on.then(|| format!("--{long}").into()).into_iter().collect());
            }
            (ArgAction::SetTrue, _) => return Err(format!("{key}: expected true or false")),
            (ArgAction::Append, Value::Array(values)) => values.as_slice(),
            _ => std::slice::from_ref(value),
        };
        let word = |value| {
            let mut word = OsString::from(format!("--{long}="));
            word.push(self.checked(arg, value).map_err(|cause| format!("{key}: {cause}"))?);
            Ok(word)
        };
        values.iter().map(word).collect()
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
        match alone.try_get_matches_from([OsString::new(), "--".into(), text.clone()]) {
            Ok(_) => Ok(text),
            Err(error) => Err(match (error.source(), error.get(ContextKind::ValidValue)) {
                (Some(cause), _) => cause.to_string(),
                (_, Some(valid)) if !valid.to_string().is_empty() => {
                    format!("expected one of {valid}")
                }
                _ => "expected a value".into(),
            }),
        }
    }

    fn error(&self, span: Option<Range<usize>>, cause: &str) -> anyhow::Error {
        let before = span.and_then(|span| self.text.get(..span.start));
        let line = before.map(|text| format!(":{}", text.matches('\n').count() + 1));
        anyhow!("{}{}: {cause}", self.path.display(), line.unwrap_or_default())
    }
}

fn flag(key: &str) -> String {
    key.replace('_', "-")
}

fn unknown(command: &Command, key: &str) -> String {
    let error = command.clone().try_get_matches_from(["", &format!("--{}", flag(key))]).err();
    let similar = error.and_then(|error| Some(error.get(ContextKind::SuggestedArg)?.to_string()));
    let hint = match similar {
        Some(flag) => format!("did you mean {}?", flag.trim_start_matches('-').replace('-', "_")),
        None => format!("the keys are the flags of `tindra {} --help`", command.get_name()),
    };
    format!("unknown key {key:?}; {hint}")
}

#[cfg(test)]
mod tests {
    use clap::ArgMatches;

    use super::*;

    struct Matches(ArgMatches);

    impl FromArgMatches for Matches {
        fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
            Ok(Self(matches.clone()))
        }

        fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
            Self::from_arg_matches(matches).map(|new| *self = new)
        }
    }

    fn read(typed: &str, text: &str) -> Result<ArgMatches> {
        let file = File { path: "/etc/tindra/node.toml".into(), text: text.into() };
        Ok(file.under::<Matches>(typed.split(' ').map(Into::into).collect(), &["placement"])?.0)
    }

    #[test]
    fn keys_are_flags_and_typed_flags_win() {
        let text = "data_dir = 'data'\r\nmax_requests = 5\nfleet = ' blue '\nweight = 7\nprewarm = true\n\
                    control = ['a:1', 'b:2']\n[placement]\nother = 1";
        let matches = read("tindra -v agent node.toml --weight 9", text).unwrap();
        let raw = |id| {
            matches
                .get_raw(id)
                .unwrap()
                .map(|text| text.to_str().unwrap())
                .collect::<Vec<_>>()
                .join(" ")
        };
        let found = ["data_dir", "max_requests", "fleet", "weight", "prewarm", "control"].map(raw);
        assert_eq!(found, ["/etc/tindra/data", "5", "blue", "9", "true", "a:1 b:2"]);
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
            let error = read(&format!("tindra {command}"), &format!("# Settings\n\n{setting}\n"));
            let error = error.unwrap_err().to_string();
            assert!(
                error.starts_with("/etc/tindra/node.toml:3: ") && error.contains(cause),
                "{error}"
            );
        }
    }
}
