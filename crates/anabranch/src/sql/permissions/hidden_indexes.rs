//! Keeping a role's statements off the indexes that depend on a column which it may not read.
//!
//! Rows come in the order of the index that finds them, and SQLite cannot be told to pass one over.
//! So a statement whose query plan has such an index runs with hints that rule it out. Only the plan
//! of the final text is trusted. A trigger can be given no hint, and is refused instead.

use std::sync::Arc;

use anabranch_store::{Error, ErrorKind, Result, Unpoisoned};
use rusqlite::Connection;
use rusqlite::config::DbConfig::{SQLITE_DBCONFIG_ENABLE_FKEY, SQLITE_DBCONFIG_TRIGGER_EQP};

use crate::rights::{Object, Privilege, Rights};
use crate::sql::catalog::introspection::{column_names, lower, pragma};
use crate::sql::compiler::{
    Definitions, HintedStatement, Plan, TableAccess, UserConnection, with_index_hints,
};
use crate::sql::syntax::{StatementKind, quote_identifier, tokens, without_explain};

/// For so many mentions of tables, a hint that is quicker than a scan is looked for.
const MAX_TUNED_HINTS: usize = 8;
const NOT_INDEXED: &str = "NOT INDEXED";

/// What must run in place of the statement, if that would show the order of a hidden column.
pub(crate) fn avoid_hidden_indexes(
    connection: &mut UserConnection,
    plan: &Plan,
    rights: &Rights,
) -> Result<Option<Arc<HintedStatement>>> {
    use StatementKind::{Define, Explain, Insert, Modify, Query};
    if !rights.has_column_limits()
        || !matches!(plan.kind, Query | Insert | Modify | Define | Explain)
    {
        return Ok(None);
    }
    let mut known = plan.hinted.lock().unpoisoned();
    if known.0 != rights.fingerprint() {
        let definitions = connection.definitions()?;
        let search = Search { db: connection, definitions: &definitions, plan, rights };
        let hinted = search.run().map_err(|error| connection.explain(error))?;
        *known = (rights.fingerprint(), hinted.map(Arc::new));
    }
    Ok(known.1.clone())
}

/// The columns of its key, and any other that its definition names, in an expression or a condition.
pub(super) fn columns_of_index(db: &Connection, table: &str, index: &str) -> Result<Vec<String>> {
    let mut named: Vec<_> =
        pragma(db, "main.index_info", index, |row| lower(row, 2))?.into_iter().flatten().collect();
    let select = "SELECT name, sql FROM main.sqlite_schema WHERE type = 'index' AND sql NOT NULL";
    let mut select = db.prepare_cached(select)?;
    let mut rows = select.raw_query();
    while let Some(row) = rows.next()? {
        if row.get::<_, String>(0)? == index {
            let sql: String = row.get(1)?;
            let body = tokens(&sql).skip_while(|token| !token.is("("));
            named.extend(body.map(|token| token.name().to_ascii_lowercase()));
        }
    }
    Ok(column_names(db, table)?.into_iter().filter(|column| named.contains(column)).collect())
}

struct Index {
    name: String,
    table: String,
    is_hidden: bool,
}

impl Index {
    /// An alias can make it say yes wrongly, but nothing can make it say no.
    fn is_in(&self, step: &str) -> bool {
        (step.starts_with("SCAN ") || step.starts_with("SEARCH "))
            && format!("{step} ").contains(&format!(" INDEX {} ", self.name))
    }
}

fn hidden_in<'a>(steps: &[String], indexes: &'a [Index]) -> Vec<&'a Index> {
    indexes.iter().filter(|it| it.is_hidden && steps.iter().any(|step| it.is_in(step))).collect()
}

struct Search<'a> {
    db: &'a UserConnection,
    definitions: &'a Definitions,
    plan: &'a Plan,
    rights: &'a Rights,
}

impl Search<'_> {
    fn run(&self) -> Result<Option<HintedStatement>> {
        let sql = self.plan.sql.as_str();
        // A pragma can take effect as it is compiled, and one that is explained accesses no table.
        if self.plan.kind == StatementKind::Explain && self.plan.accesses.is_empty() {
            return Ok(None);
        }
        let first_steps = self.steps(sql)?;
        if !first_steps.iter().any(|step| step.contains(" INDEX ")) {
            return Ok(None);
        }
        let indexes = self.indexes()?;
        let mut used = hidden_in(&self.own_steps(sql, first_steps, &indexes)?, &indexes);
        let Some(&first) = used.first() else { return Ok(None) };

        // Without one index, SQLite may turn to that of another table.
        let (mut tables, mut hints) = (Vec::new(), Vec::new());
        while let Some(&index) = used.first() {
            if tables.contains(&index.table.as_str()) {
                return Err(self.refuse(index));
            }
            tables.extend(used.iter().map(|it| it.table.as_str()));
            hints.clear();
            let text = with_index_hints(self.db, self.definitions, sql, &mut |table| {
                let hint = tables.contains(&table).then(|| NOT_INDEXED.to_owned());
                hints.push((table.to_owned(), hint.clone()));
                hint
            })?;
            let steps = self.steps_if_valid(&text, &indexes)?;
            used = hidden_in(&steps.ok_or_else(|| self.refuse(index))?, &indexes);
        }
        let hinted: Vec<_> = (0..hints.len()).filter(|at| hints[*at].1.is_some()).collect();
        for at in hinted.into_iter().take(MAX_TUNED_HINTS) {
            self.tune(&mut hints, at, &indexes)?;
        }
        let text = self.text(&hints)?;
        if !self.reads_no_more(&text)? {
            return Err(self.refuse(first));
        }
        let columns = self.db.prepare(sql)?.column_names().map(str::to_owned).collect();
        Ok(Some(HintedStatement { sql: text, columns }))
    }

    /// Drops a hint that is not needed, or else names a visible index that can be searched.
    fn tune(
        &self,
        hints: &mut [(String, Option<String>)],
        at: usize,
        indexes: &[Index],
    ) -> Result<()> {
        let table = hints[at].0.clone();
        let visible = indexes.iter().filter(|it| it.table == table && !it.is_hidden);
        for index in [None].into_iter().chain(visible.map(Some)) {
            hints[at].1 = index.map(|it| format!("INDEXED BY {}", quote_identifier(&it.name)));
            let Some(steps) = self.steps_if_valid(&self.text(hints)?, indexes)? else { continue };
            let is_searched =
                |it: &Index| steps.iter().any(|step| step.starts_with("SEARCH") && it.is_in(step));
            if hidden_in(&steps, indexes).is_empty() && index.is_none_or(is_searched) {
                return Ok(());
            }
        }
        hints[at].1 = Some(NOT_INDEXED.to_owned());
        Ok(())
    }

    fn text(&self, hints: &[(String, Option<String>)]) -> Result<String> {
        let mut hints = hints.iter();
        let sql = self.plan.sql.as_str();
        with_index_hints(self.db, self.definitions, sql, &mut |_| hints.next()?.1.clone())
    }

    /// The role's rights were checked for the statement as it was written.
    fn reads_no_more(&self, text: &str) -> Result<bool> {
        let is_known = |new: &TableAccess| {
            let is_same = |old: &TableAccess| {
                (old.action, &old.table, &old.column, old.is_temporary)
                    == (new.action, &new.table, &new.column, new.is_temporary)
            };
            let is_no_table = self.definitions.get(false, &new.table).is_none();
            let is_visible = || self.rights.allows(Privilege::Read, Object::part_of(&new.table));
            (new.column.is_empty() && (is_no_table || is_visible()))
                || self.plan.accesses.iter().any(is_same)
        };
        Ok(self.db.accesses_of(text)?.iter().all(is_known))
    }

    /// Those of the tables of which the role may read a part.
    fn indexes(&self) -> Result<Vec<Index>> {
        let may_read = |object: Object<'_>| self.rights.allows(Privilege::Read, object);
        let mut indexes = Vec::new();
        for table in self.definitions.tables() {
            if !may_read(Object::part_of(table)) || may_read(Object::table(table)) {
                continue;
            }
            for name in pragma(self.db, "main.index_list", table, |row| row.get::<_, String>(1))? {
                let columns = columns_of_index(self.db, table, &name)?;
                let is_hidden = !columns.iter().all(|it| may_read(Object::column(table, it)));
                indexes.push(Index { name, table: table.to_owned(), is_hidden });
            }
        }
        Ok(indexes)
    }

    /// The rows of `EXPLAIN QUERY PLAN`, with those of the triggers.
    fn steps(&self, sql: &str) -> Result<Vec<String>> {
        let explain = || -> Result<Vec<String>> {
            let sql = format!("EXPLAIN QUERY PLAN {}", without_explain(sql));
            let (mut statement, mut steps) = (self.db.prepare(&sql)?, Vec::new());
            let mut rows = statement.raw_query();
            while let Some(row) = rows.next()? {
                steps.extend(row.get::<_, Option<String>>(3)?);
            }
            Ok(steps)
        };
        // Changing the setting makes SQLite compile each of its statements again.
        if !self.plan.writes || self.definitions.triggers.is_empty() {
            return explain();
        }
        self.db.set_db_config(SQLITE_DBCONFIG_TRIGGER_EQP, true)?;
        let steps = explain();
        self.db.set_db_config(SQLITE_DBCONFIG_TRIGGER_EQP, false)?;
        steps
    }

    /// `steps` without those for foreign keys, whose order shows only if they fire a trigger.
    fn own_steps(&self, sql: &str, steps: Vec<String>, indexes: &[Index]) -> Result<Vec<String>> {
        if !self.plan.writes
            || hidden_in(&steps, indexes).is_empty()
            || !self.db.db_config(SQLITE_DBCONFIG_ENABLE_FKEY)?
        {
            return Ok(steps);
        }
        let own = self.db.without_keys(|| self.steps(sql))?;
        let triggers = |all: &[String]| all.iter().filter(|it| it.starts_with("-- ")).count();
        Ok(if triggers(&own) == triggers(&steps) { own } else { steps })
    }

    /// `None` if SQLite cannot follow the hints.
    fn steps_if_valid(&self, text: &str, indexes: &[Index]) -> Result<Option<Vec<String>>> {
        match self.steps(text).map_err(|error| self.db.explain(error)) {
            Err(error) if error.kind() == ErrorKind::Sql => Ok(None),
            steps => self.own_steps(text, steps?, indexes).map(Some),
        }
    }

    fn refuse(&self, Index { name, table, .. }: &Index) -> Error {
        let message = format!(
            "this statement would go through {table:?} in the order of index {name:?}, which depends \
             on a column that the role may not read; in the trigger or view that reads the table, \
             write NOT INDEXED or INDEXED BY after its name"
        );
        let caller = &self.rights.caller;
        caller.refuse(caller.event("read").about(table.as_str()), message)
    }
}
