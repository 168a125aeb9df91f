use std::{
    collections::HashMap,
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    os::unix::fs::symlink,
    path::PathBuf,
    thread,
};

use tempfile::TempDir;
use tindra_protocol::manifest::Manifest;
use tindra_site::{Build, Options, build};

pub(crate) const HANDLER: &str = "export default () => {};";

/// A site folder, with an object folder beside it.
pub(crate) struct Site {
    pub root: TempDir,
    pub options: Options,
}

impl Site {
    pub(crate) fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("site")).unwrap();
        let cache = tindra_images::cache_dir().join("site");
        let options =
            Options::new(tindra_images::deno(None).unwrap(), root.path().join("blobs"), cache);
        Self { root, options }
    }

    pub(crate) fn path(&self, path: &str) -> PathBuf {
        self.root.path().join("site").join(path)
    }

    pub(crate) fn file(&self, path: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::write(self.with_parent(path), contents).unwrap();
        self
    }

    pub(crate) fn link(&self, path: &str, target: &str) -> &Self {
        symlink(target, self.with_parent(path)).unwrap();
        self
    }

    fn with_parent(&self, path: &str) -> PathBuf {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        self.path(path)
    }

    pub(crate) fn function(&self, file: &str, source: &str) -> &Self {
        self.file(&format!("netlify/edge-functions/{file}"), source)
    }

    /// A function that does nothing, with `config` as its export.
    pub(crate) fn declared(&self, file: &str, config: &str) -> &Self {
        self.function(file, &format!("{HANDLER}\nexport const config = {config};"))
    }

    #[track_caller]
    pub(crate) fn build(&self) -> Build {
        build(self.path(""), &self.options).unwrap_or_else(|error| panic!("{error}"))
    }

    #[track_caller]
    pub(crate) fn manifest(&self) -> Manifest {
        self.build().manifest
    }

    /// What `expression` comes to in the bundled output of a function that starts with `code`.
    #[track_caller]
    pub(crate) fn evaluate(&self, code: &str, expression: &str) -> String {
        let config = format!(
            "export const config = {{ path: '/', header: {{ value: String({expression}) }} }};"
        );
        let manifest =
            self.function("probe.tsx", &format!("{code}\n{HANDLER}\n{config}")).manifest();
        let route = manifest.routes.iter().find(|route| route.function == "probe").unwrap();
        serde_json::json!(route.headers["value"])["matches"].as_str().unwrap().into()
    }

    /// Asserts that the build fails with a message that holds each of `parts`, and returns it.
    #[track_caller]
    pub(crate) fn fails(&self, parts: &[&str]) -> String {
        let message = build(self.path(""), &self.options).expect_err(&parts.join(" ")).to_string();
        assert_holds(&message, parts);
        message
    }

    /// Asserts that the build succeeds with warnings that hold each of `parts`.
    #[track_caller]
    pub(crate) fn warns(&self, parts: &[&str]) -> Manifest {
        let Build { manifest, warnings, .. } = self.build();
        assert_holds(&warnings.iter().map(|it| format!("{it}\n")).collect::<String>(), parts);
        manifest
    }

    /// The function image's files, in a folder.
    pub(crate) fn finds(&self, name: &str, parts: &[&str]) -> String {
        let findings = self.manifest().findings;
        let found = findings.iter().find(|finding| finding.name == name);
        let message = &found.unwrap_or_else(|| panic!("no {name} in {findings:?}")).message;
        assert_holds(message, parts);
        message.clone()
    }

    pub(crate) fn unpacked(&self) -> PathBuf {
        let image = self.manifest().image.unwrap().to_string();
        let dir = tempfile::tempdir_in(self.root.path()).unwrap().keep().join("image");
        tindra_images::unpack(self.options.objects.join(image), &dir).unwrap();
        dir
    }
}

#[track_caller]
fn assert_holds(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// Each route as `function path`.
pub(crate) fn routes(manifest: &Manifest) -> Vec<String> {
    manifest
        .routes
        .iter()
        .map(|route| format!("{} {}", route.function, route.path.source))
        .collect()
}

pub(crate) fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

/// A path, the rest of the status line with any headers, and a body.
pub(crate) type Page = (String, String, Vec<u8>);

/// Serves the pages that `pages` makes from the server's origin, on loopback, and returns that origin.
pub(crate) fn serve(pages: impl FnOnce(&str) -> Vec<Page>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    let pages: HashMap<_, _> =
        pages(&origin).into_iter().map(|(path, head, body)| (path, (head, body))).collect();
    thread::spawn(move || {
        let missing = ("404 Not Found".to_owned(), Vec::new());
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let path = request.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
            let (head, body) = pages.get(&path.replace("%2f", "/")).unwrap_or(&missing);
            let head = format!(
                "HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
                body.len()
            );
            _ = stream.write_all(&[head.as_bytes(), body].concat());
        }
    });
    origin
}

pub(crate) fn page(path: &str, content_type: &str, body: impl Into<Vec<u8>>) -> Page {
    (path.into(), format!("200 OK\r\ncontent-type: {content_type}"), body.into())
}
