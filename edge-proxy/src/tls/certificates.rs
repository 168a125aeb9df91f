//! Which certificate answers the name that a visitor asks for.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use parking_lot::RwLock;
use rustls::{
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
pub(super) use tindra_net::unix_millis;
use tindra_net::{CertificateError, HostCertificate};

use super::{local_ca::LocalCa, roots::is_trusted};

#[derive(Debug)]
pub(super) struct Certificates {
    table: RwLock<Table>,
    /// Issues for any other name, unless there is a default.
    local_ca: Option<LocalCa>,
}

/// What kind of certificate a host has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Coverage {
    /// One for its name that is in date, from an authority that this host's system trusts.
    Trusted,
    /// One for its name that is in date, from any other.
    Untrusted,
    LocalCa,
    None,
}

#[derive(Debug, Default)]
struct Table {
    /// By each name and wildcard that they have.
    files: HashMap<String, Vec<Arc<Entry>>>,
    /// By the host or wildcard that the control plane has them for.
    cluster: HashMap<String, Entry>,
    default: Option<Arc<HostCertificate>>,
}

#[derive(Debug)]
struct Entry {
    certificate: Arc<HostCertificate>,
    /// Worked out when first asked for.
    trusted: OnceLock<bool>,
}

impl From<Arc<HostCertificate>> for Entry {
    fn from(certificate: Arc<HostCertificate>) -> Self {
        Self { certificate, trusted: OnceLock::new() }
    }
}

impl Table {
    /// One that is in date, then one for the very name, then the one that lasts longest.
    fn best(&self, host: &str, now: u64) -> Option<&Entry> {
        let wildcard = HostCertificate::wildcard_for(host);
        let names = [(host, true)].into_iter().chain(wildcard.as_deref().map(|name| (name, false)));
        let matches = names.flat_map(|(name, exact)| {
            let files = self.files.get(name).into_iter().flatten().map(Arc::as_ref);
            files.chain(self.cluster.get(name)).map(move |found| (found, exact))
        });
        let rank = |(Entry { certificate, .. }, exact): &(&Entry, bool)| {
            (certificate.check_dates(now).is_ok(), *exact, certificate.not_after)
        };
        matches.max_by_key(rank).map(|(found, _)| found)
    }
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
            let entry = Arc::new(Entry::from(certificate.clone()));
            for name in &certificate.names {
                files.entry(name.clone()).or_default().push(entry.clone());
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
        may_replace(table.cluster.get(host).map(|old| &*old.certificate), &new, now)?;
        table.cluster.insert(host.into(), Arc::new(new).into());
        Ok(())
    }

    pub(super) fn remove(&self, host: &str) {
        self.table.write().cluster.remove(host);
    }

    pub(super) fn choose(&self, host: Option<&str>, now: u64) -> Option<Arc<CertifiedKey>> {
        let table = self.table.read();
        let best = host.and_then(|host| table.best(host, now)).map(|found| &found.certificate);
        best.or(table.default.as_ref()).map(|found| found.pair.clone())
    }

    pub(super) fn coverage(&self, host: &str, now: u64) -> Coverage {
        match self.table.read().best(host, now) {
            Some(Entry { certificate, .. }) if certificate.check_dates(now).is_err() => {
                Coverage::None
            }
            Some(Entry { certificate, trusted })
                if *trusted.get_or_init(|| is_trusted(certificate)) =>
            {
                Coverage::Trusted
            }
            Some(_) => Coverage::Untrusted,
            None if self.local_ca.is_some() => Coverage::LocalCa,
            None => Coverage::None,
        }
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
