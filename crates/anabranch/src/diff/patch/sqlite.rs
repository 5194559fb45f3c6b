//! The patch for SQLite. It already has what triggers and cascades wrote, so it runs with both
//! off, and checks the foreign keys at its end.
//!
//! The `sqlite3` shell goes on after an error, so misses are noted and judged once, at the end.

use anabranch_store::{Error, Result};

use super::statements::label;
use super::unique_swaps::UniqueSwaps;
use super::{Dialect, Patch};
use crate::diff::pairing::TablePair;
use crate::diff::reading::Record;
use crate::diff::rows::RowChange;
use crate::diff::schema::{Content, Object, Schema, Table};
use crate::diff::schema_changes::{SchemaChange, SchemaOp};
use crate::diff::{Op, renaming};
use crate::sql::{ConstraintKind, TableDefinition, Value, quote_identifier as quote};

/// A guard that holds changes no row, so `changes()` is 0 after a statement that failed to compile.
const START: &str = "BEGIN;
CREATE TEMP TABLE anabranch_missed (what);
CREATE TEMP TABLE anabranch_before AS SELECT 0 AS version, 0 AS dangling;
CREATE TEMP TABLE anabranch_verdict (missed CONSTRAINT \"the database no longer has the patch's old values\" CHECK (missed = 0));
DELETE FROM anabranch_missed;";
const END: &str = "SELECT 'no longer as in the patch: ' || what FROM anabranch_missed;
INSERT OR ROLLBACK INTO anabranch_verdict SELECT count(*) FROM anabranch_missed;
DROP TABLE IF EXISTS temp.anabranch_missed;
DROP TABLE IF EXISTS temp.anabranch_before;
DROP TABLE IF EXISTS temp.anabranch_verdict;
COMMIT;";
const SCHEMA_VERSION: &str = "(SELECT schema_version FROM pragma_schema_version)";
const DANGLING: &str = "(SELECT count(*) FROM pragma_foreign_key_check)";

impl Patch<'_> {
    pub(super) fn sqlite(&mut self, pairs: &[usize], changes: &[SchemaChange]) -> Result<()> {
        let (all, sides) = (&self.comparison.pairs, &self.comparison.sides);
        let (gone, kept): (Vec<usize>, Vec<usize>) =
            pairs.iter().partition(|&&pair| all[pair].to.is_none());
        let changed: Vec<_> =
            kept.iter().copied().filter(|&pair| self.comparison.may_differ(pair)).collect();
        kept.iter().try_for_each(|&pair| self.require_patchable(pair))?;
        let [dropped, created] =
            [0, 1].map(|side| self.redone(side, &sides[side].schema, pairs, changes));
        let mut tables = sides.iter().flat_map(|side| &side.schema.tables);
        let has_references = tables.any(|table| !table.references.is_empty());

        if has_references {
            (self.write)("PRAGMA foreign_keys = OFF;")?;
        }
        (self.write)(START)?;
        if has_references {
            self.change(
                "foreign keys",
                &format!("UPDATE anabranch_before SET dangling = {DANGLING}"),
            )?;
        }
        for Object { kind, name, sql, .. } in dropped.into_iter().rev() {
            let sql = Dialect::Sqlite.literal(&Value::from(&**sql))?;
            self.guard(name, &format!("{sql} NOT IN (SELECT ifnull(sql, '') FROM sqlite_master)"))?;
            self.define(name, &format!("DROP {} {}", kind.to_uppercase(), quote(name)))?;
        }
        gone.into_iter().try_for_each(|pair| self.drop_table(pair))?;
        let names: Vec<_> = kept.iter().filter_map(|&pair| all[pair].newer_names()).collect();
        renaming::statements(&names).iter().try_for_each(|rename| self.define(rename, rename))?;
        kept.iter().try_for_each(|&pair| self.reshape(&all[pair]))?;
        changed.iter().try_for_each(|&pair| self.rows(pair))?;
        created.into_iter().try_for_each(|object| self.define(&object.name, &object.sql))?;
        self.rebuild_search_indexes(&changed)?;
        if has_references {
            self.guard(
                "foreign keys",
                &format!("{DANGLING} > (SELECT dangling FROM anabranch_before)"),
            )?;
        }
        (self.write)(END)?;
        if has_references { (self.write)("PRAGMA foreign_keys = ON;") } else { Ok(()) }
    }

    /// Refuses now what would be sure to fail when the patch is applied.
    fn require_patchable(&self, index: usize) -> Result<()> {
        let pair = &self.comparison.pairs[index];
        let table = pair.table();
        let is_contentless = table.content() == Some(&Content::Unreadable) && table.has_shadows();
        if is_contentless && self.comparison.may_differ(index) {
            return Err(Error::invalid(format!(
                "the contentless index {:?} has no rows to put in a patch",
                table.name
            )));
        }
        let Some(from) = &pair.from else { return Ok(()) };
        let definition = TableDefinition::read(&table.sql).unwrap_or_default();
        for (index, column) in
            table.columns.iter().enumerate().filter(|(index, _)| pair.columns[*index].is_none())
        {
            let says = |is_it: fn(&ConstraintKind<'_>) -> bool| {
                definition.columns.get(index).is_some_and(|column| column.has(is_it))
            };
            let needs_value = says(|it| matches!(it, ConstraintKind::NotNull))
                || column
                    .default
                    .as_ref()
                    .is_some_and(|default| !default.eq_ignore_ascii_case("null"));
            let needs_no_rows = if column.generated {
                says(|it| matches!(it, ConstraintKind::Generated { is_stored: true, .. }))
            } else {
                needs_value && pair.defaults[index] == Value::Null
            };
            if says(|it| matches!(it, ConstraintKind::Unique(_)))
                || (needs_no_rows
                    && self.comparison.sides[0].first(&from.select("1"), &[])?.is_some())
            {
                return Err(Error::invalid(format!(
                    "the patch cannot add the column {:?}, as ALTER TABLE refuses its definition; make that change in both databases first, or leave its table out",
                    column.name
                )));
            }
        }
        Ok(())
    }

    /// The indexes, views and triggers of one side that are dropped first or created last, in the
    /// order to create them in.
    fn redone<'s>(
        &self,
        side: usize,
        schema: &'s Schema,
        pairs: &[usize],
        changes: &[SchemaChange],
    ) -> Vec<&'s Object> {
        let is_changed = |kind: &str, name: &str| {
            changes
                .iter()
                .any(|change| change.kind == kind && change.name.eq_ignore_ascii_case(name))
        };
        let pair_of = |name: &str| {
            pairs.iter().copied().find(|&pair| {
                let TablePair { from, to, .. } = &self.comparison.pairs[pair];
                [from, to][side].as_ref().is_some_and(|table| table.name.eq_ignore_ascii_case(name))
            })
        };
        // `ALTER TABLE` fails while any view or trigger mentions a table that is missing.
        let drops_table =
            |change: &SchemaChange| change.kind == "table" && change.op == SchemaOp::Drop;
        let alters =
            |change: &SchemaChange| change.kind == "column" || change.op == SchemaOp::Rename;
        let may_break = changes.iter().any(drops_table) && changes.iter().any(alters);
        let is_redone = |Object { kind, name, table, .. }: &Object| {
            let pair = pair_of(table);
            let would_fire = pair.is_some_and(|pair| self.comparison.may_differ(pair));
            is_changed(kind, name)
                || (kind == "trigger" && (would_fire || is_changed("view", table)))
                || (kind != "index" && may_break && (pair.is_some() || self.diff.includes(table)))
        };
        let mut objects: Vec<_> =
            schema.objects.iter().filter(|object| is_redone(object)).collect();
        objects.sort_by_key(|object| object.kind == "trigger");
        objects
    }

    fn drop_table(&mut self, pair: usize) -> Result<()> {
        let table = self.comparison.pairs[pair].table();
        let name = quote(&table.name);
        self.rows(pair)?;
        if !matches!(table.content(), Some(Content::External(_) | Content::Unreadable)) {
            self.guard(&table.name, &format!("EXISTS (SELECT 1 FROM {name})"))?;
        }
        self.define(&table.name, &format!("DROP TABLE {name}"))
    }

    fn reshape(&mut self, pair: &TablePair) -> Result<()> {
        let (to, name) = (pair.table(), quote(&pair.table().name));
        let Some(from) = &pair.from else { return self.define(&to.name, &to.sql) };
        for (column, _) in to.columns.iter().zip(&pair.columns).filter(|(_, old)| old.is_none()) {
            let add = format!(
                "ALTER TABLE {name} ADD COLUMN {} {}",
                quote(&column.name),
                column.definition
            );
            self.define(&format!("{}.{}", to.name, column.name), &add)?;
        }
        for old in (0..from.columns.len()).rev().filter(|&old| pair.successor(old).is_none()) {
            let old = &from.names[old];
            let aside =
                if to.column(old).is_some() { renaming::set_aside(old) } else { old.clone() };
            let drop = format!("ALTER TABLE {name} DROP COLUMN {}", quote(&aside));
            self.define(&format!("{}.{old}", to.name), &drop)?;
        }
        Ok(())
    }

    /// Rows leave, then change, then arrive. One that is in another's way leaves and arrives.
    fn rows(&mut self, index: usize) -> Result<()> {
        let pair = &self.comparison.pairs[index];
        let (trades, mut has_trades) = (UniqueSwaps::find(self.comparison, index)?, false);
        for step in [Op::Delete, Op::Update, Op::Insert] {
            for change in self.comparison.rows(index)? {
                let RowChange { before, after } = change?;
                let (before, after) = (before.as_ref(), after.as_ref());
                let updated = before.zip(after);
                let stays = updated.is_some_and(|(old, new)| !trades.is_in_the_way(old, new));
                has_trades |= updated.is_some() && !stays;
                match (step, stays) {
                    (Op::Delete, false) if before.is_some() => self.row(pair, before, None)?,
                    (Op::Update, true) => self.row(pair, before, after)?,
                    (Op::Insert, false) if after.is_some() => self.row(pair, None, after)?,
                    _ => {}
                }
            }
        }
        if has_trades { self.guard_reinsertion(pair.table()) } else { Ok(()) }
    }

    /// Inserting a row again would lose a column, or fire a trigger, that the patch does not know.
    fn guard_reinsertion(&mut self, table: &Table) -> Result<()> {
        let (name, width) = (Value::from(&*table.name), table.columns.len());
        let is_missed = format!(
            "(SELECT count(*) FROM pragma_table_xinfo({name})) != {width} OR EXISTS \
             (SELECT 1 FROM sqlite_master WHERE type = 'trigger' AND tbl_name = {name} COLLATE NOCASE)"
        );
        self.guard(&format!("the columns or triggers of {}", table.name), &is_missed)
    }

    /// The triggers that keep them up to date were off.
    fn rebuild_search_indexes(&mut self, changed: &[usize]) -> Result<()> {
        let pairs = &self.comparison.pairs;
        for (index, pair) in pairs.iter().enumerate() {
            let Some(Content::External(content)) =
                pair.to.as_ref().and_then(|table| table.content())
            else {
                continue;
            };
            let is_content =
                |&other: &usize| pairs[other].table().name.eq_ignore_ascii_case(content);
            if changed.contains(&index) || (pair.from.is_some() && changed.iter().any(is_content)) {
                let name = &pair.table().name;
                self.change(
                    name,
                    &format!("INSERT INTO {0} ({0}) VALUES ('rebuild')", quote(name)),
                )?;
            }
        }
        Ok(())
    }

    fn row(
        &mut self,
        pair: &TablePair,
        before: Option<&Record>,
        after: Option<&Record>,
    ) -> Result<()> {
        self.change(&label(pair, before, after), &Dialect::Sqlite.statement(pair, before, after)?)
    }

    /// A statement that must change one row.
    fn change(&mut self, what: &str, statement: &str) -> Result<()> {
        (self.write)(&format!("{statement};"))?;
        self.guard(what, "changes() != 1")
    }

    /// A statement that must change the schema.
    fn define(&mut self, what: &str, statement: &str) -> Result<()> {
        (self.write)(&format!("UPDATE anabranch_before SET version = {SCHEMA_VERSION};"))?;
        (self.write)(&format!("{statement};"))?;
        self.guard(what, &format!("{SCHEMA_VERSION} = (SELECT version FROM anabranch_before)"))
    }

    fn guard(&mut self, what: &str, is_missed: &str) -> Result<()> {
        let what = Value::from(what);
        (self.write)(&format!("INSERT INTO anabranch_missed SELECT {what} WHERE {is_missed};"))
    }
}
