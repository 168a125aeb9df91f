//! The files that a run leaves, and the regions of the docs that it rewrites.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{
    Figures, capacity,
    sections::{self, Section},
};

pub(crate) const REGION_START: &str = "<!-- bench: ";
pub(crate) const REGION_END: &str = "<!-- end -->";
const JSON: &str = "results.json";
const CHARTS: &str = "charts";

#[derive(Default, Serialize, Deserialize)]
pub(in crate::bench) struct Results {
    pub(in crate::bench) machine: String,
    /// By job.
    failures: BTreeMap<String, String>,
    figures: Figures,
}

impl Results {
    pub(in crate::bench) fn read(dir: &Path) -> Result<Self> {
        let file = dir.join(JSON);
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&file)?)?);
        read().with_context(|| format!("cannot keep {}: run without --keep", file.display()))
    }

    /// All of a job's figures go at once, so that no ratio mixes two runs.
    pub(in crate::bench) fn replace(&mut self, job: &str, new: Figures, failure: Option<String>) {
        let is_the_jobs = |key: &String| key.split('/').next() == Some(job);
        self.figures.0.retain(|key, _| !is_the_jobs(key));
        self.figures.0.extend(new.0.into_iter().filter(|(key, _)| is_the_jobs(key)));
        self.failures.remove(job);
        self.failures.extend(failure.map(|failure| (job.into(), failure)));
    }

    /// Returns the report, with the targets last.
    pub(in crate::bench) fn write(&self, dir: &Path) -> Result<String> {
        fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
        fs::write(dir.join(JSON), serde_json::to_string_pretty(self)?)?;
        let (mut regions, mut report) = (self.regions(dir)?, String::new());
        regions[1..].rotate_left(1);
        for (name, text) in regions {
            report += &format!("## {name}\n\n{text}\n");
        }
        fs::write(dir.join("results.md"), &report)?;
        Ok(report)
    }

    pub(in crate::bench) fn write_docs(&self, docs: &Path) -> Result<()> {
        let mut regions = self.regions(docs)?;
        regions.retain(|(name, _)| *name != "capacity" || capacity::is_full_size(&self.figures));
        regions.into_iter().try_for_each(|(name, text)| rewrite_region(docs, name, &text))
    }

    /// The machine, the targets, then the rest, for a page in `dir`. It writes their charts.
    fn regions(&self, dir: &Path) -> Result<Vec<(&'static str, String)>> {
        let mut machine = format!("{}\n", self.machine);
        for job in self.failures.keys() {
            machine +=
                &format!("\n**Measuring `{job}` failed,** so some of its figures are missing.\n");
        }
        let mut regions = vec![("machine", machine)];
        fs::create_dir_all(dir.join(CHARTS))?;
        for Section { name, mut text, chart } in sections::all(&self.figures) {
            let file = format!("{CHARTS}/{name}.svg");
            if let Some((shows, svg)) = chart {
                fs::write(dir.join(&file), svg)?;
                text += &format!("\n![{shows}]({file})\n");
            } else {
                _ = fs::remove_file(dir.join(file));
            }
            regions.push((name, text));
        }
        Ok(regions)
    }
}

pub(crate) fn rewrite_region(docs: &Path, region: &str, text: &str) -> Result<()> {
    let file = docs.join("performance.md");
    let mut page = fs::read_to_string(&file)?;
    fill(&mut page, region, text).with_context(|| file.display().to_string())?;
    Ok(fs::write(file, page)?)
}

fn fill(page: &mut String, region: &str, text: &str) -> Result<()> {
    let (open, close) = (format!("{REGION_START}{region} -->"), REGION_END);
    let missing = || format!("add the lines `{open}` and `{close}`");
    let start = page.find(&open).with_context(missing)? + open.len();
    let length = page[start..].find("<!--").filter(|&at| page[start + at..].starts_with(close));
    page.replace_range(start..start + length.with_context(missing)?, &format!("\n\n{text}\n"));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_closed_region_is_rewritten() {
        let mut page =
            "a<!-- bench: x -->old<!-- end -->b<!-- bench: y -->c<!-- bench: z -->".into();
        fill(&mut page, "x", "new\n").unwrap();
        assert!(page.starts_with("a<!-- bench: x -->\n\nnew\n\n<!-- end -->b"), "{page}");
        page += "<!-- end -->";
        assert!(fill(&mut page, "y", "").is_err() && fill(&mut page, "w", "").is_err());
    }

    #[test]
    fn a_job_that_is_run_again_loses_its_old_figures_and_no_others() {
        let figures = |keys: &[&str]| {
            let mut figures = Figures::default();
            keys.iter().for_each(|key| figures.push(*key, 1.0));
            figures
        };
        let (dir, mut results) = (tempfile::tempdir().unwrap(), Results::default());
        results.replace("starts", figures(&["starts/wake", "starts/deno"]), None);
        results.replace("hello", figures(&["hello/deno/rate"]), Some("it broke".into()));
        assert!(results.write(dir.path()).unwrap().contains("`hello` failed"));

        let mut results = Results::read(dir.path()).unwrap();
        results.replace("starts", figures(&["starts/wake"]), None);
        assert_eq!(Vec::from_iter(results.figures.0.keys()), ["hello/deno/rate", "starts/wake"]);
    }

    #[test]
    fn the_docs_have_a_region_for_every_section() {
        let docs = tempfile::tempdir().unwrap();
        let page = crate::shell::root().join("docs/performance.md");
        fs::copy(page, docs.path().join("performance.md")).unwrap();
        Results::default().write_docs(docs.path()).unwrap();
    }
}
