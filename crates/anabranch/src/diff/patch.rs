//! A diff as one transaction of SQL, which fails whole if a row no longer has its old values.
//! It is how a trial on a copy goes back to the database that it was copied from.

use super::change::{Op, hex};
use super::comparison::{Comparison, Diff};
use super::pairing::TablePair;
use super::reading::Record;
use super::renaming;
use super::rows::RowChange;
use super::schema::{Column, Content, Object, Table};
use super::schema_changes::{SchemaChange, SchemaOp};
use crate::{Error, Result, Value, quote_identifier as quote};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Sqlite,
    Postgres,
}

/// The `sqlite3` shell goes on after an error, so misses are noted and judged once, at the end.
/// A guard that holds changes no row, so `changes()` is 0 after a statement that failed to compile.
const SQLITE_START: &str = "BEGIN;
PRAGMA defer_foreign_keys = ON;
CREATE TEMP TABLE anabranch_missed (what);
CREATE TEMP TABLE anabranch_verdict (missed CONSTRAINT \"the database no longer has the patch's old values\" CHECK (missed = 0));
DELETE FROM anabranch_missed;";
const SQLITE_END: &str = "SELECT 'no longer as in the patch: ' || what FROM anabranch_missed;
INSERT OR ROLLBACK INTO anabranch_verdict SELECT count(*) FROM anabranch_missed;
DROP TABLE IF EXISTS temp.anabranch_missed;
DROP TABLE IF EXISTS temp.anabranch_verdict;
COMMIT;";
const POSTGRES_START: &str = "BEGIN;
SET CONSTRAINTS ALL DEFERRED;
CREATE TEMP TABLE anabranch_guard (what text, matched bigint CONSTRAINT \"the database no longer has the patch's old values\" CHECK (matched = 1)) ON COMMIT DROP;";

struct Patch<'a> {
    dialect: Dialect,
    comparison: &'a Comparison,
    write: &'a mut dyn FnMut(&str) -> Result<()>,
}

impl Diff {
    /// Hands the patch to `write` piece by piece. For PostgreSQL it carries rows only.
    pub fn write_patch(
        &self,
        dialect: Dialect,
        mut write: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        let (comparison, pairs) = self.compare()?;
        let mut changes = self.schema_changes(&comparison, &pairs)?;
        changes.retain(|change| change.kind != "rule");
        let is_refused = |change: &&SchemaChange| {
            dialect == Dialect::Postgres
                || (change.op == SchemaOp::Alter
                    && ["table", "column"].contains(&change.kind.as_str()))
        };
        if let Some(SchemaChange { op, kind, name, .. }) = changes.iter().find(is_refused) {
            return Err(Error::invalid(format!(
                "the patch cannot {} the {kind} {name:?}; make that change in both databases first, or leave its table out",
                op.as_str()
            )));
        }
        let mut patch = Patch { dialect, comparison: &comparison, write: &mut write };
        let pairs = patch.parents_first(pairs);
        match dialect {
            Dialect::Sqlite => patch.sqlite(&pairs, &changes),
            Dialect::Postgres => {
                (patch.write)(POSTGRES_START)?;
                patch.rows(&pairs)?;
                (patch.write)("COMMIT;")
            }
        }
    }
}

impl Patch<'_> {
    fn parents_first(&self, mut waiting: Vec<usize>) -> Vec<usize> {
        let mut ordered = Vec::new();
        while !waiting.is_empty() {
            let waits = |pair: usize| {
                waiting.iter().any(|&other| other != pair && self.refers(pair, other))
            };
            let next = waiting.iter().position(|&pair| !waits(pair)).unwrap_or(0);
            ordered.push(waiting.remove(next));
        }
        ordered
    }

    fn refers(&self, child: usize, parent: usize) -> bool {
        let [child, parent] = [child, parent].map(|pair| self.comparison.pairs[pair].table());
        child.references.iter().any(|reference| reference.parent.eq_ignore_ascii_case(&parent.name))
    }

    fn sqlite(&mut self, pairs: &[usize], changes: &[SchemaChange]) -> Result<()> {
        let (all, [older, newer]) = (&self.comparison.pairs, &self.comparison.sides);
        // The patch already has what triggers wrote, so they must not fire again.
        let is_redone = |object: &&Object| {
            let is_owner = |&pair: &usize| {
                let mut tables = all[pair].from.iter().chain(&all[pair].to);
                self.comparison.may_differ(pair)
                    && tables.any(|table| table.name.eq_ignore_ascii_case(&object.table))
            };
            changes
                .iter()
                .any(|change| (&change.kind, &change.name) == (&object.kind, &object.name))
                || (object.kind == "trigger" && pairs.iter().any(is_owner))
        };
        let [dropped, created] = [older, newer]
            .map(|side| side.schema.objects.iter().filter(is_redone).collect::<Vec<_>>());
        (self.write)(SQLITE_START)?;
        for object in dropped {
            self.require(&object.name, true)?;
            (self.write)(&format!("DROP {} {};", object.kind.to_uppercase(), quote(&object.name)))?;
        }
        let (gone, kept): (Vec<usize>, Vec<usize>) =
            pairs.iter().partition(|&&pair| all[pair].to.is_none());
        for &pair in gone.iter().rev() {
            let table = all[pair].table();
            self.each_row(pair, |op| op == Op::Delete)?;
            if table.content().is_none() {
                self.guard(&table.name, &format!("EXISTS (SELECT 1 FROM {})", quote(&table.name)))?;
            }
            (self.write)(&format!("DROP TABLE {};", quote(&table.name)))?;
        }
        let names: Vec<_> = kept.iter().filter_map(|&pair| all[pair].newer_names()).collect();
        renaming::statements(&names)
            .iter()
            .try_for_each(|statement| (self.write)(&format!("{statement};")))?;
        for &pair in &kept {
            self.reshape(&all[pair], changes)?;
        }
        self.rows(&kept)?;
        for table in kept
            .iter()
            .filter(|&&pair| self.comparison.may_differ(pair))
            .map(|&pair| all[pair].table())
        {
            match table.content() {
                Some(Content::External(_)) => (self.write)(&format!(
                    "INSERT INTO {0} ({0}) VALUES ('rebuild');",
                    quote(&table.name)
                ))?,
                Some(Content::Unreadable) if table.has_shadows() => {
                    return Err(Error::invalid(format!(
                        "the contentless index {:?} has no rows to put in a patch",
                        table.name
                    )));
                }
                _ => {}
            }
        }
        for object in created {
            self.require(&object.name, false)?;
            (self.write)(&format!("{};", object.sql))?;
            self.require(&object.name, true)?;
        }
        (self.write)(SQLITE_END)
    }

    fn reshape(&mut self, pair: &TablePair, changes: &[SchemaChange]) -> Result<()> {
        let (to, name) = (pair.table(), quote(&pair.table().name));
        let Some(from) = &pair.from else {
            self.require(&to.name, false)?;
            (self.write)(&format!("{};", to.sql))?;
            return self.require(&to.name, true);
        };
        if !changes.iter().any(|change| {
            change.table == to.name && ["table", "column"].contains(&change.kind.as_str())
        }) {
            return Ok(());
        }
        let columns = format!(
            "(SELECT group_concat(name) FROM pragma_table_xinfo({}) WHERE hidden != 1)",
            Value::from(to.name.as_str())
        );
        for (column, _) in to.columns.iter().zip(&pair.columns).filter(|(_, old)| old.is_none()) {
            let exists = format!(
                "instr(',' || {columns} || ',', {})",
                Value::from(format!(",{},", column.name))
            );
            self.guard(&format!("{}.{}", to.name, column.name), &exists)?;
            (self.write)(&format!(
                "ALTER TABLE {name} ADD COLUMN {} {};",
                quote(&column.name),
                column.definition
            ))?;
        }
        for old in (0..from.columns.len())
            .rev()
            .filter(|&old| pair.successor(old).is_none())
            .map(|old| &from.names[old])
        {
            let old = if to.column(old).is_some() { renaming::set_aside(old) } else { old.clone() };
            (self.write)(&format!("ALTER TABLE {name} DROP COLUMN {};", quote(&old)))?;
        }
        self.guard(&to.name, &format!("{columns} IS NOT {}", Value::from(to.names.join(","))))
    }

    fn guard(&mut self, what: &str, is_missed: &str) -> Result<()> {
        (self.write)(&format!(
            "INSERT INTO anabranch_missed SELECT {} WHERE {is_missed};",
            Value::from(what)
        ))
    }

    fn require(&mut self, name: &str, exists: bool) -> Result<()> {
        let negation = if exists { "NOT " } else { "" };
        self.guard(
            name,
            &format!(
                "{negation}EXISTS (SELECT 1 FROM main.sqlite_master WHERE name = {})",
                Value::from(name)
            ),
        )
    }

    /// Rows that others refer to are deleted last, so that nothing cascades or dangles. The rest
    /// go first, to free their unique values.
    fn rows(&mut self, pairs: &[usize]) -> Result<()> {
        let is_parent =
            |pair: usize| (0..self.comparison.pairs.len()).any(|child| self.refers(child, pair));
        let (parents, leaves): (Vec<usize>, Vec<usize>) =
            pairs.iter().rev().partition(|&&pair| is_parent(pair));
        leaves.into_iter().try_for_each(|pair| self.each_row(pair, |op| op == Op::Delete))?;
        pairs.iter().try_for_each(|&pair| self.each_row(pair, |op| op != Op::Delete))?;
        parents.into_iter().try_for_each(|pair| self.each_row(pair, |op| op == Op::Delete))
    }

    fn each_row(&mut self, index: usize, wanted: fn(Op) -> bool) -> Result<()> {
        let pair = &self.comparison.pairs[index];
        for change in self.comparison.rows(index)? {
            let RowChange { before, after } = change?;
            if !wanted(Op::of(before.as_ref(), after.as_ref())) {
                continue;
            }
            let statement = self.statement(pair, before.as_ref(), after.as_ref())?;
            let key = pair
                .to
                .as_ref()
                .zip(after)
                .or(pair.from.as_ref().zip(before))
                .and_then(|(table, record)| table.key_row(&record.values));
            let what = format!(
                "{} {}",
                pair.table().name,
                key.map(|key| key.to_string()).unwrap_or_default()
            );
            match self.dialect {
                Dialect::Sqlite => {
                    (self.write)(&format!("{statement};"))?;
                    self.guard(&what, "changes() != 1")?;
                }
                Dialect::Postgres => {
                    let what = self.literal(&what.into())?;
                    (self.write)(&format!(
                        "WITH changed AS ({statement} RETURNING 1) INSERT INTO anabranch_guard SELECT {what}, count(*) FROM changed;"
                    ))?;
                }
            }
        }
        Ok(())
    }

    fn statement(
        &self,
        pair: &TablePair,
        before: Option<&Record>,
        after: Option<&Record>,
    ) -> Result<String> {
        let (table, is_sqlite) = (pair.table(), self.dialect == Dialect::Sqlite);
        let (name, or_abort) = (quote(&table.name), if is_sqlite { " OR ABORT" } else { "" });
        let old = |before: &'_ Record, column: usize| {
            if pair.to.is_some() {
                pair.old_value(&before.values, column)
            } else {
                &before.values[column]
            }
            .clone()
        };
        let is_index = table.content().is_some() && !table.key_is_rowid;
        let Some(before) = before else {
            let after = after.expect("a change has a row");
            let cell = |column: usize| {
                Ok((quote(&table.names[column]), self.literal(&after.values[column])?))
            };
            let rowid = is_index.then(|| Ok(("rowid".to_owned(), after.rowid.to_string())));
            let (names, values): (Vec<_>, Vec<_>) =
                pair.stored_columns().map(cell).chain(rowid).collect::<Result<_>>()?;
            let overriding = if is_sqlite { "" } else { " OVERRIDING SYSTEM VALUE" };
            return Ok(format!(
                "INSERT{or_abort} INTO {name} ({}){overriding} VALUES ({})",
                names.join(", "),
                values.join(", ")
            ));
        };
        let conditions = pair
            .stored_columns()
            .map(|column| self.has(table, &table.columns[column], &old(before, column)));
        let conditions =
            conditions.chain(is_index.then(|| Ok(format!("rowid = {}", before.rowid))));
        let mut condition = conditions.collect::<Result<Vec<_>>>()?.join(" AND ");
        if pair.from.as_ref().is_some_and(|from| from.key_of(&before.values).is_none()) && !is_index
        {
            let place = table.rowid.as_deref().filter(|_| is_sqlite).unwrap_or("ctid");
            condition = format!("{place} = (SELECT {place} FROM {name} WHERE {condition} LIMIT 1)");
        }
        let Some(after) = after else { return Ok(format!("DELETE FROM {name} WHERE {condition}")) };
        let changed = pair
            .stored_columns()
            .filter(|&column| !old(before, column).is_same(&after.values[column]));
        let sets = changed.map(|column| {
            Ok(format!(
                "{} = {}",
                quote(&table.names[column]),
                self.literal(&after.values[column])?
            ))
        });
        Ok(format!(
            "UPDATE{or_abort} {name} SET {} WHERE {condition}",
            sets.collect::<Result<Vec<_>>>()?.join(", ")
        ))
    }

    fn has(&self, table: &Table, column: &Column, value: &Value) -> Result<String> {
        // Qualified, or SQLite would read the name of a missing column as a string.
        let (name, literal) =
            (format!("{}.{}", quote(&table.name), quote(&column.name)), self.literal(value)?);
        Ok(match (value, self.dialect) {
            (Value::Null, _) => format!("{name} IS NULL"),
            (Value::Text(_), Dialect::Sqlite) => {
                format!("{name} = {literal} AND {name} = {literal} COLLATE BINARY")
            }
            (_, Dialect::Postgres) if column.declared_type.contains("JSON") => {
                format!("{name}::jsonb = {literal}::jsonb")
            }
            _ => format!("{name} = {literal}"),
        })
    }

    /// For PostgreSQL everything is quoted, so that the column's own type reads it.
    fn literal(&self, value: &Value) -> Result<String> {
        let text = match (value, self.dialect) {
            // The shell drops a carriage return at the end of a line, even inside quotes.
            (Value::Text(text), Dialect::Sqlite) if text.contains('\r') => {
                return Ok(format!("CAST(x'{}' AS TEXT)", hex(text.as_bytes())));
            }
            (_, Dialect::Sqlite) | (Value::Null, _) => return Ok(value.to_string()),
            (Value::Text(text), _) if text.contains('\0') => {
                return Err(Error::invalid("PostgreSQL cannot hold text with a NUL character"));
            }
            (Value::Text(text), _) => text.clone(),
            (Value::Blob(bytes), _) => format!("\\x{}", hex(bytes)),
            (Value::Real(number), _) if number.is_infinite() => {
                if *number > 0.0 { "Infinity" } else { "-Infinity" }.into()
            }
            (number, _) => number.to_string(),
        };
        let prefix = if text.contains('\\') { "E" } else { "" };
        Ok(format!("{prefix}'{}'", text.replace('\\', "\\\\").replace('\'', "''")))
    }
}
