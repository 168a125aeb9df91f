//! Files of variables: `.env`, and the JSON that `netlify env:list --json` prints.

use std::{io::Read, path::Path, rc::Rc};

use tindra_protocol::Variables;

use crate::{
    Error, Result,
    document::{Element, Value},
    source::{Source, trim},
};

const MAX_FILE_BYTES: u64 = 1024 * 1024;
const MAX_NAME_CHARS: usize = 255;

/// Reads a `.env` file. A missing one has no variables.
///
/// Lines are `NAME=value`, perhaps after `export`. A value in quotes (`"`, `'` or `` ` ``) may span
/// lines, and double quotes allow `\n`, `\r`, `\t`, `\"` and `\\`. Outside quotes, a `#` after a space
/// starts a comment. `$NAME` is not expanded.
pub fn parse_env(path: &Path) -> Result<Variables> {
    let name = path.display().to_string();
    Source::read(path, &name, MAX_FILE_BYTES)?.map_or(Ok(Variables::new()), |it| parse(&name, &it))
}

/// Reads variables to import, in either format, from what messages call `name`.
pub fn read_import(name: &str, input: impl Read) -> Result<Variables> {
    let source = Source::from_reader(input, name, MAX_FILE_BYTES)?;
    let is_json = source.text().trim_start().starts_with('{');
    let variables = if is_json { parse_json(&source)? } else { parse(name, &source)? };
    let masked = variables.iter().filter(|(_, value)| is_masked(value));
    let masked: Vec<_> = masked.map(|(name, _)| name.as_str()).collect();
    if masked.is_empty() {
        return Ok(variables);
    }
    let cause = format!(
        "these values are masked, as Netlify does not give out secrets: {}\n\
         Nothing was imported. Put in their real values, or remove them and set each with `tindra env set NAME`",
        masked.join(", ")
    );
    Err(Error::in_file(name, cause))
}

/// A run of asterisks, and perhaps the value's last four characters.
fn is_masked(value: &str) -> bool {
    value.starts_with("****") && value.trim_start_matches('*').chars().count() <= 4
}

fn parse_json(source: &Rc<Source>) -> Result<Variables> {
    let Value::Table(fields) = Element::from_json(source).map_err(Error::unquoted)?.value else {
        return Ok(Variables::new());
    };
    let variable = |field: &Element| {
        let fault =
            |_| field.error(format!("the value of {} is not a string", field.key)).unquoted();
        Ok((field.key.clone(), field.scalar().map_err(fault)?.to_owned()))
    };
    fields.iter().map(variable).collect()
}

pub(crate) fn parse(file: &str, source: &Rc<Source>) -> Result<Variables> {
    let mut variables = Variables::new();
    let mut rest = source.text();
    while !rest.is_empty() {
        let start = source.text().len() - rest.len();
        // Values are secrets, so a message quotes the name at most.
        let fail = |shown: &str, cause: &str| {
            Error::in_file(file, cause).on_line(source.at(start).line(), shown, 0)
        };
        let (line, later) = rest.split_once('\n').unwrap_or((rest, ""));
        if trim(line).is_empty() || trim(line).starts_with('#') {
            rest = later;
            continue;
        }
        let Some((left, _)) = line.split_once('=') else {
            return Err(fail(
                "",
                "this line has no `=`; write NAME=value, and quote a value that spans lines",
            ));
        };
        let name = match trim(left).split_once(char::is_whitespace) {
            Some(("export", name)) => name.trim_start(),
            _ => trim(left),
        };
        if !is_name(name) {
            let cause = format!(
                "a variable's name is up to {MAX_NAME_CHARS} letters, digits and underscores, and does not start with a digit"
            );
            // In `NAME: dmFsdWU=`, the value stands before the `=`.
            let start = name.split_inclusive(|c| !is_in_name(c)).next().unwrap_or_default();
            return Err(fail(&format!("{start}…"), &cause));
        }
        let (value, later) =
            value(&rest[left.len() + 1..]).map_err(|cause| fail(&format!("{name}=…"), cause))?;
        variables.insert(name.to_owned(), value);
        rest = later;
    }
    Ok(variables)
}

fn is_name(name: &str) -> bool {
    name.len() <= MAX_NAME_CHARS
        && name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(is_in_name)
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// The value at the start of `text`, and the lines after it.
fn value(text: &str) -> Result<(String, &str), &'static str> {
    let opened = text.trim_start_matches(|c: char| c != '\n' && c.is_whitespace());
    let mut chars = opened.chars();
    let quote = match chars.next() {
        Some(quote @ ('"' | '\'' | '`')) => quote,
        Some('“' | '‘') => {
            return Err("this value starts with a curly quote; use straight quotes");
        }
        _ => {
            let (line, later) = text.split_once('\n').unwrap_or((text, ""));
            let comment =
                line.match_indices('#').find(|(at, _)| line[..*at].ends_with(char::is_whitespace));
            return Ok((trim(&line[..comment.map_or(line.len(), |(at, _)| at)]).to_owned(), later));
        }
    };
    const UNCLOSED: &str = "this value's quote is never closed";
    let mut value = String::new();
    loop {
        match chars.next().ok_or(UNCLOSED)? {
            c if c == quote => break,
            '\\' if quote == '"' => match chars.next().ok_or(UNCLOSED)? {
                'n' => value.push('\n'),
                'r' => value.push('\r'),
                't' => value.push('\t'),
                c @ ('"' | '\\') => value.push(c),
                c => value.extend(['\\', c]),
            },
            c => value.push(c),
        }
    }
    let (tail, later) = chars.as_str().split_once('\n').unwrap_or((chars.as_str(), ""));
    if trim(tail).is_empty() || trim(tail).starts_with('#') {
        return Ok((value, later));
    }
    Err("there is text after this value's closing quote")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(text: &str) -> Result<Variables> {
        parse(".env", &Source::new(".env", text))
    }

    #[test]
    fn values_read_as_people_write_them() {
        for (text, value) in [
            ("A=b", "b"),
            ("\u{feff}# note\r\n\r\n export\tA = två ord  \r\n", "två ord"),
            ("A=", ""),
            ("A= # nothing", ""),
            ("A=#fff # colour", "#fff"),
            ("A=x=y#z", "x=y#z"),
            ("A='a \\n # b' # note", "a \\n # b"),
            ("A=\"one\r\ntwo\\n\\\"\\d\"", "one\ntwo\n\"\\d"),
            ("A=1\nA=$B", "$B"),
        ] {
            assert_eq!(read(text).unwrap(), [("A".into(), value.into())].into(), "{text:?}");
        }
    }

    #[test]
    fn errors_name_the_line_and_keep_the_secret() {
        for (line, cause) in [
            ("hunter2", "no `=`"),
            ("MY KEY=hunter2", "name"),
            ("=hunter2", "name"),
            ("KEY: hunter2==", "KEY:…"),
            ("B=\"hunter2", "never closed"),
            ("B='a' hunter2", "after"),
            ("B=“hunter2”", "curly"),
        ] {
            let error = read(&format!("A=1\n{line}\n")).unwrap_err().to_string();
            assert!(error.starts_with(".env:2: ") && error.contains(cause), "{error}");
            assert!(!error.contains("hunter2"), "{error}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn quoted_values_survive(variables in prop::collection::btree_map("[A-Z_][A-Z0-9_]{0,8}", "[ -~é\n\t]{0,20}", 0..6)) {
            let quote = |value: &str| value.replace('\\', "\\\\").replace('"', "\\\"");
            let lines: Vec<_> = variables.iter().map(|(name, value)| format!("{name}=\"{}\"", quote(value))).collect();
            prop_assert_eq!(read(&lines.join("\r\n")).unwrap(), variables);
        }

        #[test]
        fn any_text_gives_valid_names_or_an_error(text in "[A=#\"'`\\\\ é\u{a0}\r\n]{0,30}") {
            prop_assert!(read(&text).unwrap_or_default().keys().all(|name| is_name(name)));
        }
    }
}
