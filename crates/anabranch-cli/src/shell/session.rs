//! A connection that remembers where it leads.

use anabranch::{Branch, Connection, Error, Result};

pub struct Session {
    pub connection: Connection,
    /// `branch`, or `branch@point` for the past.
    pub(super) place: String,
    message: Option<String>,
}

impl Session {
    pub fn open(branch: Branch, at: Option<&str>, message: Option<&str>) -> Result<Self> {
        let (mut connection, place) = match at {
            Some(point) => (branch.at(point)?.connect()?, format!("{}@{point}", branch.name())),
            None => (branch.connect()?, branch.name().to_owned()),
        };
        connection.set_message(message)?;
        Ok(Self { connection, place, message: message.map(str::to_owned) })
    }

    pub(super) fn switch_to(&mut self, branch: Branch) -> Result<()> {
        if self.connection.in_transaction() {
            return Err(Error::invalid("a transaction is open; COMMIT or ROLLBACK first"));
        }
        *self = Self::open(branch, None, self.message.as_deref())?;
        Ok(())
    }

    pub(super) fn prompt(&self) -> String {
        format!("{}{}> ", self.place, if self.connection.in_transaction() { "*" } else { "" })
    }
}
