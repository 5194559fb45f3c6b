//! One connection to a user's own PostgreSQL database, to read from it. Nothing is retried, since
//! its transaction would be lost.

use std::time::Duration;

use anabranch::{Error, ErrorKind, Result};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::connection::{Connection, Parameter};
use super::settings::ConnectionSettings;
use crate::retry::Failure;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A query may be silent for any time. Keepalives notice a server that is gone.
const NO_LIMIT: Duration = Duration::MAX;

pub struct PostgresSource(Connection);

fn failed(failure: Failure) -> Error {
    match failure {
        Failure::Lasting(error) if error.kind() == ErrorKind::Interrupted => error,
        Failure::Lasting(error) => error.context("PostgreSQL"),
        Failure::Refused(why) | Failure::Unanswered(why) => {
            Error::new(ErrorKind::Storage, why).context("PostgreSQL")
        }
    }
}

impl PostgresSource {
    pub fn connect(url: &str) -> Result<Self> {
        let settings = ConnectionSettings::of(url, &[])?;
        let timeout = settings.connect_timeout.unwrap_or(CONNECT_TIMEOUT);
        let timeout = if timeout.is_zero() { NO_LIMIT } else { timeout };
        Connection::open(&settings, None, timeout).map(Self).map_err(failed)
    }

    pub fn run_script(&mut self, script: &str) -> Result<()> {
        self.0.run_script(script, NO_LIMIT).map_err(failed)
    }

    /// `oid` is `$1`.
    pub fn query(&mut self, sql: &str, oid: Option<u32>) -> Result<Vec<Row>> {
        let parameter = oid.as_ref().map(|oid| -> Parameter<'_> { (oid, Type::OID) });
        self.0.query(sql, parameter.as_slice(), NO_LIMIT).map_err(failed)
    }

    /// Runs `COPY ... TO STDOUT`, and gives `visit` each row. Its errors are passed on as they are.
    pub fn copy_out(
        &mut self,
        sql: &str,
        visit: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        self.0.copy_out(sql, NO_LIMIT, visit).map_err(failed)?
    }
}
