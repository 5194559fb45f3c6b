//! A connection for users' SQL: it compiles a statement, says what running it needs, and runs it.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::ffi::CString;
use std::ops::Deref;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use anabranch_store::{Error, ErrorKind, Result, Unpoisoned, Volume};

use super::authorizer::{Observed, Use};
use super::external::{self, ExternalFunction, ExternalTable};
use super::footprint::Footprint;
use super::grouping::Grouping;
use super::ids::IdTable;
use super::joins::joined_columns;
use super::lexer::{pragma, split, tokens};
use super::needs::Definitions;
use super::verb::Verb;
use super::volume_connection::{CACHED_STATEMENTS, VolumeConnection};
use super::{Confinement, Params, RowSink, Rows, Value, autoincrement};

/// A longer statement is data spelled out, and will not come again.
const MAX_CACHED_SQL_BYTES: usize = 16 << 10;
/// Pragmas whose value belongs to a transaction.
const TRANSACTIONAL_PRAGMAS: &[&str] = &["application_id", "defer_foreign_keys", "user_version"];

pub(super) struct Plan {
    pub sql: String,
    pub uses: Vec<Use>,
    pub footprint: Arc<Footprint>,
    /// The fingerprint of the rights that were last found to be enough.
    pub permitted_to: AtomicU64,
    pub verb: Verb,
    pub writes: bool,
    /// Writes to the branch, as opposed to temporary tables only.
    pub writes_branch: bool,
    /// Whether it starts a transaction, where those start by themselves.
    pub begins: bool,
    pub returns_rows: bool,
    pub personalises: bool,
    /// Changes the options of a search index, which SQLite caches along with the schema.
    pub configures_search: bool,
    /// Calls a function that forks, merges or discards.
    pub calls_out: bool,
    pub sets_foreign_keys: Option<bool>,
    /// The savepoint that it names, in lower case.
    pub savepoint: Option<String>,
    /// The table of an `ALTER TABLE`, in lower case.
    pub altered: Option<String>,
    /// The tables for which it may generate ids.
    pub id_tables: Vec<IdTable>,
    grouping: Option<Grouping>,
    reusable: bool,
}

impl Plan {
    pub fn has_effect(&self) -> bool {
        self.writes || self.calls_out || self.personalises || self.verb.controls_transaction()
    }
}

type FindTable<'a> = &'a dyn Fn(&str) -> Result<Option<Arc<dyn ExternalTable>>>;
type FindFunction<'a> = &'a dyn Fn(&str) -> Result<Option<ExternalFunction>>;

pub(super) struct UserConnection {
    inner: VolumeConnection,
    observed: Arc<Mutex<Observed>>,
    plans: HashMap<String, Arc<Plan>>,
    definitions: Option<Arc<Definitions>>,
    /// Each with its full name.
    lent: Vec<(CString, String)>,
    lent_functions: Vec<CString>,
    /// Of the statement that is about to run.
    pub confinement: Option<Confinement>,
}

fn refused(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Sql, message)
}

impl UserConnection {
    pub fn open(volume: Volume) -> Result<Self> {
        let mut inner = VolumeConnection::open_for_users(volume)?;
        let observed = Arc::<Mutex<Observed>>::default();
        let notes = observed.clone();
        inner.db.authorizer(Some(move |context: rusqlite::hooks::AuthContext<'_>| {
            notes.lock().unpoisoned().authorize(context)
        }))?;
        Ok(Self {
            inner,
            observed,
            plans: HashMap::new(),
            definitions: None,
            lent: Vec::new(),
            lent_functions: Vec::new(),
            confinement: None,
        })
    }

    /// Whether it has settings or temporary objects, and so must not serve anyone else.
    pub fn is_personalised(&self) -> bool {
        self.observed.lock().unpoisoned().personalised
    }

    pub fn personalise(&self) {
        self.observed.lock().unpoisoned().personalised = true;
    }

    pub fn point_at(&mut self, volume: Volume) -> Result<()> {
        let has_new_schema = self.inner.point_at(volume);
        if !matches!(has_new_schema, Ok(false)) {
            self.forget_plans();
        }
        has_new_schema.map(drop)
    }

    /// For when the schema or a setting has changed under them.
    pub fn forget_plans(&mut self) {
        self.plans.clear();
        self.definitions = None;
    }

    pub fn definitions(&mut self) -> Result<Arc<Definitions>> {
        let known = self.definitions.take();
        let definitions = known.map_or_else(|| Definitions::read(self).map(Arc::new), Ok);
        Ok(self.definitions.insert(definitions.map_err(|error| self.explain(error))?).clone())
    }

    pub fn lent_names(&self) -> Vec<&str> {
        self.lent.iter().filter_map(|(name, _)| name.to_str().ok()).collect()
    }

    /// Compiles `sql` only to see what it touches.
    pub fn uses_of(&self, sql: &str) -> Result<Vec<Use>> {
        Ok(self.observe(|| self.prepare(sql))?.1.uses)
    }

    fn observe<T>(&self, prepare: impl FnOnce() -> rusqlite::Result<T>) -> Result<(T, Observed)> {
        let mut notes = self.observed.lock().unpoisoned();
        notes.take();
        notes.is_compiling = true;
        drop(notes);
        let prepared = prepare().map_err(|error| self.explain(error.into()));
        let observed = self.observed.lock().unpoisoned().take();
        Ok((prepared?, observed))
    }

    /// Call [`Self::finish_statement`] afterwards, whatever the outcome.
    pub fn plan(
        &mut self,
        sql: &str,
        find_table: FindTable<'_>,
        find_function: FindFunction<'_>,
    ) -> Result<Arc<Plan>> {
        if let Some(plan) = self.plans.get(sql) {
            return Ok(plan.clone());
        }
        let verb = Verb::of(sql);
        let text = single_statement(sql, verb)?;
        let with_keyword = (verb == Verb::Define).then(|| autoincrement::declare(text)).flatten();
        let plan = match with_keyword.map(|text| self.compile(&text, verb)) {
            Some(Ok(plan)) => plan,
            Some(Err(error)) if error.kind() != ErrorKind::Sql => return Err(error),
            _ => self.compile_with_external_tables(text, verb, find_table, find_function)?,
        };
        let plan = Arc::new(plan);
        if plan.reusable {
            if self.plans.len() >= CACHED_STATEMENTS {
                self.plans.clear();
            }
            self.plans.insert(sql.to_owned(), plan.clone());
        }
        Ok(plan)
    }

    fn compile_with_external_tables(
        &mut self,
        sql: &str,
        verb: Verb,
        find: FindTable<'_>,
        find_function: FindFunction<'_>,
    ) -> Result<Plan> {
        loop {
            let error = match self.compile(sql, verb) {
                Err(error) => error,
                plan => return plan,
            };
            if let Some(name) =
                error.message().strip_prefix("no such function: ").map(str::to_ascii_lowercase)
            {
                let (function, name) =
                    find_function(&name)?.zip(CString::new(name).ok()).ok_or(error)?;
                external::lend_function(&self.inner, &name, function)?;
                self.lent_functions.push(name);
                continue;
            }
            let missing =
                error.message().strip_prefix("no such table: ").map(str::to_ascii_lowercase);
            let Some((qualified, name)) = missing.as_deref().and_then(|qualified| {
                let name = CString::new(qualified.rsplit('.').next()?).ok()?;
                self.lent.iter().all(|it| it.0 != name).then_some((qualified, name))
            }) else {
                return Err(error);
            };
            let table = find(qualified)?.ok_or(error)?;
            if self.lent.is_empty() {
                self.require_own_tables(sql, find)?;
            }
            external::lend(&self.inner, &name, table)?;
            self.lent.push((name, qualified.to_owned()));
        }
    }

    /// A lent table also answers to its bare name, so the statement's other tables must all exist.
    fn require_own_tables(&self, sql: &str, find: FindTable<'_>) -> Result<()> {
        let is_external = |name: &str| matches!(find(&name.to_ascii_lowercase()), Ok(Some(_)));
        let probe = self.prepare(&external::with_stand_ins(sql, is_external));
        let Err(error) = probe.map_err(|error| self.explain(error.into())) else { return Ok(()) };
        match error.message().strip_prefix("no such table: ") {
            // An external one can still come up, from inside a temporary view.
            Some(name) if !is_external(name) => Err(error),
            _ => Ok(()),
        }
    }

    fn compile(&self, sql: &str, verb: Verb) -> Result<Plan> {
        let observe = || self.observe(|| self.prepare_cached(sql));
        let (mut statement, mut observed) = observe()?;
        if !observed.anything {
            // It came from the cache, unseen by the authorizer.
            statement.discard();
            (statement, observed) = observe()?;
        }
        let (pragma, sets) = pragma(sql).unwrap_or_default();
        // `PRAGMA optimize` reports itself read-only, then runs `ANALYZE`.
        let writes = (!statement.readonly() && statement.is_explain() == 0) || pragma == "optimize";
        let writes_branch =
            writes && pragma != "journal_mode" && (observed.writes_main || !observed.writes_temp);
        let begins = match verb {
            Verb::Pragma => sets && TRANSACTIONAL_PRAGMAS.contains(&pragma.as_str()),
            Verb::Savepoint => true,
            Verb::Begin => false,
            _ => writes,
        };
        let (mut id_tables, mut configures_search) = (Vec::new(), false);
        // FTS5 takes an option as `INSERT INTO t (t, rank) VALUES (name, value)`.
        let names_rank = || tokens(sql).any(|token| token.name().eq_ignore_ascii_case("rank"));
        for table in &observed.inserts {
            // Even `DROP TABLE` can generate ids, through a cascade that fires a trigger.
            if writes_branch
                && !table.starts_with("sqlite_")
                && observed.dropped.as_ref() != Some(table)
            {
                id_tables.extend(IdTable::of(self, table, observed.deletes.contains(table))?);
                // A vector table takes its ids from this shadow table.
                id_tables.extend(IdTable::of(self, &format!("{table}_rowids"), true)?);
                configures_search |= self
                    .table_exists(Some("main"), format!("{table}_config").as_str())?
                    && names_rank();
            }
        }
        let calls_out = !self.lent_functions.is_empty();
        let reusable = self.lent.is_empty()
            && !calls_out
            && !matches!(verb, Verb::Define | Verb::Pragma)
            && sql.len() <= MAX_CACHED_SQL_BYTES;
        Ok(Plan {
            sql: sql.to_owned(),
            footprint: Arc::new(self.footprint(sql, &observed.uses)?),
            grouping: Grouping::of(sql, &observed.uses).filter(|_| reusable),
            uses: observed.uses,
            permitted_to: AtomicU64::new(0),
            verb,
            writes,
            writes_branch,
            begins,
            returns_rows: statement.column_count() > 0,
            personalises: observed.personalises,
            configures_search,
            calls_out,
            sets_foreign_keys: observed.sets_foreign_keys,
            savepoint: observed.savepoint,
            altered: observed.altered,
            id_tables,
            reusable,
        })
    }

    fn footprint(&self, sql: &str, uses: &[Use]) -> Result<Footprint> {
        let joined = joined_columns(self, &[sql])?;
        let mut footprint = match joined.is_empty() {
            true => Footprint::of(uses),
            false => Footprint::of(&[uses, &joined].concat()),
        };
        for (name, (_, qualified)) in self.lent_names().into_iter().zip(&self.lent) {
            let columns = footprint.reads.remove(name).unwrap_or_default();
            footprint.reads.insert(qualified.clone(), columns);
        }
        Ok(footprint)
    }

    /// Runs the statement once for each set of parameters, and gathers the results.
    pub fn run_plan(&self, plan: &Plan, runs: &[Params]) -> Result<Rows> {
        self.run_plan_into(plan, runs, None)
    }

    /// The rows go to `sink`, if there is one.
    pub fn run_plan_into(
        &self,
        plan: &Plan,
        runs: &[Params],
        mut sink: Option<&mut RowSink<'_>>,
    ) -> Result<Rows> {
        let (mut result, mut bytes) = (Rows::default(), 0);
        let grouped = plan.grouping.as_ref().map(|it| it.run(self, &plan.sql, runs, &mut result));
        let runs = grouped.unwrap_or(Ok(runs)).map_err(|error| self.explain(error))?;
        let mut statement = self.prepare_cached(&plan.sql)?;
        let outcome = runs.iter().try_for_each(|params| {
            params.bind(&mut statement)?;
            let mut rows = statement.raw_query();
            while let Some(row) = rows.next()? {
                let cell = |index| Value::from_sqlite(row.get_ref(index)?);
                let width = row.as_ref().column_count();
                let values = (0..width).map(cell).collect::<Result<_>>()?;
                let wants_more = match &mut sink {
                    Some(sink) => sink(values)?,
                    None => {
                        result.rows.push(values);
                        !self.confinement.is_some_and(|it| it.is_passed_by(&result, &mut bytes))
                    }
                };
                if !wants_more {
                    break;
                }
            }
            drop(rows);
            if plan.writes && plan.verb.changes_rows() {
                *result.changed.get_or_insert(0) += self.changes();
            }
            Ok(())
        });
        result.columns = statement.column_names().map(str::to_owned).collect();
        if plan.verb == Verb::Insert && result.changed > Some(0) {
            result.last_rowid = Some(self.last_insert_rowid());
        }
        if !plan.reusable {
            statement.discard();
        }
        outcome.map(|()| result).map_err(|error| self.explain(error))
    }

    pub fn finish_statement(&mut self) {
        if !self.lent.is_empty() || !self.lent_functions.is_empty() {
            self.flush_prepared_statement_cache();
            for name in self.lent_functions.drain(..) {
                // This fails only while a statement is running, and none is.
                let _ = self.inner.remove_function(name.as_c_str(), -1);
            }
            self.lent.drain(..).for_each(|(name, _)| external::take_back(&self.inner, &name));
        }
    }

    /// Replaces SQLite's bare "not authorized" or "disk I/O error" by its cause.
    pub fn explain(&self, error: Error) -> Error {
        let refusal = self.observed.lock().unpoisoned().refusal.take();
        let error = refusal.map_or_else(|| self.inner.explain(error), refused);
        if error.message() == "string or blob too big" {
            return Error::limit("a value or a row can hold at most 256 MiB");
        }
        error
    }
}

/// The one statement in `sql`, without what surrounds it.
fn single_statement(sql: &str, verb: Verb) -> Result<&str> {
    if verb == Verb::Vacuum {
        return Err(refused(
            "VACUUM is not available: `gc` frees space, and `backup` makes a copy",
        ));
    }
    if sql.contains('\0') {
        return Err(refused("the SQL holds a NUL character; pass such text as a parameter"));
    }
    let mut statements = split(sql);
    match (statements.next(), statements.next()) {
        (Some((_, text, _)), None) => Ok(text),
        (None, _) => Err(refused("there is no statement in the SQL")),
        _ => Err(refused("this call takes one statement; run several as a script")),
    }
}

impl Deref for UserConnection {
    type Target = VolumeConnection;

    fn deref(&self) -> &VolumeConnection {
        &self.inner
    }
}

impl Borrow<VolumeConnection> for UserConnection {
    fn borrow(&self) -> &VolumeConnection {
        &self.inner
    }
}
