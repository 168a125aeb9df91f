//! Builds real site folders with the real Deno. The first run downloads esbuild.

mod config;
mod declarations;
mod files;
mod imports;
mod loading;
mod packages;
mod rebuilds;
mod regexes;
mod rules;
mod support;
