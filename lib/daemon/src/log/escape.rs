//! Makes text from a site or its visitors safe to show: it can neither steer a terminal nor pass for
//! another line.

use std::fmt::Write;

/// With line breaks and tabs shown as text too.
pub fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}

/// [`one_line`], but tabs stand.
pub fn tabbed_line(text: &str) -> String {
    text.split('\t').map(one_line).collect::<Vec<_>>().join("\t")
}

/// Compact JSON as a whole line. JSON itself lets some control characters stand.
pub fn json_line(json: &str) -> String {
    let mut line = String::with_capacity(json.len() + 1);
    for character in json.chars() {
        if is_unsafe(character) {
            _ = write!(line, "\\u{:04x}", u32::from(character));
        } else {
            line.push(character);
        }
    }
    line + "\n"
}

/// Controls, and what breaks a line or turns its direction.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_holds_nothing_unsafe_and_reads_back_the_same() {
        let value = "å\u{1b}[1m\u{7f}\u{9b}\u{202e}\n";
        let line = json_line(&serde_json::to_string(value).unwrap());
        assert!(!line.trim_end().contains(is_unsafe), "{line:?}");
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), value);
    }
}
