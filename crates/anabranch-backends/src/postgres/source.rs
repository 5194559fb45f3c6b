//! One connection to a user's own PostgreSQL database. Nothing is retried, since its transaction
//! would be lost.

use std::time::Duration;

use anabranch::{Error, ErrorKind, Result};
use tokio_postgres::Row;
use tokio_postgres::error::DbError;
use tokio_postgres::types::Type;

use super::connection::{Connection, Parameter};
use super::settings::ConnectionSettings;
use crate::retry::Failure;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A query may be silent for any time. Keepalives notice a server that is gone.
const NO_LIMIT: Duration = Duration::MAX;

pub struct PostgresSource {
    pub(super) connection: Connection,
}

/// The detail of an error with which the server has refused a statement.
#[derive(Clone, Debug, Default)]
pub struct PostgresRefusal {
    /// The SQLSTATE.
    pub code: String,
    pub message: String,
    pub detail: Option<String>,
    pub schema: Option<String>,
    pub table: Option<String>,
    pub column: Option<String>,
    pub constraint: Option<String>,
}

/// The detail of an error that says that the server cannot be reached, or has hung up.
pub struct PostgresUnavailable;

impl PostgresRefusal {
    pub(super) fn of(error: &DbError) -> Self {
        let [detail, schema, table, column, constraint] =
            [error.detail(), error.schema(), error.table(), error.column(), error.constraint()]
                .map(|it| it.map(str::to_owned));
        let (code, message) = (error.code().code().to_owned(), error.message().to_owned());
        Self { code, message, detail, schema, table, column, constraint }
    }

    pub(super) fn ends_connection(&self) -> bool {
        self.code.starts_with("08") || self.code.starts_with("57P")
    }
}

pub(super) fn failed(failure: Failure, refusal: Option<PostgresRefusal>) -> Error {
    let (error, is_lasting) = match failure {
        Failure::Lasting(error) if error.kind() == ErrorKind::Interrupted => return error,
        Failure::Lasting(error) => (error, true),
        Failure::Refused(why) | Failure::Unanswered(why) => {
            (Error::new(ErrorKind::Storage, why), false)
        }
    };
    let error = error.context("PostgreSQL");
    match refusal.filter(|it| !it.ends_connection()) {
        Some(refusal) => error.with_detail(refusal),
        None if is_lasting => error,
        None => error.with_detail(PostgresUnavailable),
    }
}

impl PostgresSource {
    pub fn connect(url: &str) -> Result<Self> {
        Self::open(&ConnectionSettings::of(url, &[])?)
    }

    /// It takes replication commands, and no statement with parameters.
    pub fn connect_for_replication(url: &str) -> Result<Self> {
        let mut settings = ConnectionSettings::of(url, &[])?;
        settings.is_for_replication = true;
        Self::open(&settings)
    }

    /// Runs one query on a connection of its own. The server has `timeout` for each step.
    pub fn ask(url: &str, sql: &str, timeout: Duration) -> Result<Vec<Row>> {
        Connection::open(&ConnectionSettings::of(url, &[])?, None, timeout)
            .and_then(|mut connection| connection.query(sql, &[], timeout))
            .map_err(|failure| failed(failure, None))
    }

    fn open(settings: &ConnectionSettings) -> Result<Self> {
        let timeout = settings.connect_timeout.unwrap_or(CONNECT_TIMEOUT);
        let timeout = if timeout.is_zero() { NO_LIMIT } else { timeout };
        let opened = Connection::open(settings, None, timeout);
        opened.map(|connection| Self { connection }).map_err(|failure| failed(failure, None))
    }

    fn call<T>(&mut self, call: impl FnOnce(&mut Connection) -> Result<T, Failure>) -> Result<T> {
        call(&mut self.connection).map_err(|it| failed(it, self.connection.refusal.take()))
    }

    /// False if the server has hung up since the last statement.
    pub fn is_quiet(&self) -> bool {
        self.connection.is_quiet()
    }

    pub fn run_script(&mut self, script: &str) -> Result<()> {
        self.call(|it| it.run_script(script, NO_LIMIT))
    }

    /// The rows of all the script's statements, as text.
    pub fn texts(&mut self, script: &str) -> Result<Vec<Vec<Option<String>>>> {
        self.call(|it| it.texts(script, NO_LIMIT))
    }

    /// [`Self::texts`], which leaves the rows that came before an error too.
    pub fn texts_into(&mut self, script: &str, rows: &mut Vec<Vec<Option<String>>>) -> Result<()> {
        self.call(|it| it.texts_into(script, NO_LIMIT, rows))
    }

    /// `oid` is `$1`.
    pub fn query(&mut self, sql: &str, oid: Option<u32>) -> Result<Vec<Row>> {
        let parameter = oid.as_ref().map(|oid| -> Parameter<'_> { (oid, Type::OID) });
        self.call(|it| it.query(sql, parameter.as_slice(), NO_LIMIT))
    }

    /// The parameters have the type `text`.
    pub fn query_with(&mut self, sql: &str, texts: &[Option<&str>]) -> Result<Vec<Row>> {
        let parameters: Vec<_> =
            texts.iter().map(|text| -> Parameter<'_> { (text, Type::TEXT) }).collect();
        self.call(|it| it.query(sql, &parameters, NO_LIMIT))
    }

    /// Runs `COPY ... TO STDOUT`, and gives `visit` each row. Its errors are passed on as they are.
    pub fn copy_out(
        &mut self,
        sql: &str,
        visit: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        self.call(|it| it.copy_out(sql, NO_LIMIT, visit))?
    }
}
