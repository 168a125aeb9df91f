//! The quick start, typed as it is written, by an ordinary user who has installed the Debian package.

use regex::Regex;

use crate::{
    harness::wait_for,
    package::{Installed, run},
};

const PAGE: &str = include_str!("../../docs/quick-start.md");
/// The test takes a free port in its place.
const PORT: &str = "8443";

/// A block of commands, and the block of output that the page shows for it, if any.
struct Step {
    commands: &'static str,
    shown: &'static str,
}

/// Those after the installation.
fn steps() -> Vec<Step> {
    let (_, page) = PAGE.split_once("\n## Three commands").unwrap();
    let mut steps = Vec::new();
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", commands) => steps.push(Step { commands, shown: "" }),
            ("text", shown) => steps.last_mut().unwrap().shown = shown,
            (other, _) => panic!("a {other:?} block would not be checked"),
        }
    }
    steps
}

/// Each line of `shown` must have been printed, in order. An ellipsis stands for anything.
#[track_caller]
fn assert_shows(printed: &str, shown: &str) {
    let mut lines = printed.lines();
    for line in shown.lines().filter(|line| !line.is_empty()) {
        let parts: Vec<_> = line.trim().split('…').map(|part| part.split_whitespace()).collect();
        let parts =
            parts.into_iter().map(|words| words.map(regex::escape).collect::<Vec<_>>().join(" +"));
        let pattern = Regex::new(&format!("^{}$", parts.collect::<Vec<_>>().join(".*"))).unwrap();
        assert!(lines.any(|found| pattern.is_match(found.trim())), "no {line:?} in:\n{printed}");
    }
}

#[test]
fn three_commands_give_https_then_an_error_is_found_by_its_id_and_rolled_back() {
    let steps = steps();
    let to_https = steps[..2].iter().flat_map(|step| step.commands.lines());
    let words: Vec<_> = to_https.map(|line| line.split(' ').nth(1).unwrap()).collect();
    assert_eq!(words, ["up", "init", "deploy"]);
    let Some(installed) = Installed::from_deb() else { return };

    let up = format!("exec {}", steps[0].commands.replace(PORT, "0"));
    let up = installed.home.run(installed.shell(&up));
    up.wait_for_log("Ready in");
    let port = up.tls_address().port().to_string();
    assert_shows(&up.log(), &steps[0].shown.replace(PORT, &port));

    let mut request_id = String::new();
    for Step { commands, shown } in &steps[1..] {
        let typed = commands.replace(PORT, &port).replace("REQUEST_ID", &request_id);
        let printed = if commands.contains("REQUEST_ID") {
            // A person takes longer to copy the ID than the entry takes to arrive.
            let has_entry = |text: &String| text.contains(&request_id);
            assert!(!request_id.is_empty());
            wait_for("the log entry", || Some(type_in(&installed, &typed)).filter(has_entry))
        } else {
            type_in(&installed, &typed)
        };
        assert_shows(&printed, &shown.replace(PORT, &port));
        let id = printed.lines().find_map(|line| line.strip_prefix("x-nf-request-id: "));
        request_id = id.unwrap_or_default().trim().into();
    }
}

/// What the second terminal shows. It keeps its folder and its variables from one block to the next.
fn type_in(installed: &Installed, commands: &str) -> String {
    let resume = "exec 2>&1; touch ~/.terminal; . ~/.terminal";
    let save = r#"{ export -p; echo "cd '$PWD'"; } >~/.terminal"#;
    run(&mut installed.shell(&format!("{resume}\n{commands}{save}")))
}
