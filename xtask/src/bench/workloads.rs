//! What is served.

use std::{fs, io, path::Path};

pub(super) struct Workload {
    pub(super) name: &'static str,
    pub(super) path: &'static str,
    /// The site that Tindra serves, as paths and contents.
    pub(super) site: &'static [(&'static str, &'static str)],
    /// A JavaScript function that does the same work for the other peers.
    pub(super) handler: &'static str,
    /// The body that every peer must give.
    pub(super) expected: fn() -> Vec<u8>,
}

impl Workload {
    pub(super) fn write_site(&self, dir: &Path) -> io::Result<()> {
        self.site.iter().try_for_each(|(path, text)| {
            let path = dir.join(path);
            fs::create_dir_all(path.parent().unwrap_or(dir))?;
            fs::write(path, text)
        })
    }
}

pub(super) const ALL: &[Workload] = &[HELLO];

pub(super) const HELLO: Workload = Workload {
    name: "Hello",
    path: "/hello",
    site: &[(
        "netlify/edge-functions/hello.js",
        r#"export default () => new Response("Hello, world!");
           export const config = { path: "/hello" };"#,
    )],
    handler: r#"() => new Response("Hello, world!")"#,
    expected: || b"Hello, world!".into(),
};
