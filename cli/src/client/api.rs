//! Calls to the API, which move on to the next replica when one fails.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use http::{Method, Request, StatusCode, header};
use serde::{Serialize, de::DeserializeOwned};
use ureq::{
    Agent, Body, SendBody, Timeout,
    tls::{Certificate, PemItem, RootCerts, TlsConfig},
};

pub(crate) use super::refusal::Refusal;
use super::{
    account::Account,
    address::{is_https, is_loopback},
};
use crate::{findings::Blocked, output};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than the server waits for functions to load and edges to confirm.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(420);
const MAX_RESPONSE_BYTES: u64 = 64 << 20;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
/// Uploads at once, and so connections kept.
pub(super) const CONNECTIONS: usize = 8;

/// A body's length and a way to read it, afresh for each attempt.
pub(super) type Source<'a> = (u64, &'a dyn Fn() -> Result<Box<dyn Read + 'a>>);

pub(crate) struct Client {
    agent: Agent,
    addresses: Vec<String>,
    /// The one to try first.
    current: AtomicUsize,
    /// Each is tried in turn, until one may make the call.
    tokens: Vec<String>,
    /// The last one that could.
    token: AtomicUsize,
    token_file: Option<PathBuf>,
    retry_for: Duration,
    /// Until a server has answered, a failure more likely means a wrong address than an outage.
    answered: AtomicBool,
}

impl Client {
    pub(super) fn new(account: &Account, retry_for: Duration) -> Result<Self> {
        account.api.check_encrypted(account.allow_plain)?;
        let (addresses, ca) = (account.api.0.clone(), account.api_ca.as_deref());
        let secure = addresses.iter().any(|address| is_https(address));
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(
                rustls::crypto::aws_lc_rs::default_provider(),
            ))
            .root_certs(RootCerts::from(if secure { roots(ca)? } else { Vec::new() }));
        // A proxy's own loopback is not this machine's.
        let local = addresses.iter().any(|address| is_loopback(address));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(ureq::Proxy::try_from_env().filter(|_| !local))
            .http_status_as_error(false)
            .max_redirects(0)
            .max_idle_connections_per_host(CONNECTIONS)
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_recv_response(Some(RESPONSE_TIMEOUT))
            .timeout_recv_body(Some(RESPONSE_TIMEOUT));
        Ok(Self {
            agent: config.build().new_agent(),
            addresses,
            current: AtomicUsize::new(0),
            tokens: [&account.token].into_iter().chain(&account.other_tokens).cloned().collect(),
            token: AtomicUsize::new(0),
            token_file: account.source.clone(),
            retry_for,
            answered: AtomicBool::new(false),
        })
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.send(Method::GET, path, None, true)
    }

    /// It is not sent again if it may have taken effect.
    pub(crate) fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.send_json(Method::POST, path, body, false)
    }

    /// For a call that is safe to make twice.
    pub(crate) fn post_repeatable<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        self.send_json(Method::POST, path, body, true)
    }

    pub(crate) fn put<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.send_json(Method::PUT, path, body, true)
    }

    /// It must be safe to make twice.
    pub(super) fn patch(&self, path: &str, body: &impl Serialize) -> Result<()> {
        self.send_json(Method::PATCH, path, body, true)
    }

    pub(crate) fn delete(&self, path: &str) -> Result<()> {
        self.send(Method::DELETE, path, None, true)
    }

    /// For a deletion that has an answer.
    pub(crate) fn delete_for<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.send(Method::DELETE, path, None, true)
    }

    fn send_json<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
        repeatable: bool,
    ) -> Result<T> {
        let json = serde_json::to_vec(body)?;
        self.send(method, path, Some((json.len() as u64, &|| Ok(Box::new(&json[..])))), repeatable)
    }

    /// An empty answer reads as `()`.
    pub(super) fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Source>,
        repeatable: bool,
    ) -> Result<T> {
        let whole =
            |answer: Body| answer.into_with_config().limit(MAX_RESPONSE_BYTES).read_to_vec();
        let bytes = self.exchange(method, path, body, repeatable, whole)?;
        serde_json::from_slice(if bytes.is_empty() { b"null" } else { &bytes }).with_context(|| {
            format!("check that {} is Tindra's API", self.addresses[self.current.load(Relaxed)])
        })
    }

    /// Writes an answer of any length to a file, or else to standard output.
    pub(super) fn download(&self, path: &str, to: Option<&Path>) -> Result<()> {
        let mut answer = self.exchange(Method::GET, path, None, true, Ok)?.into_reader();
        let Some(to) = to else { return output::copy(&mut answer) };
        let copied = fs::File::create(to).and_then(|mut file| io::copy(&mut answer, &mut file));
        copied.map(drop).with_context(|| format!("cannot download to {}", to.display()))
    }

    /// `take` gets the body of a successful answer.
    fn exchange<T>(
        &self,
        method: Method,
        path: &str,
        body: Option<Source>,
        repeatable: bool,
        take: impl Fn(Body) -> Result<T, ureq::Error>,
    ) -> Result<T> {
        let (first, count) = (self.token.load(Relaxed), self.tokens.len());
        let mut refusals = Vec::new();
        for index in (first..count).chain(0..first) {
            match self.exchange_as(&self.tokens[index], &method, path, body, repeatable, &take) {
                // One that is only too weak says more than one that has ended.
                Err(error) if Refusal::is(&error, StatusCode::FORBIDDEN) => {
                    refusals.insert(0, error)
                }
                Err(error) if Refusal::is(&error, StatusCode::UNAUTHORIZED) => refusals.push(error),
                outcome => {
                    self.token.store(index, Relaxed);
                    return outcome;
                }
            }
        }
        Err(refusals.swap_remove(0))
    }

    fn exchange_as<T>(
        &self,
        token: &str,
        method: &Method,
        path: &str,
        body: Option<Source>,
        repeatable: bool,
        take: impl Fn(Body) -> Result<T, ureq::Error>,
    ) -> Result<T> {
        let (mut failures, mut pause, mut give_up) = (0, FIRST_PAUSE, None);
        loop {
            let index = self.current.load(Relaxed);
            let address = &self.addresses[index];
            let request = Request::builder()
                .method(method)
                .uri(format!("{address}{path}"))
                .header(header::AUTHORIZATION, format!("Bearer {token}"));
            let result = match body {
                Some((length, open)) => {
                    let request = request.header(header::CONTENT_LENGTH, length);
                    self.agent.run(request.body(SendBody::from_reader(&mut open()?))?)
                }
                None => self.agent.run(request.body(())?),
            };
            let result = result.and_then(|response| {
                let (status, body) = (response.status(), response.into_body());
                if status.is_success() {
                    return take(body).map(Ok);
                }
                Ok(Err((status, body.into_with_config().limit(MAX_RESPONSE_BYTES).read_to_vec()?)))
            });
            self.answered.fetch_or(result.is_ok(), Relaxed);
            let (again, error) = match result {
                Ok(Ok(taken)) => return Ok(taken),
                Ok(Err((status, bytes))) => {
                    let again = matches!(status.as_u16(), 502..=504) && repeatable;
                    let token_file = self.token_file.as_deref();
                    (again, Refusal::error(address, path, token_file, status, &bytes))
                }
                Err(error) => (repeatable || is_unsent(&error), unreachable(address, error)),
            };

            failures += 1;
            let all_tried = failures >= self.addresses.len();
            let give_up = *give_up.get_or_insert_with(|| Instant::now() + self.retry_for);
            if !again || all_tried && (!self.answered.load(Relaxed) || Instant::now() >= give_up) {
                return Err(with_advice(error));
            }
            let next = (index + 1) % self.addresses.len();
            if self.current.compare_exchange(index, next, Relaxed, Relaxed).is_ok() && failures == 1
            {
                tracing::warn!("{error}; trying again");
            }
            if all_tried {
                thread::sleep(pause.mul_f64(0.5 + fastrand::f64()));
                pause = (pause * 2).min(MAX_BACKOFF);
            }
        }
    }
}

fn unreachable(address: &str, cause: ureq::Error) -> anyhow::Error {
    anyhow!("cannot reach the control plane at {address}: {}", cause.into_io())
}

/// For the failure that ends the tries. A refusal has its own.
fn with_advice(error: anyhow::Error) -> anyhow::Error {
    if error.is::<Refusal>() || error.is::<Blocked>() {
        error
    } else if error.to_string().contains("certificate") {
        anyhow!("{error}; if a private authority issued it, give that one with --api-ca")
    } else {
        anyhow!("{error}; check that it runs, or name another with `tindra login` or TINDRA_API")
    }
}

fn is_unsent(error: &ureq::Error) -> bool {
    use ureq::Error::{ConnectionFailed, HostNotFound, Io};
    matches!(error, ConnectionFailed | HostNotFound)
        || matches!(error, ureq::Error::Timeout(Timeout::Connect | Timeout::Resolve))
        || matches!(error, Io(error) if error.kind() == io::ErrorKind::ConnectionRefused)
}

fn roots(file: Option<&Path>) -> Result<Vec<Certificate<'static>>> {
    let Some(file) = file else {
        let system = rustls_native_certs::load_native_certs().certs;
        return Ok(system.iter().map(|root| Certificate::from_der(root).to_owned()).collect());
    };
    let pem = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let certificate = |item| match item {
        Ok(PemItem::Certificate(certificate)) => Some(certificate),
        _ => None,
    };
    let roots: Vec<_> = ureq::tls::parse_pem(&pem).filter_map(certificate).collect();
    ensure!(!roots.is_empty(), "{} holds no certificate: give one in PEM", file.display());
    Ok(roots)
}
