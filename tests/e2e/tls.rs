//! HTTPS and HTTP/2.

use std::{fs, net::SocketAddr, path::Path, sync::Arc};

use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tindra_net::body;
use tokio::net::TcpStream;

use crate::harness::Site;

const ECHO: &str = r#"export default async (request: Request) =>
  new Response([request.url, request.headers.get("cookie"), (await request.bytes()).length].join(" "));"#;

/// Posts a megabyte to `name`, trusting only `authority`, over whichever of `protocols` the server picks.
#[tokio::main(flavor = "current_thread")]
async fn post(
    to: SocketAddr,
    name: &str,
    authority: &Path,
    protocols: &[&str],
) -> anyhow::Result<String> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(authority)?)?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut config = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = protocols.iter().map(|protocol| protocol.as_bytes().into()).collect();
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    let stream =
        connector.connect(name.to_owned().try_into()?, TcpStream::connect(to).await?).await?;

    let request = http::Request::post(format!("https://{name}/echo"))
        .header("cookie", "a=1")
        .header("cookie", "b=2");
    let request = request.body(body::full(vec![0; 1 << 20]))?;
    let response = if stream.get_ref().1.alpn_protocol() == Some(b"h2") {
        let (mut sender, connection) =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream))
                .await?;
        tokio::spawn(connection);
        sender.send_request(request).await?
    } else {
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        sender.send_request(request).await?
    };
    let (head, content) = response.into_parts();
    let text =
        body::collect(body::boxed(content), 4096).await.map_err(anyhow::Error::from_boxed)?;
    Ok(format!("{:?} {}", head.version, String::from_utf8_lossy(&text)))
}

#[test]
fn the_local_authority_covers_any_name_over_both_protocols_and_outlives_a_restart() {
    let site = Site::new().function("echo", "/echo", ECHO);
    let flags = ["--tls-listen", "127.0.0.1:0"];
    let trusted = site.root().join("trusted.pem");
    let first = site.serve(&flags);
    fs::copy(site.data_dir().join("tls/ca.pem"), &trusted).unwrap();
    drop(first);

    let dev = site.serve(&flags);
    for (name, protocols, version) in [
        ("blog.localhost", &["h2", "http/1.1"][..], "HTTP/2.0"),
        ("localhost", &["http/1.1"], "HTTP/1.1"),
        ("127.0.0.1", &[], "HTTP/1.1"),
    ] {
        let answer = post(dev.tls_address(), name, &trusted, protocols).unwrap();
        assert_eq!(answer, format!("{version} https://{name}/echo a=1; b=2 1048576"));
    }
}

#[test]
fn a_given_certificate_is_served_unless_the_key_is_not_its_own() {
    let site = Site::new().function("echo", "/echo", ECHO);
    let made = rcgen::generate_simple_self_signed(["shop.test".to_owned()]).unwrap();
    let save = |name: &str, pem: String| {
        fs::write(site.root().join(name), pem).unwrap();
        site.root().join(name).to_str().unwrap().to_owned()
    };
    let certificate = save("cert.pem", made.cert.pem());
    let key = save("key.pem", made.signing_key.serialize_pem());
    let other = save("other.pem", rcgen::KeyPair::generate().unwrap().serialize_pem());
    let flags = |key| ["--tls-listen", "127.0.0.1:0", "--tls-cert", &certificate, "--tls-key", key];

    let refused = site.spawn(&flags(&other)).wait();
    assert!(
        refused.only_error().contains("other.pem as the key of that certificate"),
        "{}",
        refused.log
    );

    let dev = site.serve(&flags(&key));
    let ask = |name| post(dev.tls_address(), name, certificate.as_ref(), &["h2"]);
    assert!(ask("shop.test").unwrap().starts_with("HTTP/2.0 https://shop.test/echo"));
    assert!(ask("blog.test").is_err());
}

#[test]
fn a_proxy_rule_reaches_an_https_server_that_the_host_trusts() {
    let far = Site::new().file("public/page.txt", "from afar");
    let server = far.serve(&["--tls-listen", "127.0.0.1:0"]);
    let rule = format!("/far/* https://localhost:{}/:splat 200", server.tls_address().port());
    let site = Site::new().file("public/_redirects", rule);
    assert_eq!(site.serve(&[]).get("/far/page.txt").error(), Some("origin_unreachable"));

    let mut trusting = site.dev_command();
    trusting.args(["--listen", "127.0.0.1:0", "--data-dir"]).arg(site.data_dir());
    trusting.env("SSL_CERT_FILE", far.data_dir().join("tls/ca.pem"));
    assert_eq!(site.run(trusting).get("/far/page.txt").ok(), "from afar");
}
