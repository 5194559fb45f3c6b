//! Recording the statements of a session that works on a fork.

use std::sync::Arc;

use anabranch_store::{CommitInfo, Draft, Error, ErrorKind, Event, Result, Turn, Update, Volume};

use super::private_volume::PrivateVolume;
use super::transaction::OpenTransaction;
use super::{Mode, Session};
use crate::sql::compiler::{Footprint, Plan, RecordedStatement};
use crate::sql::inputs::Inputs;
use crate::sql::script::{Block, MAX_LOG_BYTES, Outcome, Run, Script, Step, Watcher};
use crate::sql::syntax::{StatementKind, TableCopy};
use crate::sql::value::Params;

/// Where a session's statements are kept until a commit stores them.
#[derive(Clone, Default)]
pub(crate) enum Recorder {
    #[default]
    None,
    /// With their caller, if the branch is a fork.
    Caller(Watcher),
    /// The same, for a snapshot of the head of the fork with this id.
    CallerOn(Watcher, u64),
    Private(Arc<PrivateVolume>),
}

impl Recorder {
    pub(super) fn watcher(&self) -> Option<&Watcher> {
        match self {
            Self::Caller(watcher) | Self::CallerOn(watcher, _) => Some(watcher),
            _ => None,
        }
    }
}

/// The steps of the open transaction.
#[derive(Default)]
pub(super) struct Recording {
    block: Block,
    bytes: usize,
    savepoints: Vec<String>,
    /// False for a statement that commits by itself.
    is_transaction: bool,
    /// Whether its writes are past replaying, so that there is no use in keeping later statements.
    is_summarized: bool,
}

impl Recording {
    fn add(&mut self, step: Step) {
        self.is_summarized |= step.writes() && step.run().is_none();
        if let (Some(Step::Summary(last)), Step::Summary(next)) =
            (self.block.steps.last_mut(), &step)
        {
            return last.add(next);
        }
        self.bytes += step.bytes();
        // Most blocks have one step, and thousands of them wait in memory.
        self.block.steps.reserve_exact(usize::from(self.block.steps.is_empty()));
        self.block.steps.push(step);
        if self.bytes > MAX_LOG_BYTES {
            self.block.shrink();
            self.bytes = self.block.bytes();
            self.is_summarized =
                self.block.steps.iter().any(|it| it.writes() && it.run().is_none());
        }
    }

    /// Ends the savepoints beyond the first `count`.
    fn end_savepoints(&mut self, count: usize, end: &Step) {
        for _ in self.savepoints.split_off(count) {
            if self.block.steps.pop_if(|last| matches!(last, Step::Begin)).is_none() {
                self.add(end.clone());
            }
        }
    }

    /// Deferred foreign keys give a commit an outcome of its own.
    fn add_commit(&mut self, error: Option<&Error>) {
        let mut footprint = Footprint::default();
        for step in self.block.steps.iter().filter(|step| step.writes()) {
            let defers = |run: &Run| run.statement.may_defer_keys || run.statement.is_deferring();
            if error.is_some() || step.run().is_some_and(defers) {
                step.footprint().into_iter().for_each(|it| footprint.add(it));
            }
        }
        if !footprint.is_empty() {
            self.add(Step::Run(Run::commit(footprint, error)));
        }
    }

    pub fn add_refused_commit(&mut self, error: &Error) {
        if error.kind() == ErrorKind::Constraint {
            self.add_commit(Some(error));
        }
    }

    /// For a commit that is refused after SQLite has made it. Even a lone statement is then undone.
    pub fn add_undone_commit(&mut self) {
        self.is_transaction = true;
    }

    /// A rebuild copies whatever rows the table has, so their number is no outcome to check.
    fn ignore_count_of_copies(&mut self, dropped: &str) {
        for step in &mut self.block.steps {
            if let Step::Run(Run { statement, outcome, .. }) = step
                && statement.columns.is_empty()
                && statement.footprint.reads.contains_key(dropped)
                && TableCopy::read(&statement.sql).is_some_and(|copy| copy.from == dropped)
            {
                outcome.is_unseen = true;
            }
        }
    }

    fn into_steps(mut self, is_committed: bool) -> Vec<Step> {
        if is_committed && self.is_transaction {
            self.add_commit(None);
        }
        let end = if is_committed { Step::Keep } else { Step::Undo };
        self.end_savepoints(0, &end);
        let mut steps = self.block.steps;
        if !steps.iter().any(Step::writes) {
            steps.retain(Step::is_read);
        } else if self.is_transaction {
            steps.insert(0, Step::Begin);
            steps.push(end);
        }
        steps
    }
}

impl Session {
    /// The caller, and the id of the named fork that `open` is on.
    fn watched_fork(&self, open: &OpenTransaction) -> Option<(&Watcher, u64)> {
        match &self.target.recorder {
            // What a sync job writes depends on no row.
            Recorder::Caller(watcher) if self.caller.identity.sync.is_none() => {
                let record = &open.view.as_ref()?.record;
                record.fork_commit().map(|_| (watcher, record.id))
            }
            Recorder::CallerOn(watcher, fork) => Some((watcher, *fork)),
            _ => None,
        }
    }

    pub(super) fn is_recording(&self) -> bool {
        matches!(self.target.recorder, Recorder::Private(_))
            || self.open.as_ref().is_some_and(|open| self.watched_fork(open).is_some())
    }

    pub(super) fn statement_to_record(
        &self,
        plan: &Plan,
    ) -> Result<Option<Arc<RecordedStatement>>> {
        let is_wanted = match plan.kind {
            StatementKind::Query => {
                !self.is_unwatched && !self.hides_results && !plan.calls_branch_function
            }
            kind => kind.changes_rows() || kind == StatementKind::Define,
        };
        let Some(connection) =
            self.connection.as_ref().filter(|_| is_wanted && self.is_recording())
        else {
            return Ok(None);
        };
        let statement = plan.recorded(connection, self.extension)?;
        let mut statement = statement.clone();
        let name = RecordedStatement::DEFERRING;
        if statement.is_deferring()
            && !connection.pragma_query_value(None, name, |row| row.get::<_, bool>(0))?
        {
            Arc::make_mut(&mut statement).switches.retain(|it| it != name);
        }
        Ok(Some(statement).filter(|it| !it.footprint.is_empty()))
    }

    pub(super) fn inputs_of_earlier_attempt(&self, statement: &RecordedStatement) -> Inputs {
        let fork = self.target.private_fork.as_ref().filter(|_| statement.writes());
        let earlier = fork.and_then(|fork| fork.take_earlier_inputs(&statement.sql));
        earlier.or(self.fixed_inputs.map(Into::into)).unwrap_or_default()
    }

    pub(super) fn record(
        &mut self,
        plan: &Plan,
        statement: Arc<RecordedStatement>,
        runs: &[Params],
        outcome: Option<Outcome>,
        inputs: Inputs,
    ) {
        let Some(mut outcome) = outcome else { return };
        if let Some(table) = plan.dropped.as_ref().filter(|_| outcome.error.is_none()) {
            self.recording.ignore_count_of_copies(table);
        }
        let is_rebuilding = self.extension.is_some() && self.parts().0.is_rebuilding();
        let is_repeatable = plan.is_repeatable
            && !is_rebuilding
            && !self.recording.is_summarized
            && runs.iter().map(Params::bytes).sum::<usize>() <= MAX_LOG_BYTES;
        if !is_repeatable {
            let mut summary = statement.summary(outcome.error.is_some());
            // A dialect that makes a table anew copies whatever rows it has.
            summary.reads.retain(|_, _| !is_rebuilding || plan.kind == StatementKind::Modify);
            return self.recording.add(Step::Summary(summary.into()));
        }
        outcome.is_unseen = self.hides_results;
        let is_unwritten =
            |table| self.concurrent.as_ref().is_some_and(|it| !it.journal.written.contains(table));
        let stands_alone = self.locks_rows()
            && !statement.writes()
            && statement.footprint.tables().all(is_unwritten);
        let step = Step::Run(Run {
            // The schema is not watched, and a merge compares it by itself.
            is_accepted: statement.is_definition,
            statement,
            params: runs.to_vec(),
            outcome,
            last_rowid: self.last_rowid,
            inputs: (!inputs.is_empty()).then(|| inputs.into()),
            original: self.original.clone(),
        });
        match self.open.as_ref().filter(|_| stands_alone) {
            // Others may commit before this transaction does, so the read keeps its own place.
            Some(open) => {
                self.keep_for_later(open, Block::on(&open.volume, vec![step], self.caller.role()))
            }
            None => self.recording.add(step),
        }
    }

    pub(super) fn record_transaction_control(&mut self, plan: &Plan, error: Option<&Error>) {
        self.recording.is_transaction |= self.in_transaction();
        if let Some(error) = error.filter(|_| plan.kind.controls_transaction()) {
            self.recording.add_refused_commit(error);
        }
        let Some(name) = plan.savepoint.as_ref().filter(|_| error.is_none() && self.is_recording())
        else {
            return;
        };
        let recording = &mut self.recording;
        let named = recording.savepoints.iter().rposition(|it| it == name);
        match (plan.kind, named) {
            (StatementKind::Release, Some(index)) => {
                return recording.end_savepoints(index, &Step::Keep);
            }
            (StatementKind::RollbackTo, Some(index)) => {
                recording.end_savepoints(index, &Step::Undo)
            }
            (StatementKind::Savepoint, _) => {}
            _ => return,
        }
        recording.savepoints.push(name.clone());
        recording.add(Step::Begin);
    }

    /// What the transaction that has just ended ran on `volume`.
    pub(super) fn take_block(&mut self, volume: &Volume, is_committed: bool) -> Option<Block> {
        let steps = std::mem::take(&mut self.recording).into_steps(is_committed);
        (!steps.is_empty()).then(|| Block::on(volume, steps, self.caller.role()))
    }

    /// For a transaction that made no commit. The next one stores it.
    pub(super) fn keep_for_later(&self, open: &OpenTransaction, mut block: Block) {
        if let Recorder::Private(fork) = &self.target.recorder {
            return fork.note_block(&open.volume, block);
        }
        let Some((watcher, fork)) = self.watched_fork(open) else { return };
        let head = open.view.as_ref().map(|view| view.record.head);
        block.after = head.or(self.target.past.as_ref().map(|past| past.commit.id));
        // The commit that stores it may be of another thread, and erasure and rights go by thread.
        block.origin = self.info.origin.thread.is_some().then(|| self.info.origin.clone().into());
        self.engine.watches.with(watcher, fork, block.writes(), |log| log.add(block));
    }

    pub(super) fn write_event(&self, info: &CommitInfo) -> Event {
        let event = self.caller.event("write").about(info.writes.join(", "));
        event.in_thread(info.origin.thread.as_deref())
    }

    /// Commits `draft` to a branch, and on a fork stores what its caller has run with it.
    pub(super) fn commit_to_branch(
        &mut self,
        open: &OpenTransaction,
        turn: Turn,
        draft: Option<Draft>,
        block: Option<Block>,
        publish: impl FnOnce(Turn, Update) -> Result<()>,
    ) -> Result<()> {
        let view = open.view.as_ref().expect("a branch is read through a view");
        let (mut update, mut footprint) = (Update::new(view), self.footprints.take());
        let watched = self
            .watched_fork(open)
            .filter(|_| draft.is_some())
            .map(|(it, fork)| (it.clone(), fork));
        let (store, watches) = (self.engine.store.clone(), self.engine.watches.clone());
        let earlier = watched
            .as_ref()
            .map(|(it, fork)| watches.with(it, *fork, true, |log| log.take(&store)));
        let script = earlier
            .as_ref()
            .map(|earlier| Script::of(earlier.iter().chain(&block).cloned().collect()));
        // The header is what is left to judge by, once an erasure has dropped the script.
        for read in earlier.iter().flatten().flat_map(|it| &it.steps).filter_map(Step::footprint) {
            footprint.add(&Footprint { reads: read.reads.clone(), ..Footprint::default() });
        }
        let (info, script) = (footprint.added_to(&self.info), script.map(|it| it.encode()));
        let event = self.write_event(&info);
        let staged = draft.map_or(Ok(()), |draft| update.commit(draft, info, script.as_deref()));
        let is_commit = update.head() != view.record.head;
        if is_commit {
            update.record(event);
        }
        // The next writer wants the pages that this connection has cached.
        if self.extension.is_some() || matches!(self.mode, Mode::Single | Mode::Managed) {
            self.rest();
        }
        let result = staged.and_then(|()| publish(turn, update));
        if result.is_err() || !is_commit {
            if let Some(((watcher, fork), earlier)) = watched.zip(earlier) {
                watches.with(&watcher, fork, true, |log| log.prepend(earlier));
            }
            // Whoever was told that the commit failed has to start again.
            block
                .filter(|_| result.is_ok())
                .into_iter()
                .for_each(|it| self.keep_for_later(open, it));
        }
        result
    }
}
