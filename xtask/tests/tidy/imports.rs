//! Which of a crate's files name items of which others.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use syn::{ItemUse, UseTree, Visibility, visit::Visit};

/// A path in the code, such as `crate::a::B`, or the path of a module from the crate's root.
type Words = Vec<String>;

#[derive(Default)]
struct Module {
    /// What each `use` brings in, by the name that it has here.
    imported: BTreeMap<String, Words>,
    /// Every path that it uses. A re-export alone is no use.
    used: Vec<Words>,
}

impl Module {
    fn import(&mut self, prefix: &[String], tree: &UseTree, is_use: bool) {
        let with = |word: &syn::Ident| [prefix, &[word.to_string()]].concat();
        let (path, name) = match tree {
            UseTree::Path(path) => return self.import(&with(&path.ident), &path.tree, is_use),
            UseTree::Group(group) => {
                return group.items.iter().for_each(|item| self.import(prefix, item, is_use));
            }
            UseTree::Name(name) if name.ident != "self" => {
                (with(&name.ident), name.ident.to_string())
            }
            UseTree::Rename(rename) => (with(&rename.ident), rename.rename.to_string()),
            _ => (prefix.to_vec(), prefix.last().cloned().unwrap_or_default()),
        };
        self.used.extend(is_use.then(|| path.clone()));
        self.imported.insert(name, path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.import(&[], &item.tree, matches!(item.vis, Visibility::Inherited));
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        let words: Words = path.segments.iter().map(|word| word.ident.to_string()).collect();
        if words.len() > 1
            || self.imported.contains_key(&words[0]) && words[0].starts_with(char::is_uppercase)
        {
            self.used.push(words);
        }
        syn::visit::visit_path(self, path);
    }
}

/// The module that defines what `path` names, as seen from `module`. `None` if that is in another crate.
fn resolve(modules: &BTreeMap<Words, Module>, module: &[String], path: &[String]) -> Option<Words> {
    let mut at = module.to_vec();
    for (index, word) in path.iter().enumerate() {
        match &**word {
            "crate" => at.clear(),
            "super" => _ = at.pop(),
            "self" => {}
            _ if modules.contains_key(&[&at[..], &path[index..=index]].concat()) => {
                at.push(word.clone())
            }
            _ => {
                // `use skip::skip` and `use self::skip::skip` do not say where `skip` itself is.
                let leads_on = |found: &&Words| found.iter().find(|w| *w != "self") != Some(word);
                return match modules.get(&at)?.imported.get(word).filter(leads_on) {
                    Some(found) => resolve(modules, &at, &[found, &path[index + 1..]].concat()),
                    None => (index > 0).then_some(at),
                };
            }
        }
    }
    Some(at)
}

/// The modules of one circle, if there is any. `files` are paths under `src`, each with its text.
pub(crate) fn find_circle(src: &Path, files: &[(PathBuf, String)]) -> Option<Vec<String>> {
    let mut modules = BTreeMap::new();
    for (path, text) in files {
        let path = path.strip_prefix(src).unwrap().with_extension("");
        let mut name: Words = path.iter().map(|word| word.display().to_string()).collect();
        name.pop_if(|last| ["mod", "lib", "main"].contains(&&**last));
        modules
            .entry(name)
            .or_insert_with(Module::default)
            .visit_file(&syn::parse_file(text).unwrap());
    }
    let needs = |(name, module): (&Words, &Module)| {
        let others = module.used.iter().filter_map(|path| resolve(&modules, name, path));
        (name.clone(), others.filter(|other| other != name).collect::<BTreeSet<_>>())
    };
    let mut graph: BTreeMap<_, _> = modules.iter().map(needs).collect();
    // What is left once all that imports nothing, or that nothing imports, has gone.
    loop {
        let before = graph.clone();
        graph.retain(|name, needs| {
            needs.iter().any(|need| before.contains_key(need))
                && before.values().any(|of| of.contains(name))
        });
        if graph.len() == before.len() {
            return (!graph.is_empty()).then(|| graph.keys().map(|name| name.join("::")).collect());
        }
    }
}
