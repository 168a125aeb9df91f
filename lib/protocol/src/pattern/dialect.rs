//! Rewrites a JavaScript regex, legacy forms included, in fancy-regex's syntax.
//!
//! fancy-regex counts only backtracking, and hands plain stretches to a linear-time engine for free. A
//! lookahead in a loop could so scan the whole text at each character, uncounted. Hence, in a regex that
//! the linear engine cannot run whole, every turn of every loop is made to backtrack once.

use std::fmt::Write;

/// Always matches, by way of one backtrack.
const STEP: &str = "(?!(?!))";
/// The linear engine's time is the text's length times the regex's, with repeat counts multiplied out.
const MAX_LINEAR_WEIGHT: u32 = 600;
const MAX_DEPTH: usize = 20;

const WORD: &str = "[0-9A-Z_a-z]";
const SPACE: &str =
    r"\t-\r \xA0\x{1680}\x{2000}-\x{200A}\x{2028}\x{2029}\x{202F}\x{205F}\x{3000}\x{FEFF}";
const EVERYTHING: &str = r"\x00-\x{10FFFF}";

type Result<T> = std::result::Result<T, &'static str>;

pub(super) fn translate(regex: &str) -> Result<String> {
    // The first pass finds the groups, which a reference may come before.
    let mut survey = Translator::new(regex, Vec::new(), false);
    survey.whole()?;
    let mut plain = Translator::new(regex, survey.opened, false);
    if plain.whole()? <= MAX_LINEAR_WEIGHT && !plain.backtracks {
        return Ok(plain.out);
    }
    let mut counted = Translator::new(regex, plain.opened, true);
    counted.whole()?;
    Ok(counted.out)
}

struct Translator<'a> {
    rest: &'a str,
    out: String,
    /// The name of each capture group: of all, and of those met so far. Most are empty.
    groups: Vec<&'a str>,
    opened: Vec<&'a str>,
    counted: bool,
    /// Whether the regex is beyond the linear engine.
    backtracks: bool,
}

/// What a character or an escape stands for.
enum Item {
    Char(char),
    /// In brackets.
    Set(String),
}

impl<'a> Translator<'a> {
    fn new(rest: &'a str, groups: Vec<&'a str>, counted: bool) -> Self {
        Self { rest, out: String::new(), groups, opened: Vec::new(), counted, backtracks: false }
    }

    /// Returns the weight, as the other parts of the grammar do.
    fn whole(&mut self) -> Result<u32> {
        let weight = self.alternatives(0)?;
        if self.rest.is_empty() { Ok(weight) } else { Err("a `)` has no `(`") }
    }

    fn alternatives(&mut self, depth: usize) -> Result<u32> {
        let mut weight = 0u32;
        while !self.rest.is_empty() && !self.rest.starts_with(')') {
            weight = weight.saturating_add(self.term(depth)?);
        }
        Ok(weight)
    }

    fn term(&mut self, depth: usize) -> Result<u32> {
        if self.quantifier()?.is_some() {
            return Err("there is nothing to repeat");
        }
        if let Some(bare) = self.eat_any(&["|", "^", "$"]) {
            self.out += bare;
            return Ok(0);
        }
        if let Some(boundary) = self.eat_any(&[r"\b", r"\B"]) {
            let [after_word, after_other] = if boundary == r"\b" { ['!', '='] } else { ['=', '!'] };
            _ = write!(
                self.out,
                "(?:(?<={WORD})(?{after_word}{WORD})|(?<!{WORD})(?{after_other}{WORD}))"
            );
            self.backtracks = true;
            return Ok(1);
        }
        let start = self.out.len();
        let weight = self.atom(depth)?.max(1);
        let Some((least, most)) = self.quantifier()? else { return Ok(weight) };
        let lazy = if self.eat("?") { "?" } else { "" };
        let step = if self.counted { STEP } else { "" };
        // The engine refuses to repeat an empty group or a lookaround by itself.
        let filler = if self.out.ends_with(')') { ".{0}" } else { "" };
        self.out.insert_str(start, "(?:");
        _ = write!(self.out, "{step}{filler})");
        let most_text = most.map(|most| most.to_string()).unwrap_or_default();
        _ = write!(self.out, "{{{least},{most_text}}}{lazy}");
        Ok(weight.saturating_mul(most.unwrap_or(least).max(1)))
    }

    /// The least and most repeats. Braces that are no quantifier are text.
    fn quantifier(&mut self) -> Result<Option<(u32, Option<u32>)>> {
        match self.eat_any(&["*", "+", "?"]) {
            Some("*") => return Ok(Some((0, None))),
            Some("+") => return Ok(Some((1, None))),
            Some(_) => return Ok(Some((0, Some(1)))),
            None => {}
        }
        let Some((inside, rest)) = self.rest.strip_prefix('{').and_then(|it| it.split_once('}'))
        else {
            return Ok(None);
        };
        let (least, most) = inside.split_once(',').unwrap_or((inside, inside));
        if least.is_empty() || !least.bytes().chain(most.bytes()).all(|byte| byte.is_ascii_digit())
        {
            return Ok(None);
        }
        self.rest = rest;
        let count = |digits: &str| digits.parse::<u32>().map_err(|_| "a repeat count is too large");
        let (least, most) = (count(least)?, (!most.is_empty()).then(|| count(most)).transpose()?);
        if most.is_some_and(|most| most < least) {
            return Err("the numbers in a `{}` are out of order");
        }
        Ok(Some((least, most)))
    }

    fn atom(&mut self, depth: usize) -> Result<u32> {
        if self.eat("(") {
            return self.group(depth + 1);
        }
        if self.eat("[") {
            self.class()?;
        } else if self.eat(".") {
            self.out += r"[^\n\r\x{2028}\x{2029}]";
        } else if let Some(number) = self.reference()? {
            self.backtracks = true;
            _ = write!(self.out, "(?:\\{number})");
        } else {
            let item = self.item()?;
            self.push(&item);
        }
        Ok(1)
    }

    fn group(&mut self, depth: usize) -> Result<u32> {
        if depth > MAX_DEPTH {
            return Err("its groups are nested too deeply");
        }
        self.out.push('(');
        if let Some(look) = self.eat_any(&["?=", "?!", "?<=", "?<!"]) {
            self.backtracks = true;
            self.out += look;
        } else if let Some(plain) = self.eat_any(&["?:", "?i:", "?-i:"]) {
            self.out += plain;
        } else if self.eat("?<") {
            let name = self.name()?;
            self.opened.push(name);
        } else if self.rest.starts_with('?') {
            return Err("JavaScript has no such `(?` group; to ignore case, write `(?i:…)`");
        } else {
            self.opened.push("");
        }
        let weight = self.alternatives(depth)?;
        self.out.push(')');
        if self.eat(")") { Ok(weight) } else { Err("a `(` is never closed") }
    }

    /// Reads up to and past a `>`.
    fn name(&mut self) -> Result<&'a str> {
        let in_name = |c: char| c.is_alphanumeric() || matches!(c, '_' | '$');
        let valid =
            |name: &str| name.starts_with(|c: char| !c.is_numeric()) && name.chars().all(in_name);
        let (name, rest) = self
            .rest
            .split_once('>')
            .filter(|it| valid(it.0))
            .ok_or("a group's name is not valid")?;
        self.rest = rest;
        Ok(name)
    }

    /// The group that a `\1` or `\k<name>` refers to.
    fn reference(&mut self) -> Result<Option<usize>> {
        if self.groups.iter().any(|name| !name.is_empty()) && self.eat(r"\k<") {
            let name = self.name()?;
            let index =
                self.groups.iter().position(|it| *it == name).ok_or("a `\\k` names no group")?;
            return Ok(Some(index + 1));
        }
        let Some(escaped) = self.rest.strip_prefix('\\') else { return Ok(None) };
        let rest = escaped.trim_start_matches(|c: char| c.is_ascii_digit());
        let number = escaped[..escaped.len() - rest.len()].parse().ok();
        let number =
            number.filter(|number| !escaped.starts_with('0') && *number <= self.groups.len());
        if number.is_some() {
            self.rest = rest;
        }
        Ok(number)
    }

    fn class(&mut self) -> Result<()> {
        let negated = self.eat("^");
        let is_empty = self.rest.starts_with(']');
        self.out += if negated == is_empty { "[" } else { "[^" };
        self.out += if is_empty { EVERYTHING } else { "" };
        while !self.eat("]") {
            let first = self.item()?;
            self.push(&first);
            if self.rest.starts_with("-]") || !self.eat("-") {
                continue;
            }
            let last = self.item()?;
            self.out += match (first, &last) {
                (Item::Char(first), Item::Char(last)) if first > *last => {
                    return Err("a range in `[]` is out of order");
                }
                (Item::Char(_), Item::Char(_)) => "-",
                _ => r"\x2D",
            };
            self.push(&last);
        }
        self.out.push(']');
        Ok(())
    }

    fn item(&mut self) -> Result<Item> {
        let c = self.next().ok_or("a `[` is never closed")?;
        if c != '\\' {
            return Ok(Item::Char(c));
        }
        if self.rest.starts_with(|c: char| c.is_digit(8)) {
            let most = if self.rest.starts_with(['0', '1', '2', '3']) { 3 } else { 2 };
            let code = (1..=most).rev().find_map(|digits| self.number(digits, 8));
            return Ok(Item::Char(code.and_then(char::from_u32).unwrap_or_default()));
        }
        if let [b'c', after @ ..] = self.rest.as_bytes() {
            let Some(letter) = after.first().filter(|it| it.is_ascii_alphabetic()) else {
                return Ok(Item::Char('\\'));
            };
            self.rest = &self.rest[2..];
            return Ok(Item::Char((letter % 32).into()));
        }
        Ok(Item::Char(match self.next().ok_or("it ends in a backslash")? {
            c @ ('d' | 'D' | 'w' | 'W' | 's' | 'S') => {
                let members = match c.to_ascii_lowercase() {
                    'd' => "0-9",
                    'w' => WORD.trim_matches(['[', ']']),
                    _ => SPACE,
                };
                return Ok(Item::Set(format!(
                    "[{}{members}]",
                    if c.is_uppercase() { "^" } else { "" }
                )));
            }
            'b' => '\x08',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0b',
            'x' => self.number(2, 16).and_then(char::from_u32).unwrap_or('x'),
            'u' => self.utf16().unwrap_or('u'),
            c => c,
        }))
    }

    /// Half a surrogate pair is in no text, and becomes the replacement character.
    fn utf16(&mut self) -> Option<char> {
        let high = self.number(4, 16)?;
        let before = self.rest;
        if (0xD800..0xDC00).contains(&high)
            && self.eat(r"\u")
            && let Some(low @ 0xDC00..0xE000) = self.number(4, 16)
        {
            return char::from_u32(0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00));
        }
        self.rest = before;
        Some(char::from_u32(high).unwrap_or(char::REPLACEMENT_CHARACTER))
    }

    fn number(&mut self, digits: usize, radix: u32) -> Option<u32> {
        let (text, rest) = self.rest.split_at_checked(digits)?;
        let number = text.chars().try_fold(0, |sum, c| Some(sum * radix + c.to_digit(radix)?))?;
        self.rest = rest;
        Some(number)
    }

    fn push(&mut self, item: &Item) {
        _ = match item {
            Item::Set(set) => write!(self.out, "{set}"),
            Item::Char(c) if c.is_ascii_alphanumeric() || *c == '/' => write!(self.out, "{c}"),
            Item::Char(c) => write!(self.out, "\\x{{{:X}}}", u32::from(*c)),
        };
    }

    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn eat_any(&mut self, texts: &[&'static str]) -> Option<&'static str> {
        texts.iter().copied().find(|text| self.eat(text))
    }
}
