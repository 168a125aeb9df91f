//! Where a command finds an API and a token when it is given none: the logins that are stored, and a
//! `tindra up` that runs on this machine. Such a token goes to the API that it came with, and to no other.

use std::{
    env,
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use tindra_control::ADMIN_TOKEN_FILE;
use tindra_protocol::format::{self, Marked};
use tindra_sys::Draft;

use super::{
    address::{self, Addresses},
    home,
};
use crate::output::Usage;

/// In the data folder of `tindra up`, which holds a lock on it for as long as it runs.
const API_FILE: &str = "api.url";
/// The data folder of the package's service.
const SYSTEM_DATA: &str = "/var/lib/tindra";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Account {
    pub(super) api: Addresses,
    pub(super) token: String,
    pub(super) api_ca: Option<PathBuf>,
    /// A tunnel protects the way to the API, so it may be plain HTTP off loopback.
    #[serde(default)]
    pub(super) allow_plain: bool,
    /// The file that the token is in.
    #[serde(skip)]
    pub(super) source: Option<PathBuf>,
    /// Those of earlier logins to the same API, newest first, for what `token` may not do.
    #[serde(skip)]
    pub(super) other_tokens: Vec<String>,
}

/// The one for `api`, or without it the one to use by default.
pub(super) fn find(api: Option<&Addresses>) -> Result<Option<Account>> {
    let fits = |account: &Account| api.is_none_or(|api| account.api.covers(api));
    let mut logins = Logins::read()?.logins.into_iter().filter(fits);
    if let Some(mut login) = logins.next() {
        let same = logins.filter(|other| other.api.covers(api.unwrap_or(&login.api)));
        login.other_tokens = same.map(|other| other.token).collect();
        return Ok(Some(login));
    }
    let mut running: Vec<_> = running_here().into_iter().filter(fits).collect();
    if running.len() > 1 {
        let apis: Vec<_> = running.iter().map(|account| account.api.to_string()).collect();
        let apis = apis.join(" and ");
        return Err(Usage(format!("`tindra up` is running at {apis}: pick one with --api")).into());
    }
    Ok(running.pop())
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Logins {
    /// Newest first.
    pub(super) logins: Vec<Account>,
}

impl Logins {
    const FORMAT: u64 = 1;

    pub(super) fn path() -> Option<PathBuf> {
        Some(home::config()?.join("login.json"))
    }

    pub(super) fn read() -> Result<Self> {
        let Some(path) = Self::path() else { return Ok(Self::default()) };
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        let json = text.as_bytes();
        format::check_json(json, Self::FORMAT)
            .with_context(|| format!("cannot read {}", path.display()))?;
        // The parser's own message could quote a token.
        let mut stored: Self = serde_json::from_slice(json).map_err(|error| {
            let (file, line) = (path.display(), error.line());
            anyhow!("{file}:{line}: it is damaged; remove it, and run `tindra login`")
        })?;
        stored.logins.iter_mut().for_each(|login| login.source = Some(path.clone()));
        Ok(stored)
    }

    /// Returns the file, which only its owner can read.
    pub(super) fn write(&self) -> Result<PathBuf> {
        let path = Self::path().context("there is no home folder: set XDG_CONFIG_HOME")?;
        let json =
            serde_json::to_string_pretty(&Marked { format: Self::FORMAT, value: self })? + "\n";
        let folder = path.parent().unwrap_or(&path);
        let write = || -> io::Result<()> {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            Draft::new(&path, &json)?.replace()
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}

/// Tells clients that can read `data_dir` where the API is, until the file is dropped. Once it is, another
/// program may have the port, and must not be sent the token.
pub(crate) fn announce(data_dir: &Path, api: &str) -> Result<File> {
    let path = data_dir.join(API_FILE);
    let api = api.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:");
    let write = || -> io::Result<File> {
        let mut draft = tempfile::NamedTempFile::new_in(data_dir)?;
        writeln!(draft, "{api}")?;
        draft.as_file().lock()?;
        Ok(draft.persist(&path)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// The API that client commands go to, if that is not the `tindra up` whose data folder is `data_dir`.
pub(crate) fn other_platform(data_dir: &Path) -> Result<Option<String>> {
    let given = env::var("TINDRA_API").ok().and_then(|text| address::addresses(&text).ok());
    let account = find(given.as_ref())?;
    let Some(api) = given.or(account.as_ref().map(|account| account.api.clone())) else {
        return Ok(None);
    };
    let token = env::var("TINDRA_TOKEN").ok().or(account.map(|account| account.token));
    // Once that server has stopped, another may have its port.
    let is_same = |own: Account| {
        api.covers(&own.api)
            && (is_running(data_dir) || token.is_some_and(|token| token.trim() == own.token))
    };
    Ok((!account_in(data_dir).is_some_and(is_same)).then(|| api.to_string()))
}

/// This user's own, or if there is none the system's. One who sets `XDG_STATE_HOME` means that alone.
fn running_here() -> Vec<Account> {
    let slots = home::state().and_then(|state| fs::read_dir(state.join("up")).ok());
    let mut running: Vec<_> =
        slots.into_iter().flatten().filter_map(|slot| running_in(&slot.ok()?.path())).collect();
    if running.is_empty() && !home::state_is_chosen() {
        running.extend(running_in(SYSTEM_DATA.as_ref()));
    }
    running
}

fn running_in(data_dir: &Path) -> Option<Account> {
    is_running(data_dir).then(|| account_in(data_dir))?
}

fn is_running(data_dir: &Path) -> bool {
    let file = File::open(data_dir.join(API_FILE));
    file.is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// As it was when the server last ran.
fn account_in(data_dir: &Path) -> Option<Account> {
    let source = data_dir.join(ADMIN_TOKEN_FILE);
    Some(Account {
        api: address::addresses(&fs::read_to_string(data_dir.join(API_FILE)).ok()?).ok()?,
        token: address::token(&fs::read_to_string(&source).ok()?).ok()?,
        api_ca: None,
        // The server is on this machine, whichever of its addresses it has.
        allow_plain: true,
        source: Some(source),
        other_tokens: Vec::new(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_counts_only_while_it_holds_its_file() {
        let data = tempfile::tempdir().unwrap();
        fs::write(data.path().join(ADMIN_TOKEN_FILE), "secret\n").unwrap();
        fs::write(data.path().join(API_FILE), "http://127.0.0.1:1\n").unwrap();
        assert!(running_in(data.path()).is_none());

        let _held = announce(data.path(), "http://0.0.0.0:2").unwrap();
        let account = running_in(data.path()).unwrap();
        assert_eq!([account.api.to_string(), account.token], ["http://127.0.0.1:2", "secret"]);
    }
}
