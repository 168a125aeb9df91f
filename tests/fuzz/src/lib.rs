//! Fuzz targets for the parsers that Tindra has of its own. Each takes bytes, and panics if a property
//! does not hold for them.
//!
//! `cargo xtask fuzz` runs them under libFuzzer, through `main.rs`. `cargo test` runs them on `seeds`.
//! They must not know how Tindra is run: none starts a program or opens a socket.

mod calls;
mod guest;
mod image;
mod input;
mod link;
mod route;
mod site;
mod spec;

/// Returns whether the input was accepted.
pub type Target = fn(&[u8]) -> bool;

/// Each has a folder of this name in `seeds`.
pub const TARGETS: [(&str, Target); 4] = [
    ("site", site::check),
    ("image", image::check),
    ("guest", guest::check),
    ("spec", spec::check),
];

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    use super::*;

    /// A seed that is no longer accepted would leave the fuzzer outside the code that it is meant for.
    #[test]
    fn seeds_hold_and_only_those_named_bad_are_refused() {
        let seeds = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds");
        assert_eq!(fs::read_dir(&seeds).unwrap().count(), TARGETS.len());
        for (target, check) in TARGETS {
            for entry in fs::read_dir(seeds.join(target)).unwrap().map(Result::unwrap) {
                let name = entry.file_name().into_string().unwrap();
                println!("{target}/{name}");
                let accepted = check(&fs::read(entry.path()).unwrap());
                assert_eq!(accepted, !name.starts_with("bad-"), "{target}/{name}");
            }
        }
    }
}
