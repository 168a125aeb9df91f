//! One declaration of where and how a function runs, from a file or from its `config` export.

use std::collections::BTreeMap;

use http::HeaderName;
use tindra_protocol::{
    Pattern,
    manifest::{Function, HeaderCondition, OnError, PathPattern},
};

use super::url_pattern;
use crate::{
    Result, Warning,
    document::{Element, PAGE, Value},
    rate_limit,
    source::Place,
};

const METHODS: [&str; 6] = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    /// `[[edge_functions]]`, and the Frameworks API's list.
    Toml,
    /// `manifest.json`.
    Generated,
    Inline,
}

pub(super) struct Declaration {
    pub function: String,
    pub place: Place,
    pub matchers: Vec<Matcher>,
    pub excluded: Vec<PathPattern>,
    pub methods: Option<Vec<String>>,
    pub headers: Option<BTreeMap<String, HeaderCondition>>,
    pub cached: Option<bool>,
    pub settings: Function,
    /// A key that means nothing, and may be a mistyped `path`.
    pub unknown_key: Option<Element>,
}

/// One `path` or `pattern`.
pub(crate) struct Matcher {
    pub path: PathPattern,
    pub params: Vec<String>,
    pub place: Place,
}

impl Declaration {
    pub(super) fn entry(
        node: &Element,
        dialect: Dialect,
        warnings: &mut Vec<Warning>,
    ) -> Result<Self> {
        let mut entry = Self::parse("", node, dialect, warnings)?;
        entry.function = node.require("function")?.text()?.into();
        for (one, other) in [("path", "pattern"), ("excludedPath", "excludedPattern")] {
            if let (Dialect::Toml, Some(_), Some(second)) =
                (dialect, node.get(one), node.get(other))
            {
                return Err(
                    second.error(format!("a declaration takes `{one}` or `{other}`, not both"))
                );
            }
        }
        if entry.matchers.is_empty() && dialect == Dialect::Toml {
            return Err(node.error("this declaration needs a `path` or a `pattern`"));
        }
        for matcher in &mut entry.matchers {
            matcher.place = node.place.clone();
        }
        Ok(entry)
    }

    /// `node` is null for a function that exports no `config`.
    pub(super) fn inline(
        function: &str,
        node: &Element,
        warnings: &mut Vec<Warning>,
    ) -> Result<Self> {
        match node.value {
            Value::Null => Ok(Self::empty(function, node)),
            Value::Table(_) => Self::parse(function, node, Dialect::Inline, warnings),
            _ => Err(node.must_be("an object")),
        }
    }

    fn empty(function: &str, node: &Element) -> Self {
        Self {
            function: function.into(),
            place: node.place.clone(),
            matchers: Vec::new(),
            excluded: Vec::new(),
            methods: None,
            headers: None,
            cached: None,
            settings: Function::default(),
            unknown_key: None,
        }
    }

    fn parse(
        function: &str,
        node: &Element,
        dialect: Dialect,
        warnings: &mut Vec<Warning>,
    ) -> Result<Self> {
        let mut this = Self::empty(function, node);
        let (in_toml, inline) = (dialect == Dialect::Toml, dialect == Dialect::Inline);
        let (mut paths, mut patterns) = (Vec::new(), Vec::new());
        for field in node.fields()? {
            let items = field.one_or_many();
            match field.key.as_str() {
                "path" | "pattern" if in_toml && field.text().is_err() => {
                    return Err(field.must_be("one string (repeat the declaration for more)"));
                }
                "path" => paths = items.iter().map(path).collect::<Result<_>>()?,
                "pattern" => {
                    patterns =
                        items.iter().map(|it| pattern(it, warnings)).collect::<Result<_>>()?
                }
                "excludedPath" | "excludedPattern" => {
                    for item in items {
                        let is_path = field.key == "excludedPath";
                        this.excluded
                            .push(if is_path { path(item) } else { pattern(item, warnings) }?.path);
                    }
                }
                "method" if in_toml && items.is_empty() => {
                    return Err(field.must_be("one method or more"));
                }
                "method" => this.methods = Some(items.iter().map(method).collect::<Result<_>>()?),
                "header" => {
                    this.headers = Some(field.fields()?.map(header).collect::<Result<_>>()?)
                }
                "cache" => match field.text() {
                    Ok(mode @ ("manual" | "off")) => this.cached = Some(mode == "manual"),
                    _ => return Err(field.must_be("\"manual\" or \"off\"")),
                },
                "onError" if inline => this.settings.on_error = on_error(field)?,
                "rateLimit" if inline => this.settings.rate_limit = Some(rate_limit::parse(field)?),
                "name" => _ = field.text()?,
                "function" if !inline => {}
                "generator" if !in_toml => {}
                key @ ("onError" | "rateLimit") if in_toml => {
                    return Err(
                        field.error(format!("`{key}` belongs in the function's `config` export"))
                    );
                }
                key if in_toml => {
                    return Err(field.error(format!(
                        "`{key}` is not a key of `edge_functions`\nThe keys are function, path, pattern, \
                         excludedPath, excludedPattern, method, header, cache and name"
                    )));
                }
                key => {
                    this.unknown_key.get_or_insert_with(|| field.clone());
                    warnings.push(field.warning(format!(
                        "`{key}` is not a setting of an edge function and has no effect"
                    )));
                }
            }
        }
        if let (Some(unused), false, false) = (paths.first(), patterns.is_empty(), in_toml) {
            warnings.push(unused.place.warning("`pattern` is given too, so `path` has no effect"));
        }
        this.matchers = if patterns.is_empty() { paths } else { patterns };
        Ok(this)
    }
}

pub(crate) fn path(node: &Element) -> Result<Matcher> {
    let source = node.text().ok().filter(|text| text.starts_with('/'));
    let source = source.ok_or_else(|| node.must_be("a path starting with `/`"))?;
    let invalid =
        |cause: String| node.error(format!("`{}` is not a valid URL pattern: {cause}", node.key));
    let compiled = url_pattern::compile(source.trim_end()).map_err(invalid)?;
    Pattern::new(&compiled.regex).map_err(|error| invalid(error.to_string()))?;
    let path = PathPattern { source: source.trim_end().into(), regex: compiled.regex };
    Ok(Matcher { path, params: compiled.params, place: node.place.clone() })
}

fn pattern(node: &Element, warnings: &mut Vec<Warning>) -> Result<Matcher> {
    let source = node.text()?;
    let start = if source.starts_with('^') { "" } else { "^" };
    let end = if source.ends_with('$') { "" } else { "$" };
    check_regex(node, source)?;
    if !source.is_ascii() {
        warnings.push(
            node.warning(
                "paths are matched percent-encoded, so write `é` as `%C3%A9` in a pattern",
            ),
        );
    }
    let path = PathPattern { source: source.into(), regex: format!("{start}{source}{end}") };
    check_regex(node, &path.regex)?;
    Ok(Matcher { path, params: Vec::new(), place: node.place.clone() })
}

fn check_regex(node: &Element, regex: &str) -> Result<()> {
    let invalid =
        |error| node.error(format!("`{}` is not a valid regular expression: {error}", node.key));
    Pattern::new(regex).map(drop).map_err(invalid)
}

pub(crate) fn method(node: &Element) -> Result<String> {
    let name = node.text().ok().map(str::to_ascii_uppercase);
    name.filter(|name| METHODS.contains(&name.as_str()))
        .ok_or_else(|| node.must_be(&format!("one of {}", METHODS.join(", "))))
}

fn header(field: &Element) -> Result<(String, HeaderCondition)> {
    let name = HeaderName::try_from(&field.key)
        .map_err(|_| field.error(format!("`{}` is not a header name", field.key)))?;
    let condition = match &field.value {
        Value::Bool(true) => HeaderCondition::Present,
        Value::Bool(false) => HeaderCondition::Absent,
        Value::Text(regex) => {
            check_regex(field, regex)?;
            HeaderCondition::Matches(regex.clone())
        }
        _ => return Err(field.must_be("true, false or a regular expression in a string")),
    };
    Ok((name.as_str().into(), condition))
}

fn on_error(node: &Element) -> Result<OnError> {
    match (node.text(), node.page()) {
        (Ok("fail"), _) => Ok(OnError::Fail),
        (Ok("bypass"), _) => Ok(OnError::Bypass),
        (_, Some(path)) => Ok(OnError::Page(path.into())),
        _ => Err(node.must_be(&format!("\"fail\", \"bypass\" or {PAGE}"))),
    }
}
