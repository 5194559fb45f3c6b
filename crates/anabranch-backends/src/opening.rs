//! From a URL to a database. One record marks the storage as holding one, and gives its format.

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anabranch::{Database, Error, ErrorKind, Options, Result, parse_duration, parse_size};
use anabranch_store::backend::Backend;
use anabranch_store::{Clock, FORMAT_VERSION, SystemClock, fixed, newer_format};

use crate::node::Node;
use crate::postgres::Postgres;
use crate::s3::S3;
use crate::storage::{MARK, Stamped, Storage};
use crate::{Password, is_url, migration, shown};

const PASSWORD_COMMAND: &str = "ANABRANCH_PASSWORD_COMMAND";
const SHORTEST_LEASE: Duration = Duration::from_secs(2);
/// The options of a URL that are ours, and not PostgreSQL's.
pub(crate) const OPTIONS: [&str; 4] = ["schema", "lease", "patience", "disk_cache"];

#[derive(Clone)]
pub(crate) struct Settings {
    pub url: String,
    pub password: Option<Password>,
    pub schema: String,
    /// How long a node may be silent before others take its locks.
    pub lease: Duration,
    /// How long a request is tried, and how long one attempt may go without a reply.
    pub patience: Duration,
    pub disk_cache_bytes: usize,
    pub clock: Arc<dyn Clock>,
}

fn password_by(command: std::ffi::OsString) -> Password {
    Arc::new(move || {
        let output = Command::new("sh").arg("-c").arg(&command).stderr(Stdio::inherit()).output();
        let output = output.map_err(|error| Error::io(PASSWORD_COMMAND, &error))?;
        if !output.status.success() {
            let message = format!("{PASSWORD_COMMAND} ended with {}", output.status);
            return Err(Error::new(ErrorKind::PermissionDenied, message));
        }
        Ok(String::from_utf8_lossy(&output.stdout).trim_end_matches(['\r', '\n']).to_owned())
    })
}

impl Settings {
    fn of(url: &str, password: Option<Password>) -> Result<Self> {
        if !is_url(url) {
            return Err(Error::invalid("shared storage is at a postgres:// or an s3:// URL"));
        }
        let mut settings = Self {
            url: url.to_owned(),
            password: password.or_else(|| std::env::var_os(PASSWORD_COMMAND).map(password_by)),
            schema: "anabranch".to_owned(),
            lease: Duration::from_secs(10),
            patience: Duration::from_secs(20),
            disk_cache_bytes: 256 << 20,
            clock: Arc::new(SystemClock),
        };
        let (is_s3, query) = (settings.is_s3(), url.split_once('?').map_or("", |it| it.1));
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
            match &*name {
                "schema" if !is_s3 => settings.schema = value.into(),
                "lease" => settings.lease = parse_duration(&value)?,
                "patience" => settings.patience = parse_duration(&value)?,
                "disk_cache" => settings.disk_cache_bytes = parse_size(&value)?,
                _ if is_s3 => {
                    return Err(Error::invalid(
                        "an s3:// URL takes lease, patience and disk_cache; the rest is set by AWS_* variables",
                    ));
                }
                _ => {}
            }
        }
        if settings.lease < SHORTEST_LEASE || settings.patience < Duration::from_secs(1) {
            return Err(Error::invalid("a lease is at least 2s, and patience at least 1s"));
        }
        Ok(settings)
    }

    pub fn is_s3(&self) -> bool {
        self.url.starts_with("s3")
    }

    pub fn connect(&self) -> Result<Arc<dyn Storage>> {
        Ok(match self.is_s3() {
            true => Arc::new(S3::new(self)?),
            false => Arc::new(Postgres::new(self)?),
        })
    }

    fn error(&self, kind: ErrorKind, what: &str) -> Error {
        Error::new(kind, format!("{} {what}", shown(&self.url)))
    }

    /// The mark of a whole database. It fails if the storage holds something else of ours.
    fn read_mark(&self, storage: &dyn Storage) -> Result<Option<Vec<u8>>> {
        let Some(Stamped { bytes, .. }) = storage.read(MARK)? else { return Ok(None) };
        match fixed::decode(&bytes)? {
            (version, _) if version > FORMAT_VERSION => Err(newer_format(shown(&self.url), version)),
            (_, true) => Ok(Some(bytes)),
            (_, false) => Err(self.error(
                ErrorKind::Format,
                "holds a backup that is not finished; if it has failed, delete that schema or prefix",
            )),
        }
    }

    fn is_marked(&self, storage: &dyn Storage) -> Result<bool> {
        Ok(self.read_mark(storage)?.is_some())
    }

    /// False if there is a database already.
    fn claim(&self, storage: &dyn Storage, is_whole: bool) -> Result<bool> {
        if self.is_marked(storage)? {
            return Ok(false);
        }
        if let Err(error) = storage.prepare() {
            // What is in the way may be another's new database.
            return if self.is_marked(storage)? { Ok(false) } else { Err(error) };
        }
        let is_ours = storage.swap(MARK, [None, mark(is_whole)], true)?;
        if is_ours { Ok(true) } else { self.is_marked(storage).map(|_| false) }
    }

    pub fn node(self) -> Result<Node> {
        let storage = self.connect()?;
        let Some(mark) = self.read_mark(&*storage)? else {
            let advice = "holds no Anabranch database; make one with `anabranch init`, or anabranch.open(url, create=True)";
            return Err(self.error(ErrorKind::NotFound, advice));
        };
        if migration::is_due(&mark) {
            migration::upgrade(&self, &storage)?;
        }
        Ok(Node::new(self, storage))
    }
}

fn mark(is_whole: bool) -> Option<Vec<u8>> {
    Some(fixed::encode(&(FORMAT_VERSION, is_whole)))
}

/// Makes an empty database, unless there is one. Says whether it did.
pub fn create(url: &str, password: Option<Password>) -> Result<bool> {
    let settings = Settings::of(url, password)?;
    settings.claim(&*settings.connect()?, true)
}

/// It never creates a database, whatever `options` say, and each write is durable.
pub fn open(url: &str, mut options: Options, password: Option<Password>) -> Result<Database> {
    let node = Settings { clock: options.clock, ..Settings::of(url, password)? }.node()?;
    options.clock = node.clock()?;
    Database::on_backend(Arc::new(node), options)
}

pub fn backend(url: &str) -> Result<Arc<dyn Backend>> {
    Ok(Arc::new(Settings::of(url, None)?.node()?))
}

pub(crate) fn back_up(db: &Database, url: &str) -> Result<()> {
    let settings = Settings { disk_cache_bytes: 0, ..Settings::of(url, None)? };
    let storage = settings.connect()?;
    let taken = "holds a database already; a backup never overwrites one";
    db.back_up_into(&shown(url), || match settings.claim(&*storage, false)? {
        true => Ok(Node::new(settings.clone(), storage.clone())),
        false => Err(settings.error(ErrorKind::AlreadyExists, taken)),
    })?;
    let is_done = storage.swap(MARK, [mark(false), mark(true)], true)?;
    is_done
        .then_some(())
        .ok_or_else(|| settings.error(ErrorKind::Busy, "was changed during the backup"))
}
