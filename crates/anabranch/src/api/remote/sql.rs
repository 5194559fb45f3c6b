//! Calls that run SQL, and the server's end of a connection.

use std::sync::Arc;

use anabranch_store::Result;
use anabranch_store::message::encode;
use serde::{Deserialize, Serialize};

use super::calls::calls;
use super::{BranchName, Call, ClientSession, SnapshotName, Subject};
use crate::api::statements::Statements;
use crate::api::{Connection, PrivateFork, Snapshot, Step};
use crate::protocol::{Client, Delivery, Handle, Keep, ONCE, Question, REPEATABLE, ask, lost};
use crate::sql::{Confinement, Params, Rows, is_query, is_query_in_postgres};

const ROWS_PER_BATCH: usize = 1024;
/// A batch ends with the row that passes this.
const BYTES_PER_BATCH: usize = 32 << 10;

/// Where SQL runs.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::api) enum Place {
    Branch(BranchName),
    Snapshot(SnapshotName),
    PrivateFork(Handle),
}

/// Rows of parameters, and whether there may be more.
pub(super) type Batch = (Vec<Params>, bool);

#[derive(Serialize, Deserialize)]
pub(in crate::api) enum Action {
    /// It only tells whether a transaction is open.
    Nothing,
    Execute(String, Params),
    ExecuteMany(String, Batch),
    /// With whether the client wants each statement's result.
    Script(String, bool),
    Commit,
    Rollback,
    ExecuteUnwatched(String, Params),
}

/// All that it takes to open the connection again, should the server have lost it.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::api) struct ConnectionState {
    pub handle: Handle,
    /// `None` for a transaction, which is begun by a call of its own and never opened again.
    pub place: Option<Place>,
    pub is_implicit: bool,
    pub message: Option<String>,
    /// Name, number of arguments, and whether it is deterministic.
    pub functions: Vec<(String, i32, bool)>,
    pub in_transaction: bool,
    /// Whether it may have temporary objects or pragmas.
    pub has_settings: bool,
    pub is_unwatched: bool,
    #[serde(default)]
    pub is_postgres: bool,
}

/// What the server holds for a connection.
pub(super) enum Open {
    /// With how many of the client's functions it has.
    Connection(Connection, usize),
    Transaction(Connection),
    Step(Box<Step>),
}

fn delivery_of(sql: &str, is_postgres: bool) -> Delivery {
    let is_query = if is_postgres { is_query_in_postgres } else { is_query };
    if is_query(sql) { REPEATABLE } else { ONCE }
}

pub(super) fn next_batch(rows: &mut dyn Iterator<Item = Result<Params>>) -> Result<Batch> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while batch.len() < ROWS_PER_BATCH && bytes < BYTES_PER_BATCH {
        let Some(row) = rows.next().transpose()? else { return Ok((batch, false)) };
        bytes += row.bytes();
        batch.push(row);
    }
    Ok((batch, true))
}

/// The first batch, and then those that the client is asked for.
fn all_rows((first, mut has_more): Batch) -> impl Iterator<Item = Result<Params>> {
    let mut batch = first.into_iter();
    std::iter::from_fn(move || {
        while batch.len() == 0 && std::mem::take(&mut has_more) {
            match ask::<Batch>(Question::MoreRows) {
                Ok((next, more)) => (batch, has_more) = (next.into_iter(), more),
                Err(error) => return Some(Err(error)),
            }
        }
        batch.next().map(Ok)
    })
}

impl Action {
    fn delivery(&self, is_postgres: bool) -> Delivery {
        match self {
            Self::Nothing | Self::Rollback => REPEATABLE,
            Self::Execute(sql, _) | Self::ExecuteUnwatched(sql, _) => delivery_of(sql, is_postgres),
            _ => ONCE,
        }
    }

    fn run(self, connection: &mut Connection, max_bytes: usize) -> Result<Rows> {
        match self {
            Self::Nothing => {}
            Self::Execute(sql, params) => {
                return connection.execute_bounded(&sql, params, max_bytes);
            }
            Self::ExecuteUnwatched(sql, params) => {
                connection.set_watching(false)?;
                return Self::Execute(sql, params).run(connection, max_bytes);
            }
            Self::ExecuteMany(sql, first) => return connection.execute_many(&sql, all_rows(first)),
            Self::Script(script, false) => connection.run_script(&script)?,
            Self::Script(script, true) => {
                connection.execute_script(&script, |rows| ask(Question::TakeResult(rows)))?
            }
            Self::Commit => connection.commit()?,
            Self::Rollback => connection.rollback(),
        }
        Ok(Rows::default())
    }
}

impl ClientSession {
    fn statements(&self, place: &Place, is_postgres: bool) -> Result<Statements> {
        let statements = match place {
            Place::Branch(name) => name.find(self).statements(),
            Place::Snapshot(name) => Snapshot::find(name.clone(), self)?.statements(),
            Place::PrivateFork(handle) => PrivateFork::find(handle.clone(), self)?.statements(),
        };
        Ok(Statements { is_postgres, ..statements })
    }

    fn on_connection(&self, state: ConnectionState, action: Action) -> Result<(Rows, bool)> {
        let id = state.handle.id;
        if !self.resources.has(id) && !state.in_transaction && !state.has_settings {
            let connection = match state.place.as_ref().ok_or_else(lost)? {
                Place::Branch(name) if !state.is_postgres => name.find(self).connect()?,
                place => self.statements(place, state.is_postgres)?.connect()?,
            };
            self.keep(id, Keep::WhileConnected, Open::Connection(connection, 0))?;
        }
        self.resources.with(id, |open: &mut Open| {
            let connection = match open {
                Open::Connection(connection, known) => {
                    connection.set_implicit_transactions(state.is_implicit)?;
                    connection.set_message(state.message.as_deref())?;
                    for (index, (name, count, is_pure)) in
                        state.functions.iter().enumerate().skip(*known)
                    {
                        let function = move |values| ask(Question::Function(index, values));
                        connection.create_function(name, *count, *is_pure, function)?;
                        *known += 1;
                    }
                    connection
                }
                Open::Transaction(connection) => connection,
                Open::Step(step) => &mut step.transaction().0,
            };
            connection.set_watching(!state.is_unwatched)?;
            let result = action.run(connection, self.max_result_bytes);
            let is_open = connection.in_transaction();
            self.resources
                .set_keep(id, if is_open { Keep::WhileUsed } else { Keep::WhileConnected });
            Ok((result?, is_open))
        })
    }
}

calls! { it:
    Run { place: Place, action: Action, #[serde(default)] is_postgres: bool } -> Rows,
        action.delivery(*is_postgres), {
        let statements = it.statements(&place, is_postgres)?;
        let is_many = matches!(action, Action::ExecuteMany(..)) && !is_postgres;
        let mut connection = if is_many { statements.connect() } else { statements.for_one_call() }?;
        action.run(&mut connection, it.max_result_bytes)
    };
    RunConfined {
        place: Place,
        sql: String,
        params: Params,
        limits: Confinement,
        #[serde(default)] is_postgres: bool,
    } -> Rows, delivery_of(sql, *is_postgres), match &place {
            Place::PrivateFork(fork) if !is_postgres => {
                PrivateFork::find(fork.clone(), it)?.execute_confined(&sql, params, limits)
            }
            _ => it.statements(&place, is_postgres)?.execute_confined(&sql, params, limits),
        };
    /// Also says whether a transaction is open afterwards.
    OnConnection { state: ConnectionState, action: Action } -> (Rows, bool), match action {
        // A transaction dies with its session, so only what can commit is ever in doubt.
        Action::Execute(..) | Action::ExecuteMany(..) if state.place.is_none() => {
            action.delivery(false).in_session()
        }
        _ => action.delivery(state.is_postgres),
    }, it.on_connection(state, action);
    /// It stays, so that late SQL is told why it fails.
    ClosePrivateFork { fork: Handle } -> (), REPEATABLE, {
        it.resources.set_keep(fork.id, Keep::WhileConnected);
        PrivateFork::find(fork, it).map(|fork| fork.close())
    };
}

impl Place {
    pub fn execute_many(
        self,
        client: &Arc<Client>,
        is_postgres: bool,
        sql: &str,
        rows: &mut dyn Iterator<Item = Result<Params>>,
    ) -> Result<Rows> {
        let action = Action::ExecuteMany(sql.to_owned(), next_batch(rows)?);
        Run { place: self, action, is_postgres }
            .converse(client, &mut |_| Ok(encode(&next_batch(rows)?)))
    }
}
