//! Running a script's statements again, on a private copy of other data.

mod columns;
mod ids;
mod switches;

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anabranch_store::budget::{self, Budget};
use anabranch_store::{Draft, Error, ErrorKind, Result, Store, Volume, interrupt};

use crate::rights::Rights;
use crate::sql::compiler::{Plan, RecordedStatement, UserConnection};
use crate::sql::connection::Pool;
use crate::sql::executor::{Execution, StatementRunner, TransactionMetadata};
use crate::sql::external::Extension;
use crate::sql::ids::Drawing;
use crate::sql::ids::{IdAllocator, restore_changes, set_last_rowid};
use crate::sql::inputs::{self, Inputs};
use crate::sql::permissions::{avoid_hidden_indexes, is_permitted, permit};
use crate::sql::script::{Observer, Outcome, Run, Step};
use crate::sql::syntax::StatementKind;
use crate::sql::value::{Params, Rows};

/// On other data a recursive query may never end.
const LONGEST_STATEMENT: Duration = Duration::from_secs(60);
const SAVEPOINT: &str = "anabranch_replay";

/// The detail of an error which says that a statement cannot be replayed here, not that it is stale.
pub(crate) struct Unrepeatable;

pub(crate) struct Replayer {
    /// Without a dialect, and with one.
    pools: [Pool<UserConnection>; 2],
    /// It is never asked for an id, but can be for the value of a sequence.
    id_allocator: IdAllocator,
    budget: Budget,
}

/// Dropping it undoes all that it has run.
pub(crate) struct Replay<'a> {
    replayer: &'a Replayer,
    /// Only taken on drop.
    connection: Option<UserConnection>,
    dialect: Option<&'static Extension>,
    volume: Volume,
    metadata: TransactionMetadata,
    switches: Vec<String>,
    depth: usize,
    /// The data at each [`Step::Mark`] that has not been gone back to.
    marks: Vec<Volume>,
    /// The tables for which the present statement had keys from a source.
    drawn_keys: Vec<String>,
}

/// What a statement gives now.
pub(crate) struct Replayed {
    pub outcome: Outcome,
    /// As it was compiled now, if it still can be. A view may have come to read other tables.
    pub statement: Option<Arc<RecordedStatement>>,
}

impl Replayer {
    pub fn new(store: Store, budget: Budget) -> Self {
        Self { pools: Default::default(), id_allocator: IdAllocator::new(store), budget }
    }

    pub fn begin(&self, volume: &Volume, needs_dialect: bool) -> Result<Replay<'_>> {
        let dialect = needs_dialect.then(Extension::installed).flatten();
        let mut connection = match self.pools[usize::from(dialect.is_some())].take(volume) {
            Some(connection) => connection,
            None => {
                let connection = UserConnection::open(volume.clone())?;
                dialect.map(|dialect| dialect.add_to(&connection)).transpose()?;
                ids::register(&connection).map(|()| connection)?
            }
        };
        connection.point_at(volume.clone())?;
        connection.allow_writes();
        let (connection, volume) = (Some(connection), volume.clone());
        let (metadata, switches, marks) = Default::default();
        Ok(Replay {
            replayer: self,
            connection,
            dialect,
            volume,
            metadata,
            switches,
            depth: 0,
            marks,
            drawn_keys: Vec::new(),
        })
    }
}

impl Replay<'_> {
    fn connection(&mut self) -> &mut UserConnection {
        self.connection.as_mut().expect("only taken on drop")
    }

    /// Gives an outcome for a statement. `rights` are its writer's.
    pub fn step(&mut self, step: &Step, rights: &Rights) -> Result<Option<Replayed>> {
        interrupt::check()?;
        match step {
            Step::Run(run) if run.statement.is_commit() => return Ok(Some(self.try_commit())),
            Step::Run(run) => return self.run(run, rights).map(Some),
            Step::Summary(_) => {}
            Step::Begin => {
                self.connection().run(&format!("SAVEPOINT {SAVEPOINT}"))?;
                self.metadata.savepoint(SAVEPOINT);
                self.depth += 1;
            }
            Step::Keep | Step::Undo => self.end_savepoint(matches!(step, Step::Keep))?,
            // A savepoint would put off deferred keys, and would not outlast an `OR ROLLBACK`.
            Step::Mark => {
                let volume = self.take_draft()?.save()?;
                self.marks.push(volume.clone());
                self.move_to(volume)?;
            }
            Step::Rewind => {
                if let Some(volume) = self.marks.pop() {
                    self.take_draft()?;
                    self.move_to(volume)?;
                }
            }
        }
        Ok(None)
    }

    fn move_to(&mut self, volume: Volume) -> Result<()> {
        self.connection().point_at(volume.clone())?;
        self.connection().allow_writes();
        (self.volume, self.metadata) = (volume, TransactionMetadata::default());
        Ok(())
    }

    fn try_commit(&mut self) -> Replayed {
        let refusal = || (ErrorKind::Constraint, "FOREIGN KEY constraint failed".to_owned());
        let error = self.connection().has_broken_keys().then(refusal);
        Replayed { outcome: Outcome { error, ..Outcome::default() }, statement: None }
    }

    fn end_savepoint(&mut self, keeps: bool) -> Result<()> {
        // A statement can roll its whole transaction back.
        if self.connection().is_autocommit() {
            self.depth = 0;
        }
        let Some(depth) = self.depth.checked_sub(1) else { return Ok(()) };
        if !keeps {
            self.connection().run(&format!("ROLLBACK TO {SAVEPOINT}"))?;
            self.connection().forget_plans();
            self.metadata.roll_back_to(SAVEPOINT, &self.replayer.id_allocator);
        }
        match self.connection().run(&format!("RELEASE {SAVEPOINT}")) {
            // A deferred foreign key fails now, so the transaction's rows are missing afterwards.
            Err(error) if keeps && error.kind() == ErrorKind::Constraint => {
                return self.end_savepoint(false);
            }
            released => released?,
        }
        self.metadata.release(SAVEPOINT);
        self.depth = depth;
        Ok(())
    }

    fn run(&mut self, run: &Run, rights: &Rights) -> Result<Replayed> {
        let unrepeatable = |error: Error| error.with_detail(Unrepeatable);
        if run
            .statement
            .dialect
            .is_some_and(|version| self.dialect.is_none_or(|it| it.version != version))
        {
            return Err(unrepeatable(Error::invalid("its dialect is another here")));
        }
        self.set_switches(&run.statement.switches)?;
        let (started, mut statement) = (Instant::now(), None);
        let observer = RefCell::new(Observer::default());
        let is_late = move || started.elapsed() > LONGEST_STATEMENT;
        let result = budget::statement(self.replayer.budget, run.statement.sql.len(), || {
            interrupt::also(is_late, || self.try_run(run, rights, &observer, &mut statement))
        });
        let result = result.map_err(|error| self.connection().explain(error));
        if result.is_err() {
            self.connection().forget_plans();
        }
        match (observer.into_inner().finish(&result), result) {
            (Some(outcome), _) => Ok(Replayed { outcome, statement }),
            (None, Err(error))
                if is_late()
                    || matches!(
                        error.kind(),
                        ErrorKind::PermissionDenied | ErrorKind::LimitExceeded
                    ) =>
            {
                Err(unrepeatable(error))
            }
            (None, result) => Err(result.expect_err("a statement that succeeds has an outcome")),
        }
    }

    fn try_run(
        &mut self,
        run: &Run,
        rights: &Rights,
        observer: &RefCell<Observer>,
        compiled: &mut Option<Arc<RecordedStatement>>,
    ) -> Result<Rows> {
        self.drawn_keys = run.inputs.iter().flat_map(|it| it.drawn_keys.keys().cloned()).collect();
        let plan = self.plan_as_written(&run.statement)?;
        let connection = self.connection.as_mut().expect("only taken on drop");
        if !is_permitted(&plan, rights) {
            permit(connection, &plan, self.metadata.catalog(&self.volume)?, rights, None)?;
        }
        let now = compiled.insert(plan.recorded(connection, self.dialect)?.clone());
        observer.replace(Observer::like(run, &now.columns));
        let mut inputs: Inputs = run.inputs.as_deref().cloned().unwrap_or_default();
        let last_changes = self.connection().changes();
        let plan = self.with_recorded_ids(plan, &inputs.ids, rights)?;
        restore_changes(self.connection(), &run.statement.sql, last_changes)?;
        set_last_rowid(self.connection(), run.last_rowid);
        let most_rows = run.outcome.rows_to_compare();
        inputs::with(&mut inputs, || {
            self.execute(&plan, &run.params, rights, Some((observer, most_rows)))
        })
    }

    fn plan(&mut self, sql: &str) -> Result<Arc<Plan>> {
        let is_drawn =
            |table: &str| self.drawn_keys.iter().any(|it| it.eq_ignore_ascii_case(table));
        let connection = self.connection.as_mut().expect("only taken on drop");
        connection.plan(sql, &|_| Ok(None), &|_| Ok(None), &is_drawn)
    }

    /// Runs a statement of our own.
    pub fn run_sql(&mut self, sql: &str, rights: &Rights) -> Result<()> {
        let plan = self.plan(sql)?;
        self.execute(&plan, &[().into()], rights, None).map(drop)
    }

    fn execute(
        &mut self,
        plan: &Plan,
        runs: &[Params],
        rights: &Rights,
        observed: Option<(&RefCell<Observer>, u64)>,
    ) -> Result<Rows> {
        let Self { replayer, connection: Some(connection), volume, metadata, .. } = self else {
            unreachable!("only taken on drop");
        };
        let (observer, mut rows_left) = observed.map_or((None, u64::MAX), |it| (Some(it.0), it.1));
        let hinted = avoid_hidden_indexes(connection, plan, rights)?;
        let hinted = hinted.as_deref();
        let execution = Execution { connection, plan, hinted, runs, confinement: None, observer };
        if !plan.writes {
            return execution.run(Some(&mut |_| {
                rows_left = rows_left.saturating_sub(1);
                Ok(rows_left > 0)
            }));
        }
        let id_allocator = &replayer.id_allocator;
        let runner = StatementRunner {
            execution,
            volume,
            id_allocator,
            metadata,
            rights,
            ids: None,
            branch: None,
        };
        // A statement can insert more rows than it did before.
        let result = Drawing::new(connection, id_allocator, true, None).during(|| runner.run());
        if plan.kind == StatementKind::Define {
            connection.forget_plans();
        }
        result
    }

    /// The data after all that has run.
    pub fn finish(mut self) -> Result<Draft> {
        self.take_draft()
    }

    fn take_draft(&mut self) -> Result<Draft> {
        while self.depth > 0 {
            self.end_savepoint(true)?;
        }
        self.set_switches(&[])?;
        let Some(mut draft) = self.connection().release() else {
            return Ok(Draft::new(self.volume.clone()));
        };
        if self.connection().pager().schema_changed() {
            draft.set_schema_notes(self.metadata.catalog(&self.volume)?.to_notes());
        }
        Ok(draft)
    }
}

impl Drop for Replay<'_> {
    fn drop(&mut self) {
        let Some(connection) = self.connection.take() else { return };
        connection.release();
        if self.switches.is_empty() && !std::thread::panicking() {
            self.replayer.pools[usize::from(self.dialect.is_some())].put(connection);
        }
    }
}
