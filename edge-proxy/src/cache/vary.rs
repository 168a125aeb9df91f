//! `Netlify-Vary` and `Vary`: which parts of a request tell one URL's responses apart.

use http::{HeaderMap, HeaderName, header};

use crate::{headers, plan::Facts};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Vary {
    /// From `Netlify-Vary`.
    instruction: Option<Instruction>,
    /// From `Vary`.
    headers: Vec<HeaderName>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Instruction {
    query: Query,
    headers: Vec<HeaderName>,
    cookies: Vec<String>,
    /// Groups, whose members are joined by `+`.
    languages: Vec<String>,
    countries: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
enum Query {
    #[default]
    AsWritten,
    /// Every parameter, in any order.
    All,
    Only(Vec<String>),
}

impl Vary {
    /// `None` if the response varies in a way that no key can follow, and so must not be kept.
    pub(super) fn of(response: &HeaderMap) -> Option<Self> {
        let mut vary = Self::default();
        // The edge chooses the coding afterwards, unless the response already has one.
        if response.contains_key(header::CONTENT_ENCODING) {
            vary.add(header::ACCEPT_ENCODING);
        }
        for name in headers::items(response, header::VARY) {
            let name: HeaderName = name.parse().ok().filter(|_| name != "*")?;
            if name != header::ACCEPT_ENCODING {
                vary.add(name);
            }
        }
        for item in headers::items(response, "netlify-vary") {
            let instruction = vary.instruction.get_or_insert_default();
            let (kind, list) = item.split_once('=').unwrap_or((item, ""));
            let list =
                list.split('|').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned);
            let list: Vec<String> = list.collect();
            match (&*kind.trim().to_ascii_lowercase(), &mut instruction.query) {
                ("query", query) if list.is_empty() => *query = Query::All,
                ("query", Query::All) => {}
                ("query", Query::Only(names)) => names.extend(list),
                ("query", query) => *query = Query::Only(list),
                _ if list.is_empty() => return None,
                ("cookie", _) => instruction.cookies.extend(list),
                ("language", _) => instruction.languages.extend(list),
                ("country", _) => instruction.countries.extend(list),
                ("header", _) => {
                    for name in list {
                        instruction.headers.push(name.parse().ok()?);
                    }
                }
                _ => return None,
            }
        }
        Some(vary)
    }

    fn add(&mut self, name: HeaderName) {
        if !self.headers.contains(&name) {
            self.headers.push(name);
        }
    }

    /// What holds for a URL once `later` has been seen too: the first instruction, and every `Vary` name.
    pub(super) fn and(&self, later: Self) -> Self {
        let mut both = self.clone();
        both.instruction = both.instruction.or(later.instruction);
        later.headers.into_iter().for_each(|name| both.add(name));
        both
    }

    /// Roughly how much memory it takes.
    pub(super) fn bytes(&self) -> usize {
        format!("{self:?}").len()
    }

    /// Appends what the request has for each varying part. Every value goes with its length, so requests
    /// that differ never make the same key.
    pub(super) fn extend_key(&self, key: &mut Vec<u8>, facts: &Facts<'_>) {
        let none = Instruction::default();
        let instruction = self.instruction.as_ref().unwrap_or(&none);
        let query = facts.target.query().as_bytes();
        if instruction.query == Query::AsWritten {
            push(key, query);
        } else {
            let counts = |name: &str| match &instruction.query {
                Query::Only(names) => names.iter().any(|wanted| wanted == name),
                _ => true,
            };
            let mut pairs: Vec<_> =
                url::form_urlencoded::parse(query).filter(|pair| counts(&pair.0)).collect();
            pairs.sort_by(|a, b| a.0.cmp(&b.0));
            push_list(
                key,
                pairs.iter().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]),
            );
        }
        for name in self.headers.iter().chain(&instruction.headers) {
            push_list(key, facts.headers.get_all(name).iter().map(|value| value.as_bytes()));
        }
        for name in &instruction.cookies {
            push_list(key, headers::cookies(facts.headers, name));
        }
        let mut group = |groups: &[String],
                         candidates: &mut dyn Iterator<Item = &str>,
                         is: fn(&str, &str) -> bool| {
            let holds = |group: &&String, value: &str| {
                group.split('+').any(|member| is(value, member.trim()))
            };
            let found = candidates
                .filter_map(|value| groups.iter().find(|group| holds(group, value)))
                .next();
            push_list(key, found.map(String::as_bytes));
        };
        if !instruction.languages.is_empty() {
            group(
                &instruction.languages,
                &mut headers::languages(facts.headers).into_iter(),
                headers::language_is,
            );
        }
        if !instruction.countries.is_empty() {
            group(
                &instruction.countries,
                &mut facts.place.country().into_iter(),
                str::eq_ignore_ascii_case,
            );
        }
    }
}

pub(super) fn push(key: &mut Vec<u8>, value: &[u8]) {
    key.extend(value.len().to_le_bytes());
    key.extend(value);
}

fn push_list<'v>(key: &mut Vec<u8>, values: impl IntoIterator<Item = &'v [u8]>) {
    values.into_iter().for_each(|value| push(key, value));
    key.extend(usize::MAX.to_le_bytes());
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{client::Host, path::Target};

    fn key(instruction: &str, target: &str, lines: &[(&str, &str)], country: &str) -> Vec<u8> {
        let vary = Vary::of(&headers::map(&[("netlify-vary", instruction)])).unwrap();
        let facts = Facts {
            method: &http::Method::GET,
            scheme: "http",
            host: &Host::parse(&"site".parse().unwrap()).unwrap(),
            target: &Target::parse(target).unwrap(),
            headers: &headers::map(lines),
            place: &Some(country.to_owned()),
        };
        let mut key = Vec::new();
        vary.extend_key(&mut key, &facts);
        key
    }

    #[test]
    fn parameters_count_by_name_and_not_by_order() {
        let of = |instruction, target| key(instruction, target, &[], "");
        assert_eq!(of("query", "/?a=1&b=2"), of("query", "/?b=2&a=1"));
        assert_ne!(of("query", "/?a=1&a=2"), of("query", "/?a=2&a=1"));
        assert_eq!(of("query=a|b", "/?a=1&A=2"), of("query=a|b", "/?a=1"));
        assert_ne!(of("cookie=a", "/?x=1"), of("cookie=a", "/?x=2"));
    }

    #[test]
    fn languages_and_countries_share_by_group() {
        let language =
            |accepted| key("language=en|es+pt", "/", &[("accept-language", accepted)], "");
        assert_eq!(language("pt-BR"), language("sv, es;q=0.8, en;q=0.5"));
        assert_ne!(language("pt"), language("en"));
        assert_eq!(language("sv"), language("de"));
        let country = |code| key("country=us|es+pt", "/", &[], code);
        assert_eq!((country("ES"), country("SE")), (country("PT"), country("DE")));
        assert_ne!(country("US"), country("SE"));
    }

    #[test]
    fn what_cannot_be_followed_is_not_kept() {
        for line in [("vary", "a, *"), ("netlify-vary", "moon=full"), ("netlify-vary", "cookie")] {
            assert_eq!(Vary::of(&headers::map(&[line])), None, "{line:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn values_cannot_be_shifted_between_headers(
            first in prop::collection::vec(("[ab]", "[x,]{0,2}"), 0..3),
            second in prop::collection::vec(("[ab]", "[x,]{0,2}"), 0..3),
        ) {
            let of = |mut lines: Vec<(String, String)>| {
                lines.sort_by(|a, b| a.0.cmp(&b.0));
                let borrowed: Vec<_> = lines.iter().map(|(name, value)| (&**name, &**value)).collect();
                (key("header=a|b", "/", &borrowed, ""), lines)
            };
            let (first, second) = (of(first), of(second));
            prop_assert_eq!(first.0 == second.0, first.1 == second.1);
        }
    }
}
