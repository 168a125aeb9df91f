//! nginx, set up to be as fast as it can: a worker for each core, every connection kept, and no access log.

use std::{fs, net::SocketAddr, path::Path, process::Command};

use anyhow::Result;
use nix::unistd::geteuid;

use super::{Programs, workloads::Workload};
use crate::shell;

const NEW_CERTIFICATE: &str = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=peer -keyout tls.key -out tls.pem";
/// Serves the site's files, from descriptors that stay open.
pub(super) const FILES: &str = "location / { root site/public; }";
/// Passes everything to the upstream.
pub(super) const PROXY: &str = "location / { proxy_pass http://next; }";
/// The same, with files for a function that declines: it answers with `X-Accel-Redirect`.
pub(super) const FRONT: &str =
    "location / { proxy_pass http://next; } location /origin/ { internal; alias site/public/; }";
/// Leaves that header to the front.
pub(super) const RELAY: &str = "location / {
    proxy_pass http://next; proxy_ignore_headers X-Accel-Redirect; proxy_pass_header X-Accel-Redirect;
}";
pub(super) const CACHE: &str = "proxy_cache hits; add_header Cache-Status $upstream_cache_status;";

pub(super) struct Nginx<'a> {
    /// It listens on `NAME.sock` if it has no address.
    pub(super) name: &'a str,
    pub(super) address: Option<SocketAddr>,
    /// Where it also ends TLS and speaks HTTP/2.
    pub(super) https: Option<SocketAddr>,
    /// Its upstream: an address, or the name of a socket.
    pub(super) next: &'a str,
    pub(super) rules: &'a str,
}

impl Nginx<'_> {
    pub(super) fn command(
        &self,
        programs: &Programs,
        workload: &Workload,
        dir: &Path,
    ) -> Result<Command> {
        let Self { name, address, https, next, rules } = self;
        let user = if geteuid().is_root() { "user root;" } else { "" };
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let temporary = temporary.map(|kind| format!("{kind}_temp_path {kind};")).concat();
        let listen = match address {
            Some(address) => format!("{address} reuseport"),
            None => format!("unix:{name}.sock"),
        };
        let next = next
            .parse()
            .map_or_else(|_| format!("unix:{next}.sock"), |at: SocketAddr| at.to_string());
        let mut tls = String::new();
        if let Some(address) = https {
            shell::output(
                Command::new("openssl").args(NEW_CERTIFICATE.split(' ')).current_dir(dir),
            )?;
            tls = format!(
                "listen {address} reuseport ssl http2; ssl_protocols TLSv1.3;
                 ssl_certificate tls.pem; ssl_certificate_key tls.key;"
            );
        }
        // A small body goes out in one write with its head, which is quicker than `sendfile`.
        let large = match (workload.expected)().len() {
            ..4096 => "",
            _ => "sendfile on; tcp_nopush on; proxy_buffer_size 64k; proxy_buffers 8 64k;",
        };
        let cache = match rules.contains(CACHE) {
            true => "proxy_cache_path cache keys_zone=hits:1m;",
            false => "",
        };
        let config = format!(
            "{user} daemon off; worker_processes auto; pid {name}.pid; error_log stderr;
             events {{ worker_connections 1024; }}
             http {{
                 {temporary} {large} {cache}
                 access_log off; keepalive_requests 1000000000; open_file_cache max=100;
                 proxy_http_version 1.1; proxy_set_header Connection ''; proxy_max_temp_file_size 0;
                 upstream next {{ server {next}; keepalive 256; keepalive_requests 1000000000; }}
                 server {{ listen {listen}; {tls} {rules} }}
             }}"
        );
        let file = dir.join(format!("{name}.conf"));
        fs::write(&file, config)?;
        let mut command = Command::new(&programs.nginx);
        command.arg("-p").arg(dir).arg("-c").arg(file);
        Ok(command)
    }
}
