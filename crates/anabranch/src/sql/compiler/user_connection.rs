//! A connection for users' SQL: it compiles statements under the authorizer, and caches their plans.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use anabranch_store::{Error, ErrorKind, Result, Unpoisoned, Volume, interrupt};
use rusqlite::config::DbConfig;

use super::authorizer::{Observations, TableAccess};
use super::definitions::Definitions;
use super::drawn_keys::DrawnKey;
use super::plan::{Externals, Plan};
use super::rounding::{Rounding, StandIns, stand_in_name};
use super::scale;
use super::scaled_definition::with_scales;
use super::stand_ins::with_stand_ins;
use super::table_facts::TableFacts;
use crate::sql::catalog::introspection::children_of;
use crate::sql::connection::{CACHED_STATEMENTS, VolumeConnection};
use crate::sql::external::{
    ExternalFunction, ExternalTable, register_function, register_table, unregister_table,
};
use crate::sql::ids::with_autoincrement;
use crate::sql::syntax::{StatementKind, quote_identifier, single_statement, temporary_trigger};

type FindTable<'a> = &'a dyn Fn(&str) -> Result<Option<Arc<dyn ExternalTable>>>;
type FindFunction<'a> = &'a dyn Fn(&str) -> Result<Option<ExternalFunction>>;

pub(crate) struct UserConnection {
    connection: VolumeConnection,
    observed: Arc<Mutex<Observations>>,
    plans: HashMap<String, Arc<Plan>>,
    definitions: Option<Arc<Definitions>>,
    pub(super) tables: TableFacts,
    externals: Externals,
}

fn refused(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Sql, message)
}

impl UserConnection {
    pub fn open(volume: Volume) -> Result<Self> {
        let mut connection = crate::sql::external::open_for_users(volume)?;
        scale::register(&connection)?;
        let observed = Arc::<Mutex<Observations>>::default();
        let notes = observed.clone();
        connection.db.authorizer(Some(move |context: rusqlite::hooks::AuthContext<'_>| {
            notes.lock().unpoisoned().authorize(context)
        }))?;
        let (plans, tables, externals) = Default::default();
        Ok(Self { connection, observed, plans, definitions: None, tables, externals })
    }

    /// Whether it has settings, functions or temporary objects, and so must not serve anyone else.
    pub fn has_session_state(&self) -> bool {
        self.observed.lock().unpoisoned().session.exists
    }

    pub fn note_session_state(&self) {
        self.observed.lock().unpoisoned().session.exists = true;
    }

    pub fn note_function(&mut self, name: &str) {
        self.observed.lock().unpoisoned().session.functions.push(name.to_ascii_lowercase());
        self.forget_plans();
    }

    /// The pragmas that are not at their defaults, of those that change what a statement does.
    pub fn switches(&self) -> Vec<String> {
        let mut switches = self.observed.lock().unpoisoned().session.switches.clone();
        let has_keys = self.db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY).unwrap_or(true);
        switches.extend((!has_keys).then(|| "foreign_keys".to_owned()));
        switches
    }

    /// Whether a dialect is making a table anew, or was cut short in that. Foreign keys are then off.
    pub fn is_rebuilding(&self) -> bool {
        self.db_config(DbConfig::SQLITE_DBCONFIG_LEGACY_ALTER_TABLE).unwrap_or(true)
    }

    /// A dialect that makes a table anew keeps its values as they are. A user's pragma is no such case.
    fn rounds(&self) -> bool {
        !self.is_rebuilding() || self.switches().iter().any(|it| it == "legacy_alter_table")
    }

    pub fn point_at(&mut self, volume: Volume) -> Result<()> {
        let has_new_schema = self.connection.point_at(volume);
        if !matches!(has_new_schema, Ok(false)) {
            self.forget_plans();
        }
        has_new_schema.map(drop)
    }

    /// For when the schema or a setting has changed under them.
    pub fn forget_plans(&mut self) {
        self.plans.clear();
        (self.definitions, self.tables) = Default::default();
    }

    pub fn definitions(&mut self) -> Result<Arc<Definitions>> {
        let known = self.definitions.take();
        // Looking at the temporary schema would create it.
        let read = || Definitions::read(self, self.has_session_state()).map(Arc::new);
        let definitions = known.map_or_else(read, Ok).map_err(|error| self.explain(error))?;
        Ok(self.definitions.insert(definitions).clone())
    }

    /// Those of the present statement, without their schemas.
    pub fn external_table_names(&self) -> Vec<&str> {
        self.externals.tables.iter().map(|(name, _)| name.as_str()).collect()
    }

    /// Compiles `sql` only to see what it touches.
    pub fn accesses_of(&self, sql: &str) -> Result<Vec<TableAccess>> {
        Ok(self.observe(|| self.prepare(sql))?.1.accesses)
    }

    fn observe<T>(
        &self,
        prepare: impl FnOnce() -> rusqlite::Result<T>,
    ) -> Result<(T, Observations)> {
        let mut notes = self.observed.lock().unpoisoned();
        notes.take();
        notes.is_compiling = true;
        drop(notes);
        let prepared = prepare().map_err(|error| self.explain(error.into()));
        let observed = self.observed.lock().unpoisoned().take();
        Ok((prepared?, observed))
    }

    pub fn known_plan(&self, sql: &str) -> Option<&Arc<Plan>> {
        self.plans.get(sql)
    }

    /// Call [`Self::finish_statement`] afterwards, whatever the outcome. `is_drawn` says whether a
    /// table's ids come from a source's sequence.
    pub fn plan(
        &mut self,
        sql: &str,
        find_table: FindTable<'_>,
        find_function: FindFunction<'_>,
        is_drawn: &dyn Fn(&str) -> bool,
    ) -> Result<Arc<Plan>> {
        if let Some(plan) = self.plans.get(sql)
            && !plan.id_tables.iter().any(|it| is_drawn(&it.name))
            && plan.drawn_keys.iter().all(|it| is_drawn(&it.name))
        {
            return Ok(plan.clone());
        }
        let kind = StatementKind::of(sql);
        if kind == StatementKind::Vacuum {
            return Err(refused(
                "VACUUM is not available: `gc` frees space, and `backup` makes a copy",
            ));
        }
        let text = single_statement(sql)?;
        let scaled = (kind == StatementKind::Define && self.rounds())
            .then(|| with_scales(text, &self.observed.lock().unpoisoned().session.functions))
            .flatten();
        let text = scaled.as_deref().unwrap_or(text);
        let rewritten = (kind == StatementKind::Define).then(|| with_autoincrement(text)).flatten();
        let plan = match rewritten.map(|text| self.compile(&text, kind)) {
            Some(Ok(plan)) => plan,
            Some(Err(error)) if error.kind() != ErrorKind::Sql => return Err(error),
            _ => self.compile_with_externals(text, kind, find_table, find_function)?,
        };
        let plan = Arc::new(self.with_rewriting(plan, is_drawn)?);
        if plan.is_cacheable {
            if self.plans.len() >= CACHED_STATEMENTS {
                self.plans.clear();
            }
            self.plans.insert(sql.to_owned(), plan.clone());
        }
        Ok(plan)
    }

    /// Registers each external table or function that SQLite says is missing, and tries again.
    fn compile_with_externals(
        &mut self,
        sql: &str,
        kind: StatementKind,
        find_table: FindTable<'_>,
        find_function: FindFunction<'_>,
    ) -> Result<Plan> {
        loop {
            let error = match self.compile(sql, kind) {
                Err(error) => error,
                plan => return plan,
            };
            let missing = |what| error.message().strip_prefix(what).map(str::to_ascii_lowercase);
            if let Some(name) = missing("no such function: ") {
                register_function(self, &name, find_function(&name)?.ok_or(error)?)?;
                self.externals.functions.push(name);
                continue;
            }
            let Some(full_name) = missing("no such table: ") else { return Err(error) };
            let name = full_name.rsplit('.').next().unwrap_or_default().to_owned();
            if self.external_table_names().contains(&name.as_str()) {
                return Err(error);
            }
            let table = find_table(&full_name)?.ok_or(error)?;
            if self.externals.tables.is_empty() {
                self.require_own_tables(sql, find_table)?;
            }
            register_table(self, &name, table)?;
            self.externals.tables.push((name, full_name));
        }
    }

    /// An external table also answers to its bare name, so the statement's other tables must all exist.
    fn require_own_tables(&self, sql: &str, find: FindTable<'_>) -> Result<()> {
        let is_external = |name: &str| matches!(find(&name.to_ascii_lowercase()), Ok(Some(_)));
        let probe = self.prepare(&with_stand_ins(sql, is_external));
        let Err(error) = probe.map_err(|error| self.explain(error.into())) else { return Ok(()) };
        match error.message().strip_prefix("no such table: ") {
            // An external one can still come up, from inside a temporary view.
            Some(name) if !is_external(name) => Err(error),
            _ => Ok(()),
        }
    }

    fn compile(&self, sql: &str, kind: StatementKind) -> Result<Plan> {
        let observe = || self.observe(|| self.prepare_cached(sql));
        let (mut statement, mut observed) = observe()?;
        if !observed.anything {
            // It came from the cache, unseen by the authorizer.
            statement.discard();
            (statement, observed) = observe()?;
        }
        let mut drops_parent = false;
        if let Some(table) = observed.dropped.as_ref().map(|it| it.to_ascii_lowercase())
            && self.db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY)?
            && !children_of(self, &table)?.is_empty()
        {
            statement.discard();
            ((statement, observed), drops_parent) = (self.without_keys(observe)?, true);
        }
        let plan =
            Plan::new((self, &self.tables), (sql, kind), &statement, observed, &self.externals)?;
        Ok(Plan { drops_parent, ..plan })
    }

    fn with_rewriting(&self, mut plan: Plan, is_drawn: &dyn Fn(&str) -> bool) -> Result<Plan> {
        if plan.kind.changes_rows() && self.rounds() {
            plan.drawn_keys = plan.id_tables.extract_if(.., |it| is_drawn(&it.name)).collect();
            let keys = plan.drawn_keys.iter().map(|it| DrawnKey::of(self, it));
            let keys = keys.collect::<Result<Vec<_>>>()?;
            plan.rounding = Rounding::of(self, plan.sql.as_str(), &plan.accesses, &keys)?;
        }
        Ok(plan)
    }

    pub fn with_stand_in_triggers<T>(
        &self,
        stand_ins: &StandIns,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let StandIns { stored, temporary } = stand_ins;
        let result = temporary
            .iter()
            .try_for_each(|it| self.replace_trigger(&it.name, &it.own, &it.rounding))
            .and_then(|()| self.without_stored_triggers(stored, work));
        let restored = temporary
            .iter()
            .try_for_each(|it| self.replace_trigger(&it.name, &it.rounding, &it.own));
        result.and_then(|value| restored.map(|()| value))
    }

    /// Only if the temporary trigger is defined as `old`: a rollback can have put it back, or removed it.
    fn replace_trigger(&self, name: &str, old: &str, new: &str) -> Result<()> {
        let select = "SELECT 1 FROM temp.sqlite_schema WHERE type = 'trigger' AND sql = ?";
        let replace = || {
            if !self.prepare_cached(select)?.exists([old])? {
                return Ok(());
            }
            self.execute_batch(&format!("DROP TRIGGER temp.{}", quote_identifier(name)))?;
            self.execute_batch(&temporary_trigger(new))
                .or_else(|error| self.execute_batch(&temporary_trigger(old)).and(Err(error)))
        };
        interrupt::shielded(replace).map_err(|error| self.explain(error.into()))
    }

    /// Runs `work` with the temporary triggers that these statements make, in place of the stored ones.
    fn without_stored_triggers<T>(
        &self,
        triggers: &[String],
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if triggers.is_empty() {
            return work();
        }
        let had_state = self.has_session_state();
        let run = |sql: &str| interrupt::shielded(|| self.execute_batch(sql));
        let made = triggers.iter().try_for_each(|sql| run(sql));
        let result = made
            .and_then(|()| self.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false))
            .map_err(|error| self.explain(error.into()))
            .and_then(|_| work());
        self.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, true)?;
        // A statement that has rolled its transaction back has taken them with it.
        for index in 0..triggers.len() {
            let dropped = run(&format!("DROP TRIGGER IF EXISTS temp.{}", stand_in_name(index)));
            if let Err(error) = dropped {
                return result.and(Err(error.into()));
            }
        }
        self.observed.lock().unpoisoned().session.exists = had_state;
        result
    }

    /// For a connection whose foreign keys are on. Unlike the pragma, it works inside a transaction.
    pub fn without_keys<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, false)?;
        let result = work();
        self.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, true)?;
        result
    }

    pub fn finish_statement(&mut self) {
        if !self.externals.is_empty() {
            self.flush_prepared_statement_cache();
            let Externals { tables, functions } = std::mem::take(&mut self.externals);
            for name in functions {
                // This fails only while a statement is running, and none is.
                let _ = self.connection.remove_function(name.as_str(), -1);
            }
            tables.iter().for_each(|(name, _)| unregister_table(self, name));
        }
    }

    /// Replaces SQLite's bare "not authorized" or "disk I/O error" by its cause.
    pub fn explain(&self, error: Error) -> Error {
        let refusal = self.observed.lock().unpoisoned().refusal.take();
        let error = refusal.map_or_else(|| self.connection.explain(error), refused);
        if error.message() == "string or blob too big" {
            return Error::limit("a value or a row can hold at most 256 MiB");
        }
        error
    }
}

impl Deref for UserConnection {
    type Target = VolumeConnection;

    fn deref(&self) -> &VolumeConnection {
        &self.connection
    }
}

impl Borrow<VolumeConnection> for UserConnection {
    fn borrow(&self) -> &VolumeConnection {
        &self.connection
    }
}
