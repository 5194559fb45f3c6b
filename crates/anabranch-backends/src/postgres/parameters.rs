//! libpq's connection parameters, from a URL, a service file and the `PG*` variables, in that order.
//! No message holds any of their values, which may be a password.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use anabranch::{Error, Result};
use percent_encoding::percent_decode_str;

/// Each with its variable, if it has one.
const KNOWN: [(&str, &str); 37] = [
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    // Whatever it says, the text of a connection is UTF-8.
    ("client_encoding", ""),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("dbname", "PGDATABASE"),
    ("fallback_application_name", ""),
    ("gssencmode", "PGGSSENCMODE"),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("keepalives", ""),
    ("keepalives_count", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("options", "PGOPTIONS"),
    ("passfile", "PGPASSFILE"),
    ("password", "PGPASSWORD"),
    ("port", "PGPORT"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("requiressl", "PGREQUIRESSL"),
    ("service", "PGSERVICE"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("sslcert", "PGSSLCERT"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslcompression", ""),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslkey", "PGSSLKEY"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslsni", "PGSSLSNI"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("tcp_user_timeout", ""),
    ("user", "PGUSER"),
];

pub(super) struct Parameters(BTreeMap<&'static str, String>);

fn known(name: &str) -> Option<&'static str> {
    KNOWN.iter().map(|it| it.0).find(|it| *it == name)
}

fn malformed(cause: &str) -> Error {
    Error::invalid(format!(
        "{cause}a PostgreSQL URL looks like postgres://user:password@host:5432/name?sslmode=require; \
         check its options, and escape any @, / or ? in the password"
    ))
}

fn decoded(text: &str) -> Result<String> {
    percent_decode_str(text).decode_utf8().map(Into::into).map_err(|_| malformed(""))
}

fn at_home(name: &str) -> Option<PathBuf> {
    std::env::home_dir().map(|home| home.join(name))
}

/// Of `host:port`, or of `[address]:port`.
fn host_and_port(place: &str) -> (&str, &str) {
    match place.strip_prefix('[').and_then(|it| it.split_once(']')) {
        Some((address, port)) => (address, port.trim_start_matches(':')),
        None => place.split_once(':').unwrap_or((place, "")),
    }
}

/// A URL's user, its password, its servers with the database, and its options.
fn parts(url: &str) -> Result<[&str; 4]> {
    let rest = url.split_once("://").ok_or_else(|| malformed(""))?.1;
    let is_in_query = |before: &str| before.contains('/') && before.contains('?');
    let (login, rest) = rest.split_once('@').filter(|it| !is_in_query(it.0)).unwrap_or(("", rest));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    Ok([user, password, path, query])
}

/// The URL with all of its options but the password.
pub fn without_password(url: &str) -> Result<String> {
    Parameters::of_url(url, &[])?;
    let [user, _, path, query] = parts(url)?;
    // Either would be what is left of a password that was not escaped.
    if path.contains('@') || user.contains(['/', '?']) {
        return Err(malformed(""));
    }
    let options = query.split('&').filter(|it| !it.is_empty() && !it.starts_with("password="));
    let options = options.collect::<Vec<_>>().join("&");
    let [at, mark] =
        [(user, "@"), (&options, "?")].map(|it| if it.0.is_empty() { "" } else { it.1 });
    Ok(format!("postgresql://{user}{at}{path}{mark}{options}"))
}

impl Parameters {
    /// The options in `skipped` are the caller's.
    pub fn of(url: &str, skipped: &[&str]) -> Result<Self> {
        let mut parameters = Self::of_url(url, skipped)?;
        if let Some(service) = parameters.0.remove("service").or(std::env::var("PGSERVICE").ok()) {
            parameters.add_service(&service)?;
        }
        for (name, variable) in KNOWN.iter().filter(|it| !it.1.is_empty()) {
            if let Ok(value) = std::env::var(variable) {
                parameters.0.entry(name).or_insert(value);
            }
        }
        Ok(parameters)
    }

    fn of_url(url: &str, skipped: &[&str]) -> Result<Self> {
        let [user, password, path, query] = parts(url)?;
        let (places, dbname) = path.split_once('/').unwrap_or((path, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) = places.split(',').map(host_and_port).unzip();
        let (host, port, mut found) = (hosts.join(","), ports.join(","), BTreeMap::new());
        let names = ["user", "password", "host", "port", "dbname"];
        for (name, value) in names.into_iter().zip([user, password, &host, &port, dbname]) {
            if !value.is_empty() {
                found.insert(name, decoded(value)?);
            }
        }
        for pair in query.split('&').filter(|it| !it.is_empty()) {
            let (name, value) = match pair.split_once('=').ok_or_else(|| malformed(""))? {
                ("ssl", "true") => ("sslmode", "require"),
                pair => pair,
            };
            match known(name) {
                Some(name) => _ = found.insert(name, decoded(value)?),
                None if skipped.contains(&name) => {}
                // With an @ in it, what looks like the options may be part of a password.
                None if query.contains('@') => return Err(malformed("")),
                None => return Err(malformed(&format!("unknown option `{name}`; "))),
            }
        }
        Ok(Self(found))
    }

    fn add_service(&mut self, service: &str) -> Result<()> {
        let variable = |name| std::env::var_os(name).map(PathBuf::from);
        let files = [
            variable("PGSERVICEFILE").or_else(|| at_home(".pg_service.conf")),
            variable("PGSYSCONFDIR").map(|folder| folder.join("pg_service.conf")),
        ];
        let heading = format!("[{service}]");
        for file in files.iter().flatten() {
            let text = std::fs::read_to_string(file).unwrap_or_default();
            let mut lines = text.lines().map(str::trim).zip(1..);
            if !lines.any(|it| it.0 == heading) {
                continue;
            }
            let section = lines.take_while(|it| !it.0.starts_with('['));
            for (line, number) in section.filter(|it| !it.0.is_empty() && !it.0.starts_with('#')) {
                let pair = line.split_once('=').and_then(|it| Some((known(it.0)?, it.1)));
                let (name, value) = pair.ok_or_else(|| {
                    Error::invalid(format!("line {number} of {} is no option", file.display()))
                })?;
                self.0.entry(name).or_insert_with(|| value.to_owned());
            }
            return Ok(());
        }
        Err(Error::invalid("neither PGSERVICEFILE nor ~/.pg_service.conf defines that service"))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|it| !it.is_empty())
    }

    pub fn list(&self, name: &str) -> Vec<&str> {
        self.get(name).map(|it| it.split(',').collect()).unwrap_or_default()
    }

    /// The first of `choices` is the default.
    pub fn choice(&self, name: &str, choices: &[&'static str]) -> Result<&'static str> {
        let given = self.get(name).unwrap_or(choices[0]);
        let wrong = || Error::invalid(format!("{name} can be {}", choices.join(", ")));
        choices.iter().copied().find(|it| *it == given).ok_or_else(wrong)
    }

    /// A negative one is 0.
    pub fn number(&self, name: &str) -> Result<Option<u32>> {
        let parsed = self.get(name).map(|it| it.trim().parse::<i32>()).transpose();
        let parsed = parsed.map_err(|_| Error::invalid(format!("{name} is a whole number")))?;
        Ok(parsed.map(|it| it.max(0) as u32))
    }

    pub fn seconds(&self, name: &str) -> Result<Option<Duration>> {
        Ok(self.number(name)?.map(|it| Duration::from_secs(it.into())))
    }

    /// The path that is given, or else `usual` in the home folder.
    pub fn path(&self, name: &str, usual: &str) -> Option<PathBuf> {
        self.get(name).map(PathBuf::from).or_else(|| at_home(usual))
    }

    /// From the password file, which does not count if others may read it.
    pub fn stored_password(&self, host_port_database_user: [&str; 4]) -> Option<String> {
        let file = self.path("passfile", ".pgpass")?;
        file.metadata().ok().filter(|it| it.is_file() && it.mode() & 0o077 == 0)?;
        let text = std::fs::read_to_string(file).ok()?;
        text.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
            let mut chars = line.chars();
            let mut field = || {
                let mut field = String::new();
                while let Some(next) = chars.next().filter(|it| *it != ':') {
                    field.push(if next == '\\' { chars.next().unwrap_or(next) } else { next });
                }
                field
            };
            let is_match =
                host_port_database_user.iter().all(|it| ["*", it].contains(&field().as_str()));
            is_match.then(field)
        })
    }
}
