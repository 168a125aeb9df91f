//! Finds a page's Netlify forms, and gives each the hidden field by which a submission names it.

use std::collections::BTreeMap;

use html5gum::{DefaultEmitter, StartTag, Token, Tokenizer};
use tindra_protocol::manifest::Form;
use url::Url;

const MARKS: [&str; 2] = ["netlify", "data-netlify"];
const HONEYPOTS: [&str; 2] = ["netlify-honeypot", "data-netlify-honeypot"];
const RECAPTCHAS: [&str; 2] = ["netlify-recaptcha", "data-netlify-recaptcha"];
const CONTROLS: [&[u8]; 4] = [b"input", b"select", b"textarea", b"button"];
const FORM_NAME: &str = "form-name";
/// As on Netlify.
const UNNAMED: &str = "form";

#[derive(Clone, Debug, Default)]
pub(super) struct Found {
    pub line: usize,
    pub name: String,
    /// Its action is still as written.
    pub form: Form,
    pub wants_recaptcha: bool,
}

/// With the page as it is to be served.
pub(super) fn find(page: &[u8]) -> Option<(Vec<Found>, Vec<u8>)> {
    let mut emitter = DefaultEmitter::<usize>::new_with_span();
    emitter.naively_switch_states(true);
    let (mut forms, mut is_open) = (Vec::<Marked>::new(), false);
    // A control may stand outside its form, and name it by its ID.
    let mut outside = Vec::new();
    for Ok(token) in Tokenizer::new_with_emitter(page, emitter) {
        match token {
            Token::StartTag(tag) if *tag.name == b"form" => {
                is_open = is_marked(&tag);
                forms.extend(is_open.then(|| Marked { tag, ..Marked::default() }));
            }
            Token::EndTag(tag) if *tag.name == b"form" => is_open = false,
            Token::StartTag(tag) if CONTROLS.contains(&&**tag.name) => {
                let Some(name) = attribute(&tag, &["name"]) else { continue };
                match (attribute(&tag, &["form"]), forms.last_mut().filter(|_| is_open)) {
                    (Some(id), _) => outside.push((id, name)),
                    (None, Some(form)) if name == FORM_NAME => {
                        form.own_name = attribute(&tag, &["value"])
                    }
                    (None, Some(form)) => form.fields.push(name),
                    (None, None) => {}
                }
            }
            _ => {}
        }
    }
    let (mut found, mut served, mut copied) = (Vec::new(), Vec::new(), 0);
    for form in forms {
        let span = form.tag.span;
        let line = page[..span.start].iter().filter(|&&byte| byte == b'\n').count() + 1;
        served.extend(&page[copied..span.start]);
        served.extend(form.opening(&found.push_mut(form.describe(line, &outside)).name));
        copied = span.end;
    }
    (!found.is_empty()).then(|| (found, [&served, &page[copied..]].concat()))
}

#[derive(Default)]
struct Marked {
    tag: StartTag<usize>,
    fields: Vec<String>,
    /// The value of the hidden field, if its author has written one.
    own_name: Option<String>,
}

impl Marked {
    fn describe(&self, line: usize, outside: &[(String, String)]) -> Found {
        let (tag, id) = (&self.tag, attribute(&self.tag, &["id"]));
        let outside = outside.iter().filter(|(form, _)| Some(form) == id.as_ref());
        let form = Form {
            fields: self.fields.iter().chain(outside.map(|(_, name)| name)).cloned().collect(),
            honeypots: attribute(tag, &HONEYPOTS).into_iter().collect(),
            actions: attribute(tag, &["action"]).into_iter().collect(),
        };
        let name = self.own_name.clone().or(attribute(tag, &["name", "id"]));
        let wants_recaptcha = RECAPTCHAS.iter().any(|name| has(tag, name));
        Found { line, name: name.unwrap_or(UNNAMED.into()), form, wants_recaptcha }
    }

    /// The start tag without Netlify's attributes, and the hidden field.
    fn opening(&self, name: &str) -> Vec<u8> {
        let mut html = b"<form".to_vec();
        // With a GET, the browser would put the fields in the URL and nothing would be stored.
        let is_left_out = |key: &[u8]| {
            MARKS.iter().chain(&HONEYPOTS).chain(&["method"]).any(|it| it.as_bytes() == key)
        };
        for (key, value) in self.tag.attributes.iter().filter(|(key, _)| !is_left_out(key)) {
            html.extend([b" ", &key[..], b"=\"", &escaped(&value.value), b"\""].concat());
        }
        html.extend(b" method=\"post\">");
        if self.own_name.is_none() {
            html.extend(format!(r#"<input type="hidden" name="{FORM_NAME}" value=""#).bytes());
            html.extend([&escaped(name.as_bytes())[..], b"\">"].concat());
        }
        html
    }
}

fn is_marked(tag: &StartTag<usize>) -> bool {
    MARKS.iter().any(|mark| has(tag, mark)) && attribute(tag, &MARKS).as_deref() != Some("false")
}

fn has(tag: &StartTag<usize>, name: &str) -> bool {
    tag.attributes.contains_key(name.as_bytes())
}

/// The first of `names` that has a value.
fn attribute(tag: &StartTag<usize>, names: &[&str]) -> Option<String> {
    let values = names.iter().filter_map(|name| tag.attributes.get(name.as_bytes()));
    values.map(|it| String::from_utf8_lossy(&it.value).into_owned()).find(|it| !it.is_empty())
}

fn escaped(value: &[u8]) -> Vec<u8> {
    let one = |byte: &u8| match byte {
        b'&' => b"&amp;".to_vec(),
        b'"' => b"&quot;".to_vec(),
        byte => vec![*byte],
    };
    value.iter().flat_map(one).collect()
}

/// Forms of one name share their fields. `page` is the path of the one that has `found`.
pub(super) fn register(forms: &mut BTreeMap<String, Form>, found: &Found, page: &str) {
    let form = forms.entry(found.name.clone()).or_default();
    form.fields.extend(found.form.fields.iter().cloned());
    form.honeypots.extend(found.form.honeypots.iter().cloned());
    let resolve = |action: &String| {
        let url =
            Url::parse("http://site.invalid").and_then(|it| it.join(page)?.join(action)).ok()?;
        Some(url[url::Position::BeforePath..].to_owned()).filter(|path| !path.starts_with("//"))
    };
    for action in found.form.actions.iter().filter_map(resolve) {
        if !form.actions.contains(&action) {
            form.actions.push(action);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_marked_form_is_changed() {
        let others =
            "<!-- <form netlify> --><script>'<form netlify>'</script><form><input name=no></form>";
        let page = format!(
            "{others}\n<FORM Name='a\"b' id=f data-netlify=true netlify-honeypot=bot action=thanks>\
             <textarea name=text><input name=no></textarea></form><input form=f name=late>"
        );
        let (found, served) = find(page.as_bytes()).unwrap();
        let mut forms = BTreeMap::new();
        register(&mut forms, &found[0], "/en/index.html");
        let form = &forms["a\"b"];
        assert_eq!((found.len(), found[0].line), (1, 2));
        assert_eq!(Vec::from_iter(&form.fields), ["late", "text"]);
        assert!(form.actions == ["/en/thanks"] && form.honeypots.contains("bot"));
        let opening = "\n<form action=\"thanks\" id=\"f\" name=\"a&quot;b\" method=\"post\">\
                       <input type=\"hidden\" name=\"form-name\" value=\"a&quot;b\"><textarea";
        assert!(served.starts_with(format!("{others}{opening}").as_bytes()));
        assert!(find(others.as_bytes()).is_none());
    }
}
