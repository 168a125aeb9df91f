//! `tindra logs`.

use std::{fmt::Write as _, io, os::fd::AsFd, process, thread};

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use terminal::Style;
use tindra_daemon::log::escape::{one_line, tabbed_line};
use tindra_protocol::{
    api::{DeployId, LogEntry, LogPage},
    guest::{Level, Source},
};

use super::{
    ApiFlags, SiteFlag, query,
    times::{since, timestamp},
};
use crate::output;

const USUAL_LINES: u16 = 100;
const PAGE: u16 = 1000;
const WAIT_MS: &str = "25000";

#[derive(clap::Args)]
#[command(mut_arg("retry_for", |arg| arg.default_value_if("follow", "true", "1h")))]
pub(crate) struct Flags {
    /// Go on printing entries as they come
    #[arg(long, short)]
    follow: bool,
    /// Only this function's entries
    #[arg(long, value_name = "NAME", value_parser = label)]
    function: Option<String>,
    /// Only this level and worse: debug, info, warn or error
    #[arg(long)]
    level: Option<Level>,
    /// Only one request's entries, by the x-nf-request-id of its response
    #[arg(long, value_name = "ID", value_parser = label)]
    request: Option<String>,
    /// Only the entries of requests to this deploy
    #[arg(long, value_name = "ID")]
    deploy: Option<DeployId>,
    /// Only entries from this time on: 15m, 2d, or 2030-01-31T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = since)]
    since: Option<u64>,
    /// Begin with the last N entries, of 1000 at most [default: 100, or all with --since or --request]
    #[arg(long, short = 'n', value_name = "N", value_parser = clap::value_parser!(u16).range(..=i64::from(PAGE)))]
    lines: Option<u16>,
    #[command(flatten)]
    site: SiteFlag,
    #[command(flatten)]
    api: ApiFlags,
}

/// An empty one, as from a shell's unset variable, would match everything.
fn label(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty()).ok_or("it must not be empty")
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    let (site, client) = (flags.site.name()?, flags.api.connect()?);
    let (deploy, since) =
        (flags.deploy.map(|id| id.to_string()), flags.since.map(|at| at.to_string()));
    // The client repeats a call that fails, and the cursor makes that safe.
    let read = |after: Option<&str>, limit: u16, wait: bool| {
        let query = query(&[
            ("function", flags.function.as_deref()),
            ("level", flags.level.map(Level::as_str)),
            ("request", flags.request.as_deref()),
            ("deploy", deploy.as_deref()),
            ("since", since.as_deref()),
            ("after", after),
            ("limit", Some(&limit.to_string())),
            ("wait", wait.then_some(WAIT_MS)),
        ]);
        client.get::<LogPage>(&format!("/v1/sites/{site}/logs{query}"))
    };

    let mut page = match flags.lines {
        Some(0) => LogPage { entries: Vec::new(), ..read(None, 1, false)? },
        None if flags.since.is_some() || flags.request.is_some() => {
            read(Some("start"), PAGE, false)?
        }
        lines => read(None, lines.unwrap_or(USUAL_LINES), false)?,
    };
    if flags.follow {
        tracing::info!("Following the log of {site}. Press Ctrl-C to stop");
        thread::spawn(end_with_the_reader);
    } else if page.entries.is_empty() {
        tracing::info!("{}", flags.why_none());
    }
    loop {
        print(&page, flags.api.json)?;
        if !page.more && !flags.follow {
            return Ok(());
        }
        page = read(Some(&page.cursor), PAGE, !page.more)?;
    }
}

/// Or else `tindra logs --follow | head` would hang until the site next logged.
fn end_with_the_reader() {
    let out = io::stdout();
    // Asked for no event, it returns only for an error or a hang-up.
    let mut watched = [PollFd::new(out.as_fd(), PollFlags::empty())];
    let ended = PollFlags::POLLERR | PollFlags::POLLHUP;
    if poll(&mut watched, PollTimeout::NONE).is_ok()
        && watched[0].revents().is_some_and(|events| events.intersects(ended))
    {
        process::exit(0);
    }
}

impl Flags {
    fn why_none(&self) -> &'static str {
        let Self { function, level, deploy, since, .. } = self;
        if self.request.is_some() {
            "No entry matches. A request has entries only if it logged or failed, and only in the \
             log of its own site"
        } else if function.is_some() || level.is_some() || deploy.is_some() || since.is_some() {
            "No entry matches. Try fewer filters, or wait for one with --follow"
        } else {
            "The log is empty. What functions print with console.log() comes here: wait for it with --follow"
        }
    }
}

fn print(page: &LogPage, json: bool) -> Result<()> {
    if page.missed > 0 {
        tracing::warn!("entries that left the log before they could be read: {}", page.missed);
    }
    if json {
        return page.entries.iter().try_for_each(output::json);
    }
    output::exact(&page.entries.iter().map(show).collect::<String>())
}

/// Only an entry begins at the margin, and only a function's has brackets, so a site's text can pass
/// for neither another entry nor Tindra's.
fn show(entry: &LogEntry) -> String {
    let style = match entry.level {
        Level::Debug => Style::new().dim(),
        Level::Info => Style::new(),
        Level::Warn => Style::new().yellow(),
        Level::Error => Style::new().red(),
    };
    let dim = |text| Style::new().dim().apply_to(text);
    let mut text = format!(
        "{} {} ",
        dim(timestamp(entry.at)),
        style.apply_to(format!("{:5}", entry.level.as_str()))
    );
    _ = match entry.source {
        Source::Platform => write!(text, "tindra"),
        Source::Function => {
            write!(text, "[{}]", one_line(entry.function.as_deref().unwrap_or("functions")))
        }
    };
    if let Some(request) = &entry.request {
        _ = write!(text, " {}", dim(one_line(request)));
    }
    let lines: Vec<_> = entry.message.lines().map(tabbed_line).collect();
    format!("{text} {}\n", lines.join("\n    "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_of_a_site_reaches_the_terminal_as_a_command_or_an_entry() {
        terminal::set_colors_enabled(false);
        let entry = LogEntry {
            id: 1,
            at: 1500,
            level: Level::Warn,
            source: Source::Function,
            function: Some("a\nb".into()),
            request: Some("\u{7}".into()),
            deploy: None,
            message: "å\t\u{1b}[2J\u{9b}\rover\r\nnext\u{202e}\n".into(),
            dropped: 0,
        };
        let expected = "1970-01-01T00:00:01.500Z warn  [a\\nb] \\u{7} \
                        å\t\\u{1b}[2J\\u{9b}\\rover\n    next\\u{202e}\n";
        assert_eq!(show(&entry), expected);
    }
}
