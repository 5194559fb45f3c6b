//! PostgreSQL's dialect without its protocol. A crate above the core installs the translator, which
//! then stands in front of an ordinary connection.

use std::sync::OnceLock;

use anabranch_store::{Error, Result, budget};

use super::connection::Connection;
use super::database::Database;
use crate::sql::{Access, Confinement, Mode, Params, Rows, Target};

/// Takes a connection that has run nothing, and its branch's name. The flag says whether a merge may
/// have to show its statements.
pub type NewTranslator = fn(&Database, Connection, &str, bool) -> Result<Box<dyn Translator>>;
pub type Report<'a> = dyn FnMut(Rows) -> Result<()> + 'a;

static INSTALLED: OnceLock<NewTranslator> = OnceLock::new();

pub fn install_translator(new: NewTranslator) {
    INSTALLED.get_or_init(|| new);
}

/// Its methods do what those of [`Connection`] do. An error may have a [`crate::SqlState`].
pub trait Translator: Send {
    /// The one that runs what it has translated.
    fn connection(&mut self) -> &mut Connection;
    fn execute(&mut self, sql: &str, params: Params, rules: Rules) -> Result<Rows>;
    fn execute_many(
        &mut self,
        sql: &str,
        rows: &mut dyn Iterator<Item = Result<Params>>,
        rules: Rules,
    ) -> Result<Rows>;
    fn execute_script(
        &mut self,
        script: &str,
        report: Option<&mut Report<'_>>,
        rules: Rules,
    ) -> Result<()>;
    fn in_transaction(&self) -> bool;
    /// Commits, or rolls back.
    fn end(&mut self, commits: bool) -> Result<()>;
}

/// How a call's statements run.
#[derive(Clone, Copy, Default)]
pub struct Rules {
    /// The connection ends with the call, so nothing may be left for a later one.
    pub is_one_call: bool,
    /// Any statement begins a transaction.
    pub is_implicit: bool,
    pub is_unwatched: bool,
    /// On a private fork, where all that a statement does must be undone with its node.
    pub is_in_workspace: bool,
    /// The translator judges the kind of the statement, and counts its rows.
    pub confinement: Option<Confinement>,
    /// What a server can send.
    pub max_result_bytes: Option<usize>,
}

impl Rules {
    /// Call it as a result grows.
    pub fn require_room(&self, result_bytes: usize) -> Result<()> {
        match self.max_result_bytes {
            Some(max) if result_bytes > max => Err(too_large_to_send(max)),
            _ => budget::require_for_returning(result_bytes),
        }
    }
}

pub(super) fn too_large_to_send(max_bytes: usize) -> Error {
    Error::limit(format!(
        "the result passes the server's --max-message of {max_bytes} bytes; read it in pages, or \
         stream it over the Postgres protocol"
    ))
}

pub(super) struct Translated {
    pub translator: Box<dyn Translator>,
    pub rules: Rules,
}

impl Translated {
    pub fn open(db: &Database, target: Target, rules: Rules) -> Result<Self> {
        let new = INSTALLED.get().ok_or_else(|| {
            Error::invalid(
                "this build lacks PostgreSQL's dialect, which comes with the feature `server`; a \
                 Rust program calls anabranch_pgsql::install()",
            )
        })?;
        let rules = Rules { is_in_workspace: target.private_fork.is_some(), ..rules };
        let (branch, is_unnamed) =
            (target.branch.clone(), rules.is_in_workspace || target.past.is_some());
        let mut connection = Connection::local(db, target, Mode::Autocommit, None)?;
        let is_watched = is_unnamed || connection.is_on_a_fork()?;
        // The translator has statements of its own, such as those that read the schema.
        connection.session()?.confinement = rules.confinement.map(|limits| Confinement {
            access: if limits.access == Access::Read { Access::Read } else { Access::Translated },
            max_rows: usize::MAX,
            max_bytes: usize::MAX,
            ..limits
        });
        Ok(Self { translator: new(db, connection, &branch, is_watched)?, rules })
    }
}
