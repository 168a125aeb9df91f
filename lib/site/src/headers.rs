//! Header rules for static files and `Basic-Auth` rules, from `_headers` and `[[headers]]`.
//!
//! As on Netlify, what cannot be read is left out with a warning and the deploy goes on, unless it is a guard.

use std::{collections::BTreeMap, rc::Rc};

use http::{HeaderName, HeaderValue};
use tindra_protocol::{
    Digest,
    manifest::{HeaderRule, PasswordRule},
};

use crate::{
    Result,
    config::Config,
    document::Element,
    guards::{self, Guard},
    inputs::Site,
    source::{Place, Source},
};

/// The longest path, and the most that one rule's names and values may add to a response.
const MAX_PATH_BYTES: usize = 8 * 1024;
const MAX_RULE_BYTES: usize = 64 * 1024;

/// These describe one connection or one body, so only the server can know them.
const RESERVED: [&str; 7] = [
    "connection",
    "content-length",
    "content-range",
    "keep-alive",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub(crate) fn load(
    site: &mut Site,
    config: &Config,
) -> Result<(Vec<HeaderRule>, Vec<PasswordRule>)> {
    let file = site.read(&config.publish.join("_headers"))?;
    let mut rules = Rules { site, rules: Vec::new(), passwords: Vec::new(), opened: 0, room: None };
    if let Some(file) = file {
        rules.add_file(&file)?;
    }
    for node in &config.headers {
        rules.add_table(node)?;
    }
    rules.rules.retain(|rule| !rule.values.is_empty());
    Ok((rules.rules, rules.passwords))
}

struct Rules<'a> {
    site: &'a mut Site,
    rules: Vec<HeaderRule>,
    passwords: Vec<PasswordRule>,
    opened: usize,
    /// The bytes that the last rule may still take. Absent if its path was refused.
    room: Option<usize>,
}

impl Rules<'_> {
    fn add_file(&mut self, file: &Rc<Source>) -> Result<()> {
        for (place, line) in file.lines() {
            if ["/", "*", "http://", "https://"].iter().any(|start| line.starts_with(start)) {
                let comment = line
                    .match_indices('#')
                    .find(|(at, _)| line[..*at].ends_with(char::is_whitespace));
                // A path's headers belong on the lines below it.
                if let Some(guard) = guards::in_line(&place) {
                    self.site
                        .findings
                        .push(guard.dropped(place.error("this line is read as a path")));
                    self.room = None;
                    continue;
                }
                self.open(&place, line[..comment.map_or(line.len(), |(at, _)| at)].trim_end())?;
            } else if guards::is_basic_auth(line) {
                let (name, value) = line.split_once(':').unwrap_or_default();
                self.add_password(&place, name, value);
            } else if let Some((name, value)) = line.split_once(':') {
                self.add(&place, name, value)?;
            } else {
                // It may be a mistyped path, whose headers must not go to the path above.
                self.room = None;
                let cause = "this is neither a path starting with `/` nor a `Name: value` line; it is left out";
                self.site.warnings.push(place.warning(cause));
            }
        }
        Ok(())
    }

    fn add_table(&mut self, node: &Element) -> Result<()> {
        let (guard, warned) = (node.find(&guards::is_basic_auth), self.site.warnings.len());
        let before = (self.passwords.len(), self.site.findings.len());
        self.read_table(node)?;
        if let Some(guard) = guard {
            // A warning could quote its passwords.
            self.site.warnings[warned..].iter_mut().for_each(crate::Warning::unquote);
            if before == (self.passwords.len(), self.site.findings.len()) {
                let why = node.error(
                    "a header rule needs `for` with a path, and `Basic-Auth` under `values`",
                );
                self.site.findings.push(Guard::at(&guard.place).dropped(why));
            }
        }
        Ok(())
    }

    fn read_table(&mut self, node: &Element) -> Result<()> {
        let read = || {
            let mut values = Vec::new();
            for field in node.require("values")?.fields()? {
                for item in field.one_or_many() {
                    values.push((item, item.scalar()?));
                }
            }
            Ok((node.require("for")?.text()?, values))
        };
        match read() {
            Ok((path, values)) => {
                self.open(&node.place, path.trim())?;
                values
                    .into_iter()
                    .try_for_each(|(item, value)| self.add(&item.place, &item.key, value))
            }
            Err::<_, crate::Error>(error) => {
                self.site.warnings.push(error.survived("the rule is left out"));
                Ok(())
            }
        }
    }

    fn open(&mut self, place: &Place, path: &str) -> Result<()> {
        let limit = self.site.limits.header_rules;
        self.opened += 1;
        if self.opened > limit {
            return Err(
                place.error(format!("the site has more than the limit of {limit} header rules"))
            );
        }
        if path.contains("://") || path.len() > MAX_PATH_BYTES {
            self.room = None;
            let cause = format!(
                "a header rule takes a path of up to {MAX_PATH_BYTES} bytes, with no host; it is left out"
            );
            self.site.warnings.push(place.warning(cause));
            return Ok(());
        }
        let path = if path.starts_with('/') { path.into() } else { format!("/{path}") };
        self.rules.push(HeaderRule {
            path,
            values: BTreeMap::new(),
            declared_at: place.to_string(),
        });
        self.room = Some(MAX_RULE_BYTES);
        Ok(())
    }

    /// `value` is `user:password` pairs, with spaces between.
    fn add_password(&mut self, place: &Place, name: &str, value: &str) {
        let pairs: Vec<_> = value.split_whitespace().collect();
        let is_pair =
            |pair: &&str| pair.split_once(':').is_some_and(|(_, password)| !password.is_empty());
        let cause = match self.rules.last().filter(|_| self.room.is_some()) {
            None => "`Basic-Auth` has no valid path above it",
            Some(_)
                if !name.trim().eq_ignore_ascii_case("basic-auth")
                    || pairs.is_empty()
                    || !pairs.iter().all(is_pair) =>
            {
                "this must be like `Basic-Auth: user:password other:password`"
            }
            Some(HeaderRule { path, declared_at, .. }) => {
                let credentials = pairs.into_iter().map(Digest::of);
                match self
                    .passwords
                    .last_mut()
                    .filter(|it| (&it.path, &it.declared_at) == (path, declared_at))
                {
                    Some(same) => same.credentials.extend(credentials),
                    None => self.passwords.push(PasswordRule {
                        path: path.clone(),
                        credentials: credentials.collect(),
                        declared_at: declared_at.clone(),
                    }),
                }
                return;
            }
        };
        self.site.findings.push(Guard::at(place).dropped(place.error(cause)));
    }

    fn add(&mut self, place: &Place, name: &str, value: &str) -> Result<()> {
        if guards::is_basic_auth(name) {
            self.add_password(place, name, value);
            return Ok(());
        }
        let (Some(room), Some(rule)) = (&mut self.room, self.rules.last_mut()) else {
            self.site
                .warnings
                .push(place.warning("this header has no valid path above it; it is left out"));
            return Ok(());
        };
        match checked(place, name, value) {
            Ok((name, value)) => {
                *room = room.checked_sub(name.len() + value.len()).ok_or_else(|| {
                    place.error(format!(
                        "this rule's headers exceed the limit of {MAX_RULE_BYTES} bytes"
                    ))
                })?;
                let joined = rule.values.entry(name).or_default();
                joined.extend([if joined.is_empty() { "" } else { ", " }, &value]);
            }
            Err(error) => self.site.warnings.push(error.survived("it is left out")),
        }
        Ok(())
    }
}

/// A header that is fit to send: its name in lower case, and its value on one line.
pub(crate) fn checked(place: &Place, name: &str, value: &str) -> Result<(String, String)> {
    let name = name.trim();
    let name = HeaderName::try_from(name)
        .map_err(|_| place.error(format!("`{name}` is not a header name")))?;
    if RESERVED.contains(&name.as_str()) {
        return Err(place.error(format!("`{name}` is set by the server")));
    }
    let lines: Vec<_> = value.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let value = lines.join(" ");
    if HeaderValue::from_bytes(value.as_bytes()).is_err() {
        return Err(place.error(format!("the value of `{name}` has a control character")));
    }
    Ok((name.as_str().into(), value))
}
