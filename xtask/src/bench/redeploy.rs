//! Deploys of large sites: what one changed file costs, and what a first upload costs another site.

use std::{fs, path::Path, thread, time::Instant};

use anyhow::Result;

use super::{Bench, report::Figures, up::Up};
use crate::shell;

const SIZES: [(&str, usize); 2] = [("small", 5_000), ("large", 50_000)];
const ROUNDS: usize = 3;

pub(super) fn run(bench: &Bench, figures: &mut Figures) -> Result<()> {
    let dir = tempfile::tempdir_in(tindra_images::cache_dir())?;
    let up = Up::start(&bench.programs.tindra, dir.path(), "--isolation process")?;
    for (name, files) in SIZES.into_iter().chain([("other", 1)]) {
        write_site(&dir.path().join(name), files)?;
    }
    let change = |name: &str| {
        let site = dir.path().join(name);
        fs::write(site.join("public/0/0.html"), fastrand::u64(..).to_string())?;
        let began = Instant::now();
        up.deploy(&site, name, &["--prod"])?;
        anyhow::Ok(began.elapsed().as_secs_f64())
    };
    change("small")?;
    thread::scope(|scope| {
        let first = scope.spawn(|| change("large"));
        while !first.is_finished() {
            figures.push("redeploy/beside", change("other")?);
            thread::sleep(std::time::Duration::from_secs(1));
        }
        figures.push("redeploy/first", first.join().expect("it does not panic")?);
        anyhow::Ok(())
    })?;
    for _ in 0..ROUNDS {
        for name in ["small", "large", "other"] {
            figures.push(format!("redeploy/{name}"), change(name)?);
        }
    }
    Ok(())
}

fn write_site(dir: &Path, files: usize) -> Result<()> {
    let page = |number: usize| {
        (format!("public/{}/{number}.html", number % 100), format!("<p>{number}</p>"))
    };
    let pages: Vec<_> = (0..files).map(page).collect();
    let pages: Vec<_> = pages.iter().map(|(path, text)| (&**path, &**text)).collect();
    shell::write_files(dir, &pages)?;
    shell::write_files(dir, &[("netlify.toml", "build.publish = 'public'")])
}
