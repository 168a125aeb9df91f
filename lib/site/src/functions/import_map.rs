//! The site's import maps, merged into one whose addresses are all absolute.

use std::{collections::BTreeMap, path::Path};

use serde::Serialize;
use url::Url;

use crate::{Error, Result, document::Element, inputs::Site};

type Specifiers = BTreeMap<String, String>;

#[derive(Debug, Default, Serialize)]
pub(crate) struct ImportMap {
    imports: Specifiers,
    scopes: BTreeMap<String, Specifiers>,
}

impl ImportMap {
    /// Lays the map at `path` over this one. Returns whether it exists.
    pub(super) fn add(&mut self, site: &mut Site, path: &Path) -> Result<bool> {
        let Some(source) = site.read(path)? else { return Ok(false) };
        let map = Element::from_json(&source)?;
        let base = Url::from_file_path(path)
            .map_err(|()| Error::in_file(site.name(path), "has no URL"))?;
        for section in map.fields()? {
            match section.key.as_str() {
                "imports" => extend(&mut self.imports, section, &base)?,
                "scopes" => {
                    for scope in section.fields()? {
                        let prefix = base
                            .join(&scope.key)
                            .map_err(|_| scope.error("this scope is not a URL"))?;
                        extend(self.scopes.entry(prefix.into()).or_default(), scope, &base)?;
                    }
                }
                _ => {}
            }
        }
        Ok(true)
    }
}

fn extend(specifiers: &mut Specifiers, table: &Element, base: &Url) -> Result<()> {
    for field in table.fields()? {
        let address = as_url(field.text()?, base)
            .ok_or_else(|| field.must_be("a URL, or a path starting with `./`, `../` or `/`"))?;
        // A URL can gain its slash here, as `https://example.com` does.
        let specifier = as_url(&field.key, base).unwrap_or_else(|| field.key.clone());
        if specifier.ends_with('/') && !address.ends_with('/') {
            let cause =
                format!("`{}` names a folder, so its address must end in a slash", field.key);
            return Err(field.error(cause));
        }
        specifiers.insert(specifier, address);
    }
    Ok(())
}

fn as_url(text: &str, base: &Url) -> Option<String> {
    let is_path = ["/", "./", "../"].iter().any(|start| text.starts_with(start));
    if is_path { base.join(text) } else { Url::parse(text) }.ok().map(Into::into)
}
