//! The settings of the image service and of skew protection.

use std::path::Path;

use tindra_protocol::{
    Pattern,
    manifest::{SkewProtection, SkewSource},
};

use crate::{Result, document::Element, inputs::Site};

/// Each is anchored at the URL's start or its host, so that it cannot be met in another server's path or query.
pub(super) fn remote_images<'a>(tables: impl Iterator<Item = &'a Element>) -> Result<Vec<String>> {
    let lists = tables.filter_map(|table| table.get("remote_images"));
    let anchored = |node: &Element| Ok(format!("^(?:https?://)?(?:{})", regex(node)?));
    lists.flat_map(Element::one_or_many).map(anchored).collect()
}

pub(super) fn skew_protection(site: &mut Site, generated: &Path) -> Result<Option<SkewProtection>> {
    let Some(file) = site.read(&generated.join("v1/skew-protection.json"))? else {
        return Ok(None);
    };
    let root = Element::from_json(&file)?;
    let source = |node: &Element| {
        let (kind, name) = (node.require("type")?, node.require("name")?.text()?.to_owned());
        match kind.text()? {
            "cookie" => Ok(SkewSource::Cookie(name)),
            "header" => Ok(SkewSource::Header(name)),
            "query" => Ok(SkewSource::Query(name)),
            _ => Err(kind.must_be("cookie, header or query")),
        }
    };
    let patterns = root.require("patterns")?.list()?.iter().map(|it| regex(it).map(Into::into));
    Ok(Some(SkewProtection {
        patterns: patterns.collect::<Result<_>>()?,
        sources: root.require("sources")?.list()?.iter().map(source).collect::<Result<_>>()?,
    }))
}

fn regex(node: &Element) -> Result<&str> {
    let text = node.text()?;
    let invalid = |error| node.error(format!("this is not a valid regular expression: {error}"));
    Pattern::new(text).map(|_| text).map_err(invalid)
}
