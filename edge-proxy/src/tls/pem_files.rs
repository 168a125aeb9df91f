//! An operator's certificates on disk, read again when they change.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use tindra_net::{CertificateError, HostCertificate, body::BoxError, error_chain};

use super::{
    TlsError,
    certificates::{Certificates, may_replace},
};

/// Certificates in one folder.
const MAX_FILES: usize = 10_000;
/// The chain and the key in a folder of their own, as certbot and Kubernetes name them.
const LAYOUTS: [[&str; 2]; 2] = [["fullchain.pem", "privkey.pem"], ["tls.crt", "tls.key"]];

#[derive(Clone, Debug, Default)]
pub struct PemFiles {
    /// A chain and its key, shown when no certificate has the name asked for.
    pub default: Option<[PathBuf; 2]>,
    /// Holds more, each of which is shown for the names in it.
    pub folder: Option<PathBuf>,
}

/// Enough to tell that a file has changed, even through a link.
type Stamp = Option<(u64, u64, i64, i64)>;

#[derive(Default)]
struct Slot {
    stamps: Option<[Stamp; 2]>,
    serving: Option<Arc<HostCertificate>>,
    /// Sound, but held back by its dates.
    waiting: Option<HostCertificate>,
    /// One absence may be the middle of a replacement.
    missed: bool,
}

pub(super) struct Watcher {
    files: PemFiles,
    default: Slot,
    /// By the chain's path.
    others: BTreeMap<PathBuf, Slot>,
    folder_is_broken: bool,
}

impl Watcher {
    pub(super) fn new(files: PemFiles) -> Self {
        Self { files, default: Slot::default(), others: BTreeMap::new(), folder_is_broken: false }
    }

    /// Takes in what has changed. It fails, once, for the default pair or the folder itself. Any other
    /// bad file is only logged, so that it cannot keep an edge from starting.
    pub(super) fn scan(&mut self, certificates: &Certificates, now: u64) -> Result<(), TlsError> {
        let mut changed = false;
        let default = match &self.files.default {
            Some(pair) => self.default.refresh(pair, now, &mut changed),
            None => Ok(()),
        };
        let others = self.scan_folder(now, &mut changed);
        if changed {
            let others = self.others.values().filter_map(|slot| slot.serving.clone());
            certificates.set_files(self.default.serving.clone(), others.collect());
        }
        default.and(others)
    }

    fn scan_folder(&mut self, now: u64, changed: &mut bool) -> Result<(), TlsError> {
        let Some(folder) = &self.files.folder else { return Ok(()) };
        let found = pairs_in(folder).map_err(TlsError::about(folder, "a folder of certificates"));
        let was_broken = std::mem::replace(&mut self.folder_is_broken, found.is_err());
        if was_broken && found.is_err() {
            return Ok(());
        }
        let found = found?;
        self.others.retain(|chain, slot| {
            let missing = !found.contains_key(chain);
            let gone = std::mem::replace(&mut slot.missed, missing) && missing;
            *changed |= gone;
            !gone
        });
        for (chain, key) in found {
            let slot = self.others.entry(chain.clone()).or_default();
            if let Err(error) = slot.refresh(&[chain, key], now, changed) {
                tracing::warn!("{}", error_chain(&error));
            }
        }
        Ok(())
    }
}

impl Slot {
    fn refresh(
        &mut self,
        pair: &[PathBuf; 2],
        now: u64,
        changed: &mut bool,
    ) -> Result<(), TlsError> {
        let stamp = |path: &PathBuf| {
            fs::metadata(path).ok().map(|is| (is.ino(), is.len(), is.ctime(), is.ctime_nsec()))
        };
        let stamps = pair.each_ref().map(stamp);
        let is_new = self.stamps.replace(stamps) != Some(stamps);
        if is_new {
            self.waiting = Some(load(pair)?);
        }
        let Some(new) = &self.waiting else { return Ok(()) };
        let chain = pair[0].display();
        match (may_replace(self.serving.as_deref(), new, now), new.check_dates(now)) {
            (Err(cause), _) if is_new => {
                return Err(TlsError::about(&pair[0], "a certificate chain")(cause));
            }
            (Err(_), _) => return Ok(()),
            (_, Err(cause)) => tracing::warn!("{chain}: {cause}, and there is no better one"),
            _ if self.serving.is_some() => tracing::info!("Reloaded {chain}"),
            _ => {}
        }
        (self.serving, *changed) = (self.waiting.take().map(Arc::new), true);
        Ok(())
    }
}

fn load([chain, key]: &[PathBuf; 2]) -> Result<HostCertificate, TlsError> {
    let chain_text = read(chain).map_err(TlsError::about(chain, "a certificate chain"))?;
    let key_text = read(key).map_err(TlsError::about(key, "a private key"))?;
    HostCertificate::from_pem(&chain_text, &key_text).map_err(|cause| match cause {
        CertificateError::Key => TlsError::about(key, "a private key")(cause),
        CertificateError::Mismatch => TlsError::about(key, "the key of that certificate")(cause),
        _ => TlsError::about(chain, "a certificate chain")(cause),
    })
}

fn read(path: &Path) -> Result<Vec<u8>, BoxError> {
    let (mut text, limit) = (Vec::new(), HostCertificate::MAX_PEM_BYTES);
    File::open(path)?.take(limit as u64 + 1).read_to_end(&mut text)?;
    if text.len() > limit { Err(format!("it is over {limit} bytes").into()) } else { Ok(text) }
}

/// Each chain's path, and its key's.
fn pairs_in(folder: &Path) -> io::Result<BTreeMap<PathBuf, PathBuf>> {
    let mut pairs = BTreeMap::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        }
        if path.is_dir() {
            let mut layouts = LAYOUTS.iter().map(|names| names.map(|name| path.join(name)));
            pairs.extend(
                layouts.find(|[chain, _]| chain.is_file()).map(|[chain, key]| (chain, key)),
            );
        } else if path.is_file()
            && path.extension().is_some_and(|ending| ending == "crt" || ending == "pem")
        {
            let key = Some(path.with_extension("key")).filter(|key| key.is_file());
            pairs.insert(path.clone(), key.unwrap_or(path));
        }
        if pairs.len() > MAX_FILES {
            return Err(io::Error::other(format!("it holds over {MAX_FILES} of them")));
        }
    }
    Ok(pairs)
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, KeyPair, date_time_ymd};

    use super::*;

    const YEAR: u64 = 365 * 24 * 3600 * 1000;
    /// About the middle of 2030.
    const NOW: u64 = 60 * YEAR + YEAR / 2;

    /// For `shop.test`: the chain and its key in one text, and the certificate's DER.
    fn issue(from: i32, until: i32) -> (String, Vec<u8>) {
        let (mut params, key) = (
            CertificateParams::new(["shop.test".to_owned()]).unwrap(),
            KeyPair::generate().unwrap(),
        );
        (params.not_before, params.not_after) =
            (date_time_ymd(from, 1, 1), date_time_ymd(until, 1, 1));
        let certificate = params.self_signed(&key).unwrap();
        (certificate.pem() + &key.serialize_pem(), certificate.der().to_vec())
    }

    #[test]
    fn nothing_broken_or_out_of_date_replaces_a_good_file() {
        let folder = tempfile::tempdir().unwrap();
        let (file, certificates) = (folder.path().join("shop.pem"), Certificates::new(None));
        let mut watcher =
            Watcher::new(PemFiles { default: None, folder: Some(folder.path().into()) });
        let mut shown = |now| {
            watcher.scan(&certificates, now).unwrap();
            certificates.choose(Some("shop.test"), now).map(|pair| pair.cert[0].to_vec())
        };
        let replace = |text: &str| {
            fs::write(file.with_extension("new"), text).unwrap();
            fs::rename(file.with_extension("new"), &file).unwrap();
        };
        let ((good, good_der), (next, next_der)) = (issue(2030, 2040), issue(2031, 2041));
        replace(&good);
        assert_eq!(shown(NOW).unwrap(), good_der);

        let other_key = KeyPair::generate().unwrap().serialize_pem() + &issue(2030, 2040).0;
        let too_large = issue(2030, 2040).0 + &"\n".repeat(HostCertificate::MAX_PEM_BYTES);
        for bad in ["", &good[..300], &other_key, &too_large, &issue(2020, 2029).0, &next] {
            replace(bad);
            assert_eq!(shown(NOW).unwrap(), good_der);
        }
        assert_eq!(shown(NOW + YEAR).unwrap(), next_der);

        fs::remove_file(&file).unwrap();
        assert_eq!([shown(NOW + YEAR), shown(NOW + YEAR)], [Some(next_der), None]);
    }

    #[test]
    fn a_folder_is_read_up_to_its_limit() {
        let folder = tempfile::tempdir().unwrap();
        let add = |number: usize| {
            drop(File::create(folder.path().join(format!("{number}.crt"))).unwrap())
        };
        (0..MAX_FILES).for_each(add);
        assert_eq!(pairs_in(folder.path()).unwrap().len(), MAX_FILES);
        add(MAX_FILES);
        assert!(pairs_in(folder.path()).is_err());
    }
}
