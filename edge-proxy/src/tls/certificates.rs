//! Which certificate answers the name that a visitor asks for.

use std::{collections::HashMap, sync::Arc};

use parking_lot::RwLock;
use rustls::{
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
pub(super) use tindra_net::unix_millis;
use tindra_net::{CertificateError, HostCertificate};

use super::local_ca::LocalCa;

#[derive(Debug)]
pub(super) struct Certificates {
    table: RwLock<Table>,
    /// Issues for any other name, unless there is a default.
    local_ca: Option<LocalCa>,
}

#[derive(Debug, Default)]
struct Table {
    /// By each name and wildcard that they have.
    files: HashMap<String, Vec<Arc<HostCertificate>>>,
    /// By the host or wildcard that the control plane has them for.
    cluster: HashMap<String, HostCertificate>,
    default: Option<Arc<HostCertificate>>,
}

impl Certificates {
    pub(super) fn new(local_ca: Option<LocalCa>) -> Self {
        Self { table: RwLock::default(), local_ca }
    }

    pub(super) fn set_files(
        &self,
        default: Option<Arc<HostCertificate>>,
        others: Vec<Arc<HostCertificate>>,
    ) {
        let mut files: HashMap<_, Vec<_>> = HashMap::new();
        for certificate in others.iter().chain(&default) {
            for name in &certificate.names {
                files.entry(name.clone()).or_default().push(certificate.clone());
            }
        }
        let mut table = self.table.write();
        (table.files, table.default) = (files, default);
    }

    pub(super) fn install(
        &self,
        host: &str,
        new: HostCertificate,
        now: u64,
    ) -> Result<(), CertificateError> {
        let mut table = self.table.write();
        may_replace(table.cluster.get(host), &new, now)?;
        table.cluster.insert(host.into(), new);
        Ok(())
    }

    pub(super) fn remove(&self, host: &str) {
        self.table.write().cluster.remove(host);
    }

    /// One that is in date, then one for the very name, then the one that lasts longest.
    pub(super) fn choose(&self, host: Option<&str>, now: u64) -> Option<Arc<CertifiedKey>> {
        let (table, wildcard) = (self.table.read(), host.and_then(HostCertificate::wildcard_for));
        let mut matches = Vec::new();
        for (name, exact) in [(host, true), (wildcard.as_deref(), false)] {
            let Some(name) = name else { continue };
            let files = table.files.get(name).into_iter().flatten().map(Arc::as_ref);
            matches.extend(files.chain(table.cluster.get(name)).map(|found| (found, exact)));
        }
        let best = matches
            .into_iter()
            .max_by_key(|(found, exact)| (found.check_dates(now).is_ok(), *exact, found.not_after));
        best.map(|(found, _)| found).or(table.default.as_deref()).map(|found| found.pair.clone())
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let host = hello.server_name().map(|name| name.trim_end_matches('.'));
        self.choose(host, unix_millis()).or_else(|| self.local_ca.as_ref()?.resolve(hello))
    }
}

/// A certificate that is out of date is better than none, and never better than one in date.
pub(super) fn may_replace(
    old: Option<&HostCertificate>,
    new: &HostCertificate,
    now: u64,
) -> Result<(), CertificateError> {
    if old.is_some_and(|old| old.check_dates(now).is_ok()) { new.check_dates(now) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn issue(name: &str, not_after: u64) -> HostCertificate {
        let made = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        let read = HostCertificate::from_pem(
            made.cert.pem().as_bytes(),
            made.signing_key.serialize_pem().as_bytes(),
        );
        HostCertificate { not_before: 0, not_after, ..read.unwrap() }
    }

    #[test]
    fn the_very_name_wins_while_it_is_in_date_then_the_wildcard_then_the_default() {
        let [exact, wildcard, default] =
            [("a.shop.test", 10), ("*.shop.test", 20), ("other.test", 30)]
                .map(|(name, until)| issue(name, until));
        let certificates = Certificates::new(None);
        certificates.set_files(Some(default.clone().into()), vec![wildcard.clone().into()]);
        certificates.install("a.shop.test", exact.clone(), 5).unwrap();
        for (host, now, expected) in [
            (Some("a.shop.test"), 5, &exact),
            (Some("a.shop.test"), 15, &wildcard),
            (Some("b.shop.test"), 5, &wildcard),
            (Some("a.b.shop.test"), 5, &default),
            (None, 5, &default),
        ] {
            assert_eq!(
                certificates.choose(host, now).unwrap().cert,
                expected.pair.cert,
                "{host:?} at {now}"
            );
        }
        assert_eq!(
            certificates.install("a.shop.test", issue("a.shop.test", 4), 5),
            Err(CertificateError::Expired)
        );
        assert_eq!(certificates.choose(Some("a.shop.test"), 5).unwrap().cert, exact.pair.cert);
    }
}
