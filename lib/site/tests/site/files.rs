//! Static files.

use std::fs;

use tindra_protocol::Digest;

use crate::support::{HANDLER, Site};

#[test]
fn files_are_stored_under_their_digest() {
    let site = Site::new();
    let large = "x".repeat(3_000_000);
    let files = [("/empty", ""), ("/på tur/a#b.txt", "text"), ("/large", &large)];
    for (path, text) in files {
        site.file(&path[1..], text);
    }
    let manifest = site.manifest();
    for (path, text) in files {
        let file = manifest.files[path];
        assert_eq!((file.digest, file.size), (Digest::of(text), text.len() as u64));
        assert!(
            fs::read_to_string(site.options.objects.join(file.digest.to_string())).unwrap() == text
        );
    }
    assert_eq!(fs::read_dir(&site.options.objects).unwrap().count(), 3);
}

#[test]
fn publishing_the_project_leaves_out_what_is_private() {
    let mut site = Site::new();
    site.options.exclude.push(site.path("state"));
    site.options.objects = site.path("blobs");
    for path in [
        ".env",
        ".git/HEAD",
        "netlify.toml",
        "_headers",
        "node_modules/a/b",
        "netlify/lib/a.js",
        "state/key",
    ] {
        site.file(path, "");
    }
    site.function("f.js", HANDLER).file(".well-known/a", "").file("sub/_headers", "").build();
    assert_eq!(
        site.manifest().files.keys().collect::<Vec<_>>(),
        ["/.well-known/a", "/sub/_headers"]
    );
}

#[test]
fn links_are_followed_only_within_the_site() {
    let site = Site::new();
    site.file("netlify.toml", "build.publish = 'public'")
        .file("shared/a", "")
        .file("../outside", "");
    site.link("public/in", "../shared").link("public/out", "../../outside");
    site.link("public/loop", ".").link("public/dangling", "gone");
    let manifest = site.warns(&["public/out: ", "public/loop: ", "public/dangling: "]);
    assert_eq!(manifest.files.keys().collect::<Vec<_>>(), ["/in/a"]);
}

#[test]
fn limits_refuse_before_anything_is_copied() {
    let limited = || {
        let mut site = Site::new();
        let limits = &mut site.options.limits;
        (limits.files, limits.file_bytes, limits.site_bytes) = (2, 3, 5);
        site.file("a", "123").file("b", "12");
        site
    };
    limited().build();
    for (path, text, limit) in
        [("c", "", "2 static files"), ("a", "1234", "3 bytes in one"), ("b", "123", "5 bytes of")]
    {
        let site = limited();
        site.file(path, text).fails(&[&format!("{path}: "), limit]);
        assert_eq!(fs::read_dir(&site.options.objects).unwrap().count(), 0);
    }
}

#[test]
fn fifty_thousand_files_and_ten_thousand_rules_deploy() {
    let site = Site::new();
    site.file("../original", "text");
    for folder in 0..50 {
        fs::create_dir(site.path(&folder.to_string())).unwrap();
        for file in 0..1000 {
            fs::hard_link(site.path("../original"), site.path(&format!("{folder}/{file}")))
                .unwrap();
        }
    }
    site.file("_redirects", (0..5000).map(|n| format!("/a{n} /b\n")).collect::<String>());
    let table = |n| format!("[[redirects]]\nfrom = '/c{n}'\nto = '/d'\n");
    let manifest = site.file("netlify.toml", (0..5000).map(table).collect::<String>()).manifest();
    assert_eq!((manifest.files.len(), manifest.redirects.len()), (50_000, 10_000));
    assert_eq!(manifest.redirects[9999].declared_at, "netlify.toml:14998");
}
