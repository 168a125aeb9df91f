//! The sites of a run. Every line of every body is a stamp that names its site and version.

use std::{fs, path::Path};

use anyhow::Result;

use super::ports::{WITNESS_PORT, address};
use crate::shell;

pub(super) const SITES: [&str; 4] = ["ash", "birch", "cedar", "damson"];
const LARGE_LINES: usize = 40_000;

/// What a request exercises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// A file from the edge's memory, with a header from a rule.
    File,
    /// A file from its disk.
    Large,
    /// A function that rewrites to a file which no other version has.
    Rewrite,
    /// A function whose response is cached.
    Cached,
    /// A function that streams.
    Stream,
    /// A function that wraps a file, by `next()`.
    Next,
    /// A function that tells the witness each time that it runs.
    Post,
}

impl Kind {
    pub(super) const ALL: [Self; 7] = [
        Self::File,
        Self::Large,
        Self::Rewrite,
        Self::Cached,
        Self::Stream,
        Self::Next,
        Self::Post,
    ];

    pub(super) fn path(self) -> &'static str {
        match self {
            Self::File => "/file.txt",
            Self::Large => "/large.txt",
            Self::Rewrite => "/run/rewrite",
            Self::Cached => "/cached",
            Self::Stream => "/run/stream",
            Self::Next => "/run/next.txt",
            Self::Post => "/run/post",
        }
    }

    /// In a whole response. A header's stamp counts as one.
    pub(super) fn stamps(self) -> usize {
        match self {
            Self::Rewrite | Self::Cached | Self::Post => 1,
            Self::File | Self::Next => 2,
            Self::Stream => 3,
            Self::Large => LARGE_LINES,
        }
    }

    /// Whether the response ends by naming its request.
    pub(super) fn echoes(self) -> bool {
        matches!(self, Self::Stream | Self::Next | Self::Post)
    }
}

pub(super) fn stamp(site: &str, version: u32) -> String {
    format!("{site} v{version}")
}

pub(super) fn read_stamp(line: &str) -> Option<(&str, u32)> {
    let (site, version) = line.split_once(" v")?;
    Some((site, version.parse().ok()?))
}

pub(super) fn echo(request: usize) -> String {
    format!("request?{request}")
}

/// Replaces what `dir` holds.
pub(super) fn write(dir: &Path, site: &str, version: u32) -> Result<()> {
    let line = stamp(site, version) + "\n";
    let function = include_str!("function.ts")
        .replace("$VERSION", &format!("v{version}"))
        .replace("$WITNESS", &format!("http://{}", address(WITNESS_PORT)));
    let cached = format!(
        "const headers = {{ 'cache-control': 'public, s-maxage=2' }};\n\
         export default () => new Response({line:?}, {{ headers }});\n\
         export const config = {{ path: '/cached', cache: 'manual' }};\n"
    );
    let files = [
        ("netlify.toml", "[build]\npublish = 'public'\n".into()),
        ("netlify/edge-functions/run.ts", function),
        ("netlify/edge-functions/cached.ts", cached),
        ("public/_headers", format!("/file.txt\n  x-stamp: {line}")),
        ("public/file.txt", line.clone()),
        ("public/large.txt", line.repeat(LARGE_LINES)),
        ("public/run/next.txt", line.clone()),
        (&format!("public/only/v{version}.txt"), line),
    ];
    _ = fs::remove_dir_all(dir);
    shell::write_files(dir, &files)
}
