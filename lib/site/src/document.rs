//! TOML, JSON and `config` exports as one kind of tree, in which every value knows its place.

use std::rc::Rc;

use jsonc_parser::{ast, common::Ranged};
use toml::de::{DeTable, DeValue};

use crate::{
    Error, Result, Warning,
    source::{Place, Source},
};

/// Percent-encoded, such a path is still within an edge's limit.
const MAX_PAGE_BYTES: usize = 2048;
/// What [`Element::page`] takes, for [`Element::must_be`].
pub(crate) const PAGE: &str = "a path starting with `/`, of up to 2,048 bytes";

#[derive(Clone, Debug)]
pub(crate) struct Element {
    /// The key that it stands under. The items of a list have the list's.
    pub key: String,
    pub place: Place,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub(crate) enum Value {
    Null,
    Bool(bool),
    /// In decimal.
    Number(String),
    Text(String),
    List(Vec<Element>),
    Table(Vec<Element>),
}

/// Equal wherever they stand, and whatever the order of a table's fields.
impl PartialEq for Element {
    fn eq(&self, other: &Self) -> bool {
        match (&self.value, &other.value) {
            (Value::Table(ours), Value::Table(theirs)) => {
                ours.len() == theirs.len() && ours.iter().all(|it| other.get(&it.key) == Some(it))
            }
            (Value::List(ours), Value::List(theirs)) => ours == theirs,
            _ => self.scalar().ok() == other.scalar().ok(),
        }
    }
}

impl Element {
    pub(crate) fn from_toml(source: &Rc<Source>) -> Result<Self> {
        let table = DeTable::parse(source.text()).map_err(|error| {
            let place = source.at(error.span().map_or(0, |span| span.start));
            syntax_error(&place, "TOML", error.message())
        })?;
        Ok(toml_node(source, "", 0, &DeValue::Table(table.into_inner())))
    }

    pub(crate) fn from_json(source: &Rc<Source>) -> Result<Self> {
        // The second parser knows places, but has no bound on nesting.
        if let Err(error) = serde_json::from_str::<serde_json::Value>(source.text()) {
            let message = error.to_string();
            let cause = message.split(" at line ").next().unwrap_or_default();
            let place = source.at_line(error.line(), error.column());
            return Err(syntax_error(&place, "JSON", cause));
        }
        let parsed =
            jsonc_parser::parse_to_ast(source.text(), &Default::default(), &Default::default());
        match parsed.ok().and_then(|parsed| parsed.value) {
            Some(value) => Ok(json_node(source, "", &value)),
            None => Err(source.at(0).error("this is not valid JSON")),
        }
    }

    /// A value that code computed. Keys and strings are placed where the code spells them out, looking
    /// from `place` on.
    pub(crate) fn from_export(key: &str, place: &Place, value: &serde_json::Value) -> Self {
        use serde_json::Value as Json;
        let place = value.as_str().map_or_else(|| place.clone(), |text| place.find(text));
        let value = match value {
            Json::Null => Value::Null,
            Json::Bool(flag) => Value::Bool(*flag),
            Json::Number(number) => Value::Number(number.to_string()),
            Json::String(text) => Value::Text(text.clone()),
            Json::Array(items) => {
                Value::List(items.iter().map(|item| Self::from_export(key, &place, item)).collect())
            }
            Json::Object(fields) => Value::Table(
                fields
                    .iter()
                    .map(|(key, it)| Self::from_export(key, &place.find(key), it))
                    .collect(),
            ),
        };
        Self { key: key.into(), place, value }
    }

    pub(crate) fn to_json(&self) -> serde_json::Value {
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Bool(flag) => (*flag).into(),
            Value::Number(number) => number.parse().unwrap_or_default(),
            Value::Text(text) => text.as_str().into(),
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Table(fields) => fields.iter().map(|it| (&*it.key, it.to_json())).collect(),
        }
    }

    pub(crate) fn error(&self, cause: impl Into<String>) -> Error {
        self.place.error(cause)
    }

    pub(crate) fn warning(&self, cause: impl Into<String>) -> Warning {
        self.place.warning(cause)
    }

    /// The error for a value that is not `wanted`.
    pub(crate) fn must_be(&self, wanted: &str) -> Error {
        let found = match &self.value {
            Value::Null => "null".into(),
            Value::Bool(flag) => flag.to_string(),
            Value::Number(number) => number.clone(),
            Value::Text(text) => format!("{:?}", &text[..text.floor_char_boundary(80)]),
            Value::List(items) if items.is_empty() => "an empty list".into(),
            Value::List(_) => "a list".into(),
            Value::Table(_) => "a table".into(),
        };
        let subject =
            if self.key.is_empty() { "the file".into() } else { format!("`{}`", self.key) };
        self.error(format!("{subject} must be {wanted}, not {found}"))
    }

    /// A table's field. Like Netlify, this overlooks the key's case.
    pub(crate) fn get(&self, key: &str) -> Option<&Self> {
        self.fields().ok()?.find(|field| field.key.eq_ignore_ascii_case(key))
    }

    /// This value, or the first below it, whose key is wanted.
    pub(crate) fn find(&self, wanted: &impl Fn(&str) -> bool) -> Option<&Self> {
        match &self.value {
            _ if wanted(&self.key) => Some(self),
            Value::List(nodes) | Value::Table(nodes) => nodes.iter().find_map(|it| it.find(wanted)),
            _ => None,
        }
    }

    pub(crate) fn require(&self, key: &str) -> Result<&Self> {
        self.get(key)
            .ok_or_else(|| self.error(format!("`{key}` is missing from this `{}`", self.key)))
    }

    /// A table's fields, leaving out those that are null.
    pub(crate) fn fields(&self) -> Result<impl Iterator<Item = &Self>> {
        let Value::Table(fields) = &self.value else { return Err(self.must_be("a table")) };
        Ok(fields.iter().filter(|field| !matches!(field.value, Value::Null)))
    }

    pub(crate) fn list(&self) -> Result<&[Self]> {
        match &self.value {
            Value::List(items) => Ok(items),
            _ => Err(self.must_be(&format!("a list (in TOML, `[[{}]]`)", self.key))),
        }
    }

    /// A list's items, or a lone value as the only item.
    pub(crate) fn one_or_many(&self) -> &[Self] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub(crate) fn text(&self) -> Result<&str> {
        match &self.value {
            Value::Text(text) => Ok(text),
            _ => Err(self.must_be("a string")),
        }
    }

    /// A string, or a number or boolean as one.
    pub(crate) fn scalar(&self) -> Result<&str> {
        match &self.value {
            Value::Number(number) => Ok(number),
            Value::Bool(flag) => Ok(if *flag { "true" } else { "false" }),
            _ => self.text(),
        }
    }

    /// The path of a page that stands in for an answer.
    pub(crate) fn page(&self) -> Option<&str> {
        self.text().ok().filter(|path| path.starts_with('/') && path.len() <= MAX_PAGE_BYTES)
    }

    pub(crate) fn flag(&self) -> Result<bool> {
        let flag = self.scalar().ok().and_then(|text| text.parse().ok());
        flag.ok_or_else(|| self.must_be("true or false"))
    }
}

/// Names what pasting from a page or a word processor leaves behind, which is hard to see in a quote.
fn syntax_error(place: &Place, format: &str, cause: &str) -> Error {
    let line = place.line_text();
    let invisible = line
        .chars()
        .find(|&c| !c.is_ascii() && (c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}')));
    let hint = match invisible {
        Some(c) => format!(
            "\nThe line holds the invisible character U+{:04X}; retype its spaces",
            u32::from(c)
        ),
        None if line.contains(['“', '”', '‘', '’']) => {
            "\nThe line holds curly quotes; use straight ones".into()
        }
        None if line.starts_with("```") => "\nRemove the Markdown code fence".into(),
        None => String::new(),
    };
    place.error(format!("this is not valid {format}: {cause}{hint}"))
}

fn toml_node(source: &Rc<Source>, key: &str, offset: usize, value: &DeValue<'_>) -> Element {
    let child = |key: &str, child: &toml::Spanned<DeValue<'_>>| {
        toml_node(source, key, child.span().start, child.get_ref())
    };
    let value = match value {
        DeValue::String(text) => Value::Text(text.to_string()),
        DeValue::Integer(number) => Value::Number(
            i64::from_str_radix(number.as_str(), number.radix())
                .map_or_else(|_| number.to_string(), |number| number.to_string()),
        ),
        DeValue::Float(number) => Value::Number(number.as_str().into()),
        DeValue::Boolean(flag) => Value::Bool(*flag),
        DeValue::Datetime(time) => Value::Text(time.to_string()),
        DeValue::Array(items) => Value::List(items.iter().map(|item| child(key, item)).collect()),
        DeValue::Table(table) => {
            let mut fields: Vec<_> = table.iter().collect();
            fields.sort_by_key(|(key, _)| key.span().start);
            Value::Table(
                fields.into_iter().map(|(key, value)| child(key.get_ref(), value)).collect(),
            )
        }
    };
    Element { key: key.into(), place: source.at(offset), value }
}

fn json_node(source: &Rc<Source>, key: &str, json: &ast::Value<'_>) -> Element {
    let value = match json {
        ast::Value::NullKeyword(_) => Value::Null,
        ast::Value::BooleanLit(flag) => Value::Bool(flag.value),
        ast::Value::NumberLit(number) => Value::Number(number.value.into()),
        ast::Value::StringLit(text) => Value::Text(text.value.to_string()),
        ast::Value::Array(list) => {
            Value::List(list.elements.iter().map(|item| json_node(source, key, item)).collect())
        }
        ast::Value::Object(object) => Value::Table(
            object
                .properties
                .iter()
                .map(|it| json_node(source, it.name.as_str(), &it.value))
                .collect(),
        ),
    };
    Element { key: key.into(), place: source.at(json.start()), value }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn values_know_their_line_in_every_format() {
        let toml = Element::from_toml(&Source::new("f", "[[a]]\nb = 1\n\n[[a]]\nb = 2")).unwrap();
        let json = Element::from_json(&Source::new("f", "{\"a\":[\n{},\n\n{\n\"b\":2}]}")).unwrap();
        let code = Source::new("f", "\nconfig = {\n\n a: [0, {\n b: 2 }] }").at(1);
        let export =
            Element::from_export("config", &code, &serde_json::json!({"a": [0, {"b": 2}]}));
        for root in [toml, json, export] {
            let second = &root.get("a").unwrap().list().unwrap()[1];
            assert_eq!((second.place.line(), second.get("b").unwrap().place.line()), (4, 5));
        }
    }

    #[test]
    fn deep_nesting_is_refused() {
        let nested = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
        assert!(Element::from_json(&Source::new("f", &nested)).is_err());
        assert!(Element::from_toml(&Source::new("f", &format!("a = {nested}"))).is_err());
        assert!(
            Element::from_toml(&Source::new("f", &format!("{}a = 1", "a.".repeat(100_000))))
                .is_err()
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_text_parses_or_fails_with_a_line(text in "[\\[\\]{}\"':=,.#a1é \r\n\\\\]{0,40}") {
            let source = Source::new("f", &text);
            for error in [Element::from_toml(&source), Element::from_json(&source)].into_iter().filter_map(Result::err) {
                prop_assert!(error.to_string()[2..].starts_with(|c: char| c.is_ascii_digit()), "{error}");
            }
        }
    }
}
