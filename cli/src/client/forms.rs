//! `tindra forms`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use tindra_daemon::log::escape::one_line;
use tindra_protocol::api::{Form, Submission};

use super::{ApiFlags, Client, SiteFlag, ago, query, segment};
use crate::table::table;

#[derive(clap::Args)]
#[command(mut_args(|flag| flag.global(true)))]
pub(crate) struct Flags {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    site: SiteFlag,
    #[command(flatten)]
    api: ApiFlags,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the forms that have submissions, or one form's submissions; this is the default
    List {
        /// The form's name
        form: Option<String>,
        /// How many of the newest to show
        #[arg(long, short = 'n', value_name = "N", default_value = "100")]
        limit: usize,
    },
    /// Print all of a form's submissions as CSV
    Export {
        /// The form's name
        form: String,
        /// Write it to this file instead
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Print a file that came with a submission
    File {
        /// As `tindra forms list FORM` shows it
        id: String,
        /// Which of its files
        #[arg(default_value = "0")]
        number: usize,
        /// Write it to this file instead
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Delete a submission and its files
    Delete {
        /// The form's name
        form: String,
        /// As `tindra forms list FORM` shows it
        id: String,
    },
}

pub(crate) fn run(Flags { command, site, api }: &Flags) -> Result<()> {
    let (base, client) = (format!("/v1/sites/{}", site.name()?), api.connect()?);
    let path = |form: &str| format!("{base}/forms/{}", segment(form));
    match command.as_ref().unwrap_or(&Command::List { form: None, limit: 0 }) {
        Command::List { form: None, .. } => {
            let forms: Vec<Form> = client.get(&format!("{base}/forms"))?;
            let rows = forms.iter().map(|form| [form.name.clone(), form.submissions.to_string()]);
            api.print_list(
                &forms,
                table(["FORM", "SUBMISSIONS"], rows),
                "No form has been submitted",
            )
        }
        Command::List { form: Some(form), limit } => {
            let newest = newest(&client, &path(form), *limit)?;
            let none = "That form has no submissions. `tindra forms` lists those that do";
            api.print_list(&newest, newest.iter().map(describe).collect(), none)
        }
        Command::Export { form, output } => {
            client.download(&format!("{}/export", path(form)), output.as_deref())
        }
        Command::File { id, number, output } => client.download(
            &format!("{base}/submissions/{}/files/{number}", segment(id)),
            output.as_deref(),
        ),
        Command::Delete { form, id } => {
            client.delete(&format!("{}/submissions/{}", path(form), segment(id)))?;
            api.print(&json!({ "deleted": id }), format_args!("Deleted submission {id}"))
        }
    }
}

fn newest(client: &Client, form: &str, limit: usize) -> Result<Vec<Submission>> {
    let mut all: Vec<Submission> = Vec::new();
    while all.len() < limit {
        let query = query(&[("before", all.last().map(|last| &*last.id))]);
        let page: Vec<Submission> = client.get(&format!("{form}/submissions{query}"))?;
        if page.is_empty() {
            break;
        }
        all.extend(page);
    }
    all.truncate(limit);
    Ok(all)
}

/// A visitor's line break must not pass for the start of another field.
fn describe(submission: &Submission) -> String {
    let Submission { id, created_at, context, ip, fields, files, .. } = submission;
    let fields = fields.iter().map(|field| format!("{}: {}", field.name, field.value));
    let files = files.iter().enumerate().map(|(number, file)| {
        format!("{}: file {number}, {} ({} bytes)", file.field, file.name, file.size)
    });
    let lines: String =
        fields.chain(files).map(|line| format!("  {}\n", one_line(&line))).collect();
    format!("{id}  {}  {context}  {ip}\n{lines}", ago(*created_at))
}
