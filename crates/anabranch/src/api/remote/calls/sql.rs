//! Calls that run SQL, and connections on a server.

use std::sync::Arc;

use anabranch_store::message::encode;
use anabranch_store::{Error, Result};
use serde::{Deserialize, Serialize};

use super::{ONCE, REPEATABLE, Rule, SnapshotName, Visit, calls};
use crate::api::remote::frames::{Question, unexpected};
use crate::api::remote::guest::ask;
use crate::api::remote::held::{Grip, lost};
use crate::api::remote::{Client, Handle};
use crate::api::statements::Statements;
use crate::api::{Connection, Database, Step};
use crate::sql::{Confinement, Params, Rows, Value, is_query, leaves_settings};

const ROWS_PER_BATCH: usize = 1024;
/// A batch ends with the row that passes this.
const BYTES_PER_BATCH: usize = 32 << 10;

/// Where SQL runs.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::api) enum Place {
    Branch(String),
    Snapshot(SnapshotName),
    PrivateFork(Handle),
}

/// Rows of parameters, and whether there may be more.
type Batch = (Vec<Params>, bool);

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
}

/// All that it takes to open the connection again, should the server have lost it.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::api) struct ConnectionState {
    handle: Handle,
    /// `None` for a transaction, which is begun by a call of its own and never opened again.
    place: Option<Place>,
    pub is_implicit: bool,
    pub message: Option<String>,
    /// Name, number of arguments, and whether it is deterministic.
    functions: Vec<(String, i32, bool)>,
    in_transaction: bool,
    /// Whether it may have temporary objects or pragmas.
    has_settings: bool,
}

/// What the server holds for a connection.
pub(super) enum Open {
    /// With how many of the client's functions it has.
    Connection(Connection, usize),
    Transaction(Connection),
    Step(Box<Step>),
}

fn bytes_of<'a>(values: impl IntoIterator<Item = &'a Value>) -> usize {
    values.into_iter().map(Value::bytes).sum()
}

fn next_batch(rows: &mut dyn Iterator<Item = Result<Params>>) -> Result<Batch> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while batch.len() < ROWS_PER_BATCH && bytes < BYTES_PER_BATCH {
        let Some(row) = rows.next().transpose()? else { return Ok((batch, false)) };
        bytes += match &row {
            Params::Positional(values) => bytes_of(values),
            Params::Named(values) => bytes_of(values.iter().map(|(_, value)| value)),
        };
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
    fn rule(&self) -> Rule {
        match self {
            Self::Nothing | Self::Rollback => REPEATABLE,
            Self::Execute(sql, _) if is_query(sql) => REPEATABLE,
            _ => ONCE,
        }
    }

    fn run(self, connection: &mut Connection, max_bytes: usize) -> Result<Rows> {
        match self {
            Self::Nothing => {}
            Self::Execute(sql, params) => {
                return connection.session()?.execute_bounded(&sql, &params, max_bytes, || {
                    Error::limit(format!(
                        "the result passes the server's --max-message of {max_bytes} bytes; \
                         read it in pages, or stream it over the Postgres protocol"
                    ))
                });
            }
            Self::ExecuteMany(sql, first) => return connection.execute_many(&sql, all_rows(first)),
            Self::Script(script, false) => connection.execute_script(&script, |_| Ok(()))?,
            Self::Script(script, true) => {
                connection.execute_script(&script, |rows| ask(Question::TakeResult(rows)))?
            }
            Self::Commit => connection.commit()?,
            Self::Rollback => connection.rollback(),
        }
        Ok(Rows::default())
    }
}

impl Visit<'_> {
    fn statements(&self, place: &Place) -> Result<Statements> {
        Ok(match place {
            Place::Branch(name) => self.branch(name).statements(),
            Place::Snapshot(name) => self.snapshot(name)?.statements(),
            Place::PrivateFork(handle) => self.private_fork(handle)?.statements(),
        })
    }

    fn on_connection(&self, state: ConnectionState, action: Action) -> Result<(Rows, bool)> {
        let id = state.handle.id;
        if !self.held.has(id) && !state.in_transaction && !state.has_settings {
            let connection = match state.place.as_ref().ok_or_else(lost)? {
                Place::Branch(name) => self.branch(name).connect()?,
                place => self.statements(place)?.connect()?,
            };
            self.held.insert(id, Grip::Loose, Open::Connection(connection, 0))?;
        }
        self.held.with(id, |open: &mut Open| {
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
            let result = action.run(connection, self.max_result_bytes);
            let is_open = connection.in_transaction();
            self.held.set_grip(id, if is_open { Grip::Transaction } else { Grip::Loose });
            Ok((result?, is_open))
        })
    }
}

calls! { it:
    Run { place: Place, action: Action } -> Rows, action.rule(), {
        let statements = it.statements(&place)?;
        let is_many = matches!(action, Action::ExecuteMany(..));
        let mut connection = if is_many { statements.connect() } else { statements.for_one_call() }?;
        action.run(&mut connection, it.max_result_bytes)
    };
    RunConfined { place: Place, sql: String, params: Params, limits: Confinement } -> Rows,
        if is_query(sql) { REPEATABLE } else { ONCE }, match &place {
            Place::PrivateFork(fork) => it.private_fork(fork)?.execute_confined(&sql, params, limits),
            _ => it.statements(&place)?.execute_confined(&sql, params, limits),
        };
    /// Also says whether a transaction is open afterwards.
    OnConnection { state: ConnectionState, action: Action } -> (Rows, bool), match action {
        // A transaction dies with its session, so only what can commit is ever in doubt.
        Action::Execute(..) | Action::ExecuteMany(..) if state.place.is_none() => action.rule().local(),
        _ => action.rule(),
    }, it.on_connection(state, action);
    Begin { transaction: Handle, branch: String, message: Option<String> } -> (), ONCE.local(), {
        let open = Open::Transaction(it.branch(&branch).transaction(message.as_deref())?.0);
        it.held.insert(transaction.id, Grip::Transaction, open)
    };
}

impl Place {
    pub fn execute_many(
        self,
        client: &Arc<Client>,
        sql: &str,
        rows: &mut dyn Iterator<Item = Result<Params>>,
    ) -> Result<Rows> {
        let action = Action::ExecuteMany(sql.to_owned(), next_batch(rows)?);
        client.converse(Run { place: self, action }, &mut |_| Ok(encode(&next_batch(rows)?)))
    }
}

type Function = Box<dyn Fn(Vec<Value>) -> Result<Value> + Send>;

pub(in crate::api) struct RemoteConnection {
    db: Database,
    pub state: ConnectionState,
    functions: Vec<Function>,
}

impl RemoteConnection {
    /// Without a place, it is a transaction that has been begun under `handle`.
    pub fn new(db: &Database, handle: Handle, place: Option<Place>) -> Self {
        let state = ConnectionState {
            handle,
            in_transaction: place.is_none(),
            place,
            is_implicit: false,
            message: None,
            functions: Vec::new(),
            has_settings: false,
        };
        Self { db: db.clone(), state, functions: Vec::new() }
    }

    pub fn handle(&self) -> &Handle {
        &self.state.handle
    }

    pub fn require_open(&self) -> Result<()> {
        self.db.remote()?.require_open()
    }

    pub fn in_transaction(&self) -> bool {
        self.state.in_transaction
    }

    pub fn run(&mut self, action: Action) -> Result<Rows> {
        if matches!(action, Action::Commit | Action::Rollback)
            && self.state.place.is_some()
            && !self.in_transaction()
        {
            return self.require_open().map(|()| Rows::default());
        }
        self.converse(action, &mut |_| Err(unexpected()))
    }

    pub fn execute_many(
        &mut self,
        sql: &str,
        rows: &mut dyn Iterator<Item = Result<Params>>,
    ) -> Result<Rows> {
        let action = Action::ExecuteMany(sql.to_owned(), next_batch(rows)?);
        self.converse(action, &mut |_| Ok(encode(&next_batch(rows)?)))
    }

    pub fn execute_script(
        &mut self,
        script: &str,
        report: &mut dyn FnMut(Rows) -> Result<()>,
    ) -> Result<()> {
        let answer = &mut |question| match question {
            Question::TakeResult(rows) => report(rows).map(|()| Vec::new()),
            _ => Err(unexpected()),
        };
        self.converse(Action::Script(script.to_owned(), true), answer).map(drop)
    }

    pub fn create_function(
        &mut self,
        signature: (String, i32, bool),
        function: Function,
    ) -> Result<()> {
        self.state.functions.push(signature);
        self.functions.push(function);
        self.run(Action::Nothing).map(drop).inspect_err(|_| {
            self.state.functions.pop();
            self.functions.pop();
        })
    }

    fn converse(
        &mut self,
        action: Action,
        answer: &mut dyn FnMut(Question) -> Result<Vec<u8>>,
    ) -> Result<Rows> {
        let (client, state) = (self.db.remote()?, &mut self.state);
        let sets = matches!(&action, Action::Execute(sql, _) | Action::Script(sql, _) if leaves_settings(sql));
        let result =
            client.converse(OnConnection { state: state.clone(), action }, &mut |question| {
                match question {
                    Question::Function(index, values) => {
                        Ok(encode(&self.functions.get(index).ok_or_else(unexpected)?(values)?))
                    }
                    other => answer(other),
                }
            });
        state.has_settings |= sets;
        // An error may have ended the transaction, or the whole connection.
        let ask_again =
            || client.call_now(OnConnection { state: state.clone(), action: Action::Nothing });
        match result.as_ref().map(|reply| reply.1).or_else(|_| ask_again().map(|reply| reply.1)) {
            Ok(is_open) => state.in_transaction = is_open,
            // What may be left of it on the server must not be committed later.
            Err(_) => {
                (state.handle, state.in_transaction, state.has_settings) =
                    (client.new_handle(), false, false)
            }
        }
        state.handle.set_firm(state.in_transaction);
        result.map(|reply| reply.0)
    }
}
