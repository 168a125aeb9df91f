//! Fetches a release and takes programs out of it, trusting nothing but a pinned checksum.

use std::{
    fs::{File, OpenOptions},
    io::{self, Read, Seek},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    sync::Arc,
    time::Duration,
};

use flate2::read::GzDecoder;
use indicatif::{ProgressBar, ProgressStyle};
use tindra_protocol::Hasher;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

/// Short, because a host that cannot reach the release may have another source.
const REACH_TIMEOUT: Duration = Duration::from_secs(5);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(15);
const BODY_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// The most that is read of an archive or of a program in it. Any more would fail its checksum anyway.
const MAX_BYTES: u64 = 512 * 1024 * 1024;

/// Downloads `url` to a nameless file in `dir`, with a progress bar if standard error is a terminal.
pub(super) fn fetch(url: &str, dir: &Path) -> io::Result<File> {
    let roots = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter();
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .root_certs(RootCerts::from(roots.map(|root| Certificate::from_der(root))));
    let config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .timeout_resolve(Some(REACH_TIMEOUT))
        .timeout_connect(Some(REACH_TIMEOUT))
        .timeout_recv_response(Some(RESPONSE_TIMEOUT))
        .timeout_recv_body(Some(BODY_TIMEOUT));
    let response = config.build().new_agent().get(url).call().map_err(ureq::Error::into_io)?;
    let body = response.into_body();

    let bar = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
    let style = ProgressStyle::with_template("{bar:40} {bytes} of {total_bytes}, {eta} left");
    bar.set_style(style.expect("the template is valid"));
    let mut file = tempfile::tempfile_in(dir)?;
    io::copy(&mut bar.wrap_read(body.into_reader().take(MAX_BYTES)), &mut file)?;
    bar.finish_and_clear();
    file.rewind()?;
    Ok(file)
}

pub(super) fn verify(mut file: &File, sha256: &str) -> io::Result<()> {
    let mut hasher = Hasher::default();
    file.rewind()?;
    io::copy(&mut file, &mut hasher)?;
    match hasher.finish().to_string() {
        found if found == sha256 => Ok(()),
        found => Err(io::Error::other(format!("its SHA-256 is {found}, and should be {sha256}"))),
    }
}

pub(super) fn program_from_zip(archive: &File, member: &str, to: &Path) -> io::Result<()> {
    save_program(zip::ZipArchive::new(archive)?.by_name(member)?, to)
}

pub(super) fn program_from_tgz(mut archive: &File, member: &str, to: &Path) -> io::Result<()> {
    archive.rewind()?;
    for entry in tar::Archive::new(GzDecoder::new(archive)).entries()? {
        let entry = entry?;
        if entry.path()?.ends_with(member) {
            return save_program(entry, to);
        }
    }
    Err(io::Error::other(format!("the archive has no {member}")))
}

fn save_program(source: impl Read, to: &Path) -> io::Result<()> {
    let mut file =
        OpenOptions::new().write(true).create(true).truncate(true).mode(0o755).open(to)?;
    io::copy(&mut source.take(MAX_BYTES), &mut file)?;
    file.sync_all()
}

#[cfg(test)]
pub(super) mod mock {
    use std::{
        io::{BufRead, BufReader, Write},
        net::TcpListener,
        thread,
    };

    use flate2::{Compression, write::GzEncoder};

    /// Answers one request on loopback, and gives the URL.
    pub(crate) fn serve_once(status: u16, body: Vec<u8>) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/release", listener.local_addr().unwrap());
        thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            let head = format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n", body.len());
            stream.write_all(&[head.as_bytes(), &body].concat()).unwrap();
        });
        url
    }

    pub(crate) fn tgz(members: &[(&str, &str)]) -> Vec<u8> {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        for (path, text) in members {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            archive.append_data(&mut header, path, text.as_bytes()).unwrap();
        }
        archive.into_inner().unwrap().finish().unwrap()
    }
}
