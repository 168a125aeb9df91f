//! What the help has besides flags: each command's examples, and the list of commands in two parts.

use clap::Command;

/// Each line belongs to the command that its words after `tindra` name, and to the groups above that.
const EXAMPLES: &str = r#"
tindra init
tindra init my-site
tindra init --site shop
tindra dev
tindra dev my-site --listen 3000 --env GREETING=hej
tindra build
tindra build my-site --context deploy-preview --offline
tindra deploy
tindra deploy --build --alias staging
tindra deploy --prod --message "New prices"
tindra deploy --prod --canary 5,25,100
tindra deploy my-site --site shop --prod --json
tindra rollback
tindra rollback --site shop --to 3f9a1c0b77de
tindra deploys list --site shop
tindra deploys publish 3f9a1c0b77de
tindra deploys delete 3f9a1c0b77de
tindra logs --follow
tindra logs --request 01JF3V8Q2M7XK4T9RZ5B6N0CDE
tindra logs --function checkout --level warn --since 1h
tindra stats
tindra stats --since 24h --step 1h --json
tindra env list --values
tindra env get DATABASE_URL
tindra env set GREETING=hej REGION=north
tindra env set PRIVATE_KEY < key.pem
tindra env unset GREETING REGION
tindra env import
tindra env import .env.production --replace
tindra domains list
tindra domains add www.example.com
tindra domains primary www.example.com
tindra domains remove www.example.com
tindra functions list
tindra functions run nightly
tindra blobs list
tindra blobs list uploads --prefix 2026/
tindra blobs get uploads 2026/cat.png --output cat.png
tindra blobs set settings theme dark
tindra blobs delete settings theme
tindra forms list
tindra forms list contact --json
tindra forms export contact --output contact.csv
tindra forms file 01JF3V8Q2M7XK4T9RZ5B6N0CDE --output cv.pdf
tindra forms delete contact 01JF3V8Q2M7XK4T9RZ5B6N0CDE
tindra preview-password set
tindra preview-password unset --site shop
tindra purge
tindra purge --tag news,sport
tindra explain /admin/users
tindra explain /api/cart -X POST -H "Cookie: beta=1" --country SE
tindra explain https://shop.example.com/cart --deployed
tindra sites list --json
tindra sites create shop
tindra sites show shop
tindra sites settings shop --memory 256MiB --server-timing on
tindra sites delete shop
tindra login https://api.example.com
tindra login http://127.0.0.1:8081 < admin.token
tindra logout
tindra logout --all
tindra whoami
tindra tokens list
tindra tokens create ci --site shop --scope publish --ttl 90d
tindra tokens create team --site shop --site blog --scope admin
tindra tokens create laptop --admin
tindra tokens revoke 5be07c21d94a
tindra audit --site shop --limit 20
tindra up
tindra up --tls-listen 8443
tindra up --data-dir /var/lib/tindra --listen 0.0.0.0:80 --domain sites.example.com
tindra control control.toml
tindra edge edge.toml
tindra agent agent.toml
tindra join-token agent --ttl 10m
tindra join --control control.internal:8082 --join-token-file agent.token
tindra fleet status
tindra fleet roll --steps 5,25,100 --hold 2m --wait
tindra fleet abort --wait
tindra fleet local /var/lib/tindra/fleets --stop-all
tindra node drain node-3 --wait
tindra node resume node-3
tindra node remove edge-2
tindra node admit edge-1 node-3
tindra rotate all
tindra rotate ca
tindra cert list
tindra cert add fullchain.pem key.pem
tindra cert remove www.example.com
tindra doctor
tindra doctor --isolation firecracker --data-dir /var/lib/tindra
tindra doctor --bench
tindra backup monday.tar --data-dir /var/lib/tindra
tindra backup monday.tar --config control.toml --include-key
tindra restore monday.tar --data-dir /var/lib/tindra --key-file master.key
tindra restore monday.tar --check
tindra simulate traces --memory 32GiB --duration 1h
tindra kernel
tindra kernel --source linux-6.12.tar.xz
tindra completions bash > ~/.local/share/bash-completion/completions/tindra
tindra completions fish > ~/.config/fish/completions/tindra.fish
"#;

const FIRST_STEPS: &str = "\
Examples:
  tindra up --tls-listen 8443   run a server here, and in another terminal:
  tindra init                   start a site in this folder
  tindra deploy --prod          publish it

`tindra help COMMAND` gives a command's flags and examples.";

/// It and the commands after it are for operators.
const FIRST_SERVER_COMMAND: &str = "up";

pub(crate) fn add(program: Command) -> Command {
    let template = overview(&program);
    let program = program.help_template(template).after_help(FIRST_STEPS);
    program.mut_subcommands(|command| add_below("tindra", command))
}

fn overview(program: &Command) -> String {
    let (heading, literal) =
        (program.get_styles().get_header(), program.get_styles().get_literal());
    let width = program.get_subcommands().map(|command| command.get_name().len()).max();
    let width = width.unwrap_or(0);
    let mut list = format!("{heading}Site commands:{heading:#}\n");
    for command in program.get_subcommands() {
        let (name, about) = (command.get_name(), command.get_about().cloned().unwrap_or_default());
        if name == FIRST_SERVER_COMMAND {
            list += &format!("\n{heading}Server commands:{heading:#}\n");
        }
        list += &format!("  {literal}{name:width$}{literal:#}  {about}\n");
    }
    format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{list}\n\
         {heading}Options:{heading:#}\n{{options}}{{after-help}}"
    )
}

fn add_below(parent: &str, command: Command) -> Command {
    let path = format!("{parent} {}", command.get_name());
    let is_own = |line: &&str| format!("{line} ").starts_with(&format!("{path} "));
    let lines: String = EXAMPLES.lines().filter(is_own).map(|line| format!("\n  {line}")).collect();
    let help = command.get_after_help().map(|own| format!("{own}\n\n")).unwrap_or_default();
    command
        .after_help(format!("{help}Examples:{lines}"))
        .mut_subcommands(|command| add_below(&path, command))
}
