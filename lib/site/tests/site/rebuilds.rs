//! Noticing edits, and redoing no more than they call for.

use std::{fs, os::unix::fs::symlink};

use tindra_site::Builder;

use crate::support::{HANDLER, Site, routes};

fn builder(site: &Site) -> Builder {
    Builder::new(site.path(""), site.options.clone())
}

#[test]
fn every_kind_of_edit_is_seen_at_once() {
    let site = Site::new();
    site.file("netlify.toml", "build.publish = 'public'")
        .file("public/a", "1")
        .file("real", "1")
        .link("public/b", "../real");
    site.file("../shared/route.js", "export default '/1'");
    site.function("f.js", &format!("import path from '../../../shared/route.js'; {HANDLER} export const config = {{ path }}"));
    let mut builder = builder(&site);
    builder.watch(site.path(".env"));
    assert!(builder.is_stale());
    builder.build().unwrap();
    for (path, text) in [
        ("public/a", "2"),
        ("real", "2"),
        ("public/new/deep", ""),
        ("public/_headers", ""),
        (".env", ""),
        (".netlify/v1/config.json", "{}"),
        ("netlify/edge-functions/g/index.js", HANDLER),
        ("../shared/route.js", "export default '/2'"),
    ] {
        assert!(!builder.is_stale() && !builder.is_stale(), "before {path}");
        site.file(path, text);
        assert!(builder.is_stale() && builder.is_stale(), "after {path}");
        assert_eq!(
            builder.build().unwrap().manifest.files["/a"].digest,
            tindra_protocol::Digest::of("2")
        );
    }
    assert_eq!(routes(&builder.build().unwrap().manifest), ["f /2"]);
    assert!(!builder.is_stale());
    site.file("../shared/unrelated", "");
    assert!(!builder.is_stale());
    fs::rename(site.path("../shared"), site.path("../moved")).unwrap();
    assert!(builder.is_stale());
}

#[test]
fn failed_build_is_stale_once_its_cause_can_be_gone() {
    let site = Site::new();
    site.function("f.js", &format!("import '../lib/a.js'; import 'b'; {HANDLER}"));
    let mut builder = builder(&site);
    for (path, text) in [
        ("netlify/lib/a.js", ""),
        ("node_modules/b/package.json", "{}"),
        ("node_modules/b/index.js", ""),
    ] {
        assert!(builder.build().is_err());
        assert!(!builder.is_stale());
        site.file(path, text);
        assert!(builder.is_stale(), "{path}");
    }
    builder.build().unwrap();
}

#[test]
fn only_an_edit_to_code_or_variables_needs_deno() {
    let mut site = Site::new();
    let deno = site.root.path().join("deno");
    symlink(&site.options.deno, &deno).unwrap();
    site.options.deno = deno.clone();
    site.declared("f.js", "{ path: '/' + Netlify.env.get('A') }");
    let mut builder = builder(&site);
    builder.build().unwrap();
    builder.set_variables([("A".into(), "b".into())].into());
    assert!(builder.is_stale());
    assert_eq!(routes(&builder.build().unwrap().manifest), ["f /b"]);

    fs::remove_file(deno).unwrap();
    site.file("page.html", "").file("netlify.toml", "redirects = [{ from = '/a', to = '/b' }]");
    let manifest = builder.build().unwrap().manifest;
    assert_eq!((manifest.files.len(), manifest.redirects.len(), manifest.routes.len()), (1, 1, 1));
    site.function("f.js", HANDLER);
    assert!(builder.build().unwrap_err().to_string().contains("cannot run"));
}
