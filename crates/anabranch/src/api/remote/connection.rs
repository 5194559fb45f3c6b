//! The client's end of a connection or a transaction on a server.

use anabranch_store::Result;
use anabranch_store::message::encode;

use super::Call;
use super::sql::{Action, ConnectionState, OnConnection, Place, next_batch};
use crate::api::Database;
use crate::protocol::{Handle, Keep, Question, no_answers, unexpected};
use crate::sql::{Params, Rows, Value, leaves_settings, may_leave_settings_in_postgres};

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
            is_unwatched: false,
            is_postgres: false,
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
        self.converse(action, &mut no_answers)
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
        let leaves =
            if state.is_postgres { may_leave_settings_in_postgres } else { leaves_settings };
        let sets =
            matches!(&action, Action::Execute(sql, _) | Action::Script(sql, _) if leaves(sql));
        let result =
            OnConnection { state: state.clone(), action }.converse(client, &mut |question| {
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
            || OnConnection { state: state.clone(), action: Action::Nothing }.send_now(client);
        match result.as_ref().map(|reply| reply.1).or_else(|_| ask_again().map(|reply| reply.1)) {
            Ok(is_open) => state.in_transaction = is_open,
            // What may be left of it on the server must not be committed later.
            Err(_) => {
                (state.handle, state.in_transaction, state.has_settings) =
                    (client.new_handle(Keep::WhileConnected), false, false)
            }
        }
        state.handle.set_needs_heartbeat(state.in_transaction);
        result.map(|reply| reply.0)
    }
}
