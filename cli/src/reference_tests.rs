//! Generates `docs/reference.md` from the commands' own definitions.

use std::{collections::BTreeMap, env, fmt::Write, fs};

use clap::{Arg, Command};

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference.md");
const INTRODUCTION: &str = "\
# Reference

Every command and flag. `tindra COMMAND --help` gives the same for one command:

```sh
tindra deploy --help
```

A TIME is like `500ms`, `2s` or `5m`. A SIZE is like `4096`, `64KiB` or `10MiB`. An ADDR is `IP:PORT`, or a port \
on loopback. Every command takes `-v` for debugging messages. `up`, `edge` and `agent` also read their flags from a \
[settings file](server.md#settings). This page is generated from the program.
";
const TABLE: &str = "\n| Flag | Default | Meaning |\n|---|---|---|\n";

/// All the commands below `command`, by their full names.
fn commands<'c>(name: &str, command: &'c Command) -> Vec<(String, &'c Command)> {
    let below = |sub: &'c Command| {
        let name = format!("{name} {}", sub.get_name());
        [vec![(name.clone(), sub)], commands(&name, sub)].concat()
    };
    command.get_subcommands().flat_map(below).collect()
}

fn row(arg: &Arg) -> String {
    let value = arg.get_value_names().and_then(<[_]>::first).map(ToString::to_string);
    let value = value.filter(|_| arg.get_action().takes_values());
    let flag: Vec<_> =
        arg.get_long().map(|long| format!("--{long}")).into_iter().chain(value).collect();
    let help = arg.get_help().map(ToString::to_string).unwrap_or_default();
    let (help, described) = help.split_once(" [default: ").unwrap_or((&help, "]"));
    let default = match arg.get_default_values() {
        _ if arg.get_id() == "node_memory_mib" => "by the host's memory".into(),
        [value] => format!("`{}`", value.to_string_lossy()),
        _ => described.trim_end_matches(']').into(),
    };
    let mut help = help.replace('|', "\\|");
    if arg.get_action().takes_values() && !arg.get_possible_values().is_empty() {
        let names: Vec<_> =
            arg.get_possible_values().iter().map(|it| format!("`{}`", it.get_name())).collect();
        write!(help, ". One of {}", names.join(", ")).unwrap();
    }
    if let Some(variable) = arg.get_env() {
        write!(help, ". Also `${}`", variable.display()).unwrap();
    }
    format!("| `{}` | {default} | {help} |\n", flag.join(" "))
}

fn reference() -> String {
    let program = crate::program();
    let all = commands("tindra", &program);
    let shown = |command: &'_ Command| {
        command.get_arguments().filter(|arg| !arg.is_hide_set()).map(row).collect::<Vec<_>>()
    };
    let mut users = BTreeMap::<String, Vec<&str>>::new();
    for (name, command) in &all {
        shown(command).into_iter().for_each(|row| users.entry(row).or_default().push(name));
    }

    // Rows that the same commands share are written once, if there are enough of them.
    let is_shared = |row: &String| {
        users[row].len() > 1 && users.values().filter(|others| **others == users[row]).count() > 2
    };
    let (mut page, mut shared) = (INTRODUCTION.to_owned(), Vec::<(String, Vec<String>)>::new());
    for (name, command) in &all {
        write!(page, "\n## {name}\n\n{}.\n", command.get_about().unwrap()).unwrap();
        let (common, own): (Vec<_>, Vec<_>) = shown(command).into_iter().partition(is_shared);
        let mut links = Vec::new();
        for row in common {
            let names: Vec<_> = users[&row].iter().map(|name| &name["tindra ".len()..]).collect();
            let title = match names.len() {
                ..=5 => format!("Flags of {}", names.join(", ")),
                _ => "Flags for reaching the API".into(),
            };
            let link = format!(
                "[{}](#{})",
                title.replacen('F', "f", 1),
                title.to_lowercase().replace(',', "").replace(' ', "-")
            );
            links.extend((!links.contains(&link)).then_some(link));
            match shared.iter_mut().find(|(known, _)| *known == title) {
                Some((_, rows)) => rows.extend((!rows.contains(&row)).then_some(row)),
                None => shared.push((title, vec![row])),
            }
        }
        if !links.is_empty() {
            write!(page, "\nIt takes the {}.\n", links.join(" and the ")).unwrap();
        }
        if !own.is_empty() {
            page += &(TABLE.to_owned() + &own.concat());
        }
    }
    for (title, rows) in shared {
        write!(page, "\n## {title}\n{TABLE}{}", rows.concat()).unwrap();
    }
    page
}

#[test]
fn the_reference_is_what_the_program_gives() {
    if env::var_os("UPDATE_HELP").is_some() {
        fs::write(FILE, reference()).unwrap();
    }
    assert!(
        fs::read_to_string(FILE).unwrap() == reference(),
        "the flags have changed: run `UPDATE_HELP=1 cargo test -p tindra reference`"
    );
}
