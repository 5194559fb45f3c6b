//! An error with its conflicts, as it travels between a server and its client.

use anabranch_store::{Error, ErrorKind};
use serde::{Deserialize, Serialize};

use super::conflict::{Conflict, conflicts_of};
use super::options::Skipped;
use crate::sql::SqlState;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Failure(ErrorKind, String, Vec<Conflict>, #[serde(default)] Option<SqlState>);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let state = error.detail::<SqlState>().cloned();
        Self(error.kind(), error.message().to_owned(), conflicts_of(&error).to_vec(), state)
    }
}

impl From<Failure> for Error {
    fn from(Failure(kind, message, conflicts, state): Failure) -> Self {
        match state {
            Some(state) => Self::new(kind, message).with_detail(state),
            None => Self::new(kind, message).with_detail(conflicts),
        }
    }
}

impl Serialize for Skipped {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.fork, Failure::from(self.error.clone())).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Skipped {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (fork, failure) = <(String, Failure)>::deserialize(deserializer)?;
        Ok(Self { fork, error: failure.into() })
    }
}
