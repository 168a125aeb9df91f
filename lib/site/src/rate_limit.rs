//! A function's `rateLimit` and a redirect's `rate_limit`, which differ only in how keys are spelled.

use tindra_protocol::manifest::RateLimit;

use crate::{
    Result,
    document::{Element, PAGE},
};

/// The longest window, in seconds. An edge remembers each client for this long.
const MAX_WINDOW: u32 = 3600;

pub(crate) fn parse(node: &Element) -> Result<RateLimit> {
    let mut rule = RateLimit {
        limit: 0,
        window_seconds: 60,
        by_ip: false,
        by_domain: false,
        rewrite_to: None,
    };
    let mut rewrites = false;
    for field in node.fields()? {
        match field.key.as_str() {
            "windowLimit" | "window_limit" => rule.limit = count(field, u32::MAX)?,
            "windowSize" | "window_size" => rule.window_seconds = count(field, MAX_WINDOW)?,
            "aggregateBy" | "aggregate_by" => {
                for item in field.one_or_many() {
                    match item.text() {
                        Ok("ip") => rule.by_ip = true,
                        Ok("domain") => rule.by_domain = true,
                        _ => return Err(item.must_be("\"ip\" or \"domain\"")),
                    }
                }
            }
            "action" => match field.text() {
                Ok("rewrite") => rewrites = true,
                Ok("rate_limit") => {}
                _ => return Err(field.must_be("\"rate_limit\" or \"rewrite\"")),
            },
            "algorithm" if field.text() == Ok("sliding_window") => {}
            "to" => {}
            other => return Err(field.error(format!("`{other}` is not a key of `{}`", node.key))),
        }
    }
    if rule.limit == 0 {
        let key = if node.key == "rateLimit" { "windowLimit" } else { "window_limit" };
        return Err(node.error(format!("`{key}` is missing from this `{}`", node.key)));
    }
    rule.by_domain |= !rule.by_ip;
    if rewrites {
        let to = node.require("to")?;
        rule.rewrite_to = Some(to.page().ok_or_else(|| to.must_be(PAGE))?.into());
    }
    Ok(rule)
}

fn count(node: &Element, most: u32) -> Result<u32> {
    let number = node.scalar().ok().and_then(|text| text.parse().ok());
    number
        .filter(|number| (1..=most).contains(number))
        .ok_or_else(|| node.must_be(&format!("a whole number from 1 to {most}")))
}
