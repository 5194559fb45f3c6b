//! Bringing the target to the merged schema.
//!
//! Definitions are compared under the merged names, so that one side's rename does not look like
//! a change to everything that mentions the name.

use std::collections::HashSet;
use std::sync::Arc;

use anabranch_store::{Error, ErrorKind, Result};
use rusqlite::config::DbConfig;

use super::conflict::ConflictHandler;
use super::plan::{
    BASE, ColumnPlan, SOURCE, TARGET, TablePlan, changed_side, merged, schema_conflict,
};
use crate::diff::pairing::TablePair;
use crate::diff::reading::VolumeReader;
use crate::diff::renaming::{self, counterpart, set_aside};
use crate::diff::schema::{Object, Schema, Table};
use crate::sql::{Catalog, is_same_sql, quote_identifier as quote};

/// The three schemas under the merged names.
pub(super) struct Schemas<'a> {
    sides: [&'a VolumeReader; 3],
    renamed: [Arc<Schema>; 3],
    plans: &'a [TablePlan],
    only: Option<&'a [String]>,
}

/// What becomes of one table.
enum Step {
    Keep,
    Drop,
    Create(String),
    /// With the `ALTER TABLE`s that do it, if any can. Otherwise it is made anew from the last.
    Change(Option<Vec<String>>, String),
}

pub(super) struct Applied {
    /// The plans whose tables are new and empty, although the target has rows in them.
    pub rebuilt: HashSet<usize>,
    /// Those that could not be made before the rows were merged.
    pub late: Vec<Object>,
    pub catalog: Catalog,
    /// Whether the result needs schema notes of its own.
    pub changed: bool,
}

fn is_refusal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Sql | ErrorKind::Constraint)
}

impl<'a> Schemas<'a> {
    pub fn new(
        sides: [&'a VolumeReader; 3],
        plans: &'a [TablePlan],
        only: Option<&'a [String]>,
    ) -> Result<Self> {
        let renamed = |version: usize| {
            renaming::renamed(
                sides[version],
                &plans.iter().filter_map(|plan| plan.names(version)).collect::<Vec<_>>(),
            )
        };
        Ok(Self {
            sides,
            renamed: [renamed(BASE)?, renamed(SOURCE)?, renamed(TARGET)?],
            plans,
            only,
        })
    }

    /// Runs all of the statements or none. The inner error is SQLite's refusal.
    fn attempt(&self, work: &VolumeReader, statements: &[String]) -> Result<Result<()>> {
        work.run("SAVEPOINT attempt")?;
        // SQLite would take the quoted name of a dropped column for a string.
        let drops = self.plans.iter().flat_map(|plan| &plan.columns).any(|column| !column.kept);
        let was_lenient = work.db_config(DbConfig::SQLITE_DBCONFIG_DQS_DDL)?;
        work.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DDL, was_lenient && !drops)?;
        let result = renaming::run(work, statements).map_err(|error| work.explain(error));
        work.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DDL, was_lenient)?;
        match &result {
            Err(error) if !is_refusal(error) => return Err(error.clone()),
            Err(_) => work.run("ROLLBACK TO attempt")?,
            Ok(()) => {}
        }
        work.run("RELEASE attempt").map(|()| result)
    }

    fn tables(&self, plan: &TablePlan) -> [Option<&Arc<Table>>; 3] {
        [BASE, SOURCE, TARGET].map(|v| {
            Some(counterpart(&self.sides[v].schema, &self.renamed[v], plan.versions[v].as_ref()?))
        })
    }

    fn step(
        &self,
        plan: &TablePlan,
        in_source: &[TablePair],
        handler: &mut ConflictHandler<'_>,
    ) -> Result<Step> {
        let tables = self.tables(plan);
        let (source, target) = match tables {
            _ if !plan.selected => return Ok(Step::Keep),
            [Some(_), None, Some(_)] => return Ok(Step::Drop),
            [None, Some(source), None] => return Ok(Step::Create(source.sql.clone())),
            [_, Some(source), Some(target)] => (source, target),
            _ => return Ok(Step::Keep),
        };
        let mut stop =
            |what: &str| handler.stop(schema_conflict(&plan.name, what, plan.definitions()));
        if tables[BASE].is_none()
            && (source.names.len() != target.names.len() || !is_same_sql(&source.sql, &target.sql))
        {
            stop("Both sides created the table, and defined it differently");
            return Ok(Step::Keep);
        }
        let text = |part: fn(&Table) -> &str| {
            merged(tables.map(|table| table.map(|table| part(table))), |a, b| is_same_sql(a, b))
        };
        let (Some(constraints), Some(options)) =
            (text(|table| &table.constraints), text(|table| &table.options))
        else {
            stop("Both sides changed the table's constraints");
            return Ok(Step::Keep);
        };
        let reordered = tables[BASE].is_some()
            && plan.source_pair.is_some_and(|pair| !in_source[pair].keeps_order())
            && !plan
                .columns
                .iter()
                .filter(|column| column.kept)
                .filter_map(|column| column.source)
                .is_sorted();
        let mut rebuilds = reordered
            || !is_same_sql(constraints, &target.constraints)
            || !is_same_sql(options, &target.options);
        let (mut drops, mut adds, mut pieces) = (Vec::new(), Vec::new(), Vec::new());
        for column in &plan.columns {
            let definitions = [BASE, SOURCE, TARGET]
                .map(|v| Some(tables[v]?.columns[column.index(v)?].definition.as_str()));
            let was_redefined = || {
                definitions
                    .iter()
                    .flatten()
                    .any(|text| definitions[BASE].is_some_and(|base| !is_same_sql(base, text)))
            };
            let definition = merged(definitions, |a, b| is_same_sql(a, b))
                .filter(|_| column.kept || !was_redefined());
            let Some(definition) = definition else {
                let what = "The sides changed the column in different ways";
                handler
                    .stop(schema_conflict(&plan.name, what, definitions).in_column(&column.name));
                continue;
            };
            let (table, piece) =
                (quote(&plan.name), format!("{} {definition}", quote(&column.name)));
            match (column.kept, column.target) {
                (false, Some(index)) => drops.push(format!(
                    "ALTER TABLE {table} DROP COLUMN {}",
                    quote(&target.names[index])
                )),
                (true, None) => {
                    // `ADD COLUMN` would accept the quoted name of a dropped column, as a string.
                    rebuilds |= definition.contains('"') && plan.columns.iter().any(|c| !c.kept);
                    rebuilds |= plan.first_default(column).is_some();
                    adds.push(format!("ALTER TABLE {table} ADD COLUMN {piece}"));
                }
                (true, Some(index)) => {
                    rebuilds |= !is_same_sql(definition, &target.columns[index].definition)
                }
                (false, None) => {}
            }
            pieces.extend(
                column
                    .kept
                    .then_some((column.source.filter(|_| reordered).unwrap_or(usize::MAX), piece)),
            );
        }
        // Added first, since a table cannot lose its last column; dropped last to first, since a
        // generated column mostly follows what it uses.
        adds.extend(drops.into_iter().rev());
        if (!rebuilds && adds.is_empty()) || target.content().is_some() {
            return Ok(Step::Keep);
        }
        pieces.sort_by_key(|(order, _)| *order);
        let pieces = pieces
            .into_iter()
            .map(|(_, piece)| piece)
            .chain((!constraints.is_empty()).then(|| constraints.to_owned()));
        let create = format!(
            "CREATE TABLE {} ({}) {options}",
            quote(&plan.name),
            pieces.collect::<Vec<_>>().join(", ")
        );
        Ok(Step::Change((!rebuilds).then_some(adds), create))
    }

    /// The indexes, views and triggers of the result.
    fn objects(&self, handler: &mut ConflictHandler<'_>) -> Vec<Object> {
        let [base, source, target] = &self.renamed;
        let new_in_source = source.objects.iter().filter(|object| target.object(object).is_none());
        let mut objects = Vec::new();
        for object in target.objects.iter().chain(new_in_source) {
            let is_owner = |plan: &&TablePlan| {
                self.tables(plan)
                    .iter()
                    .flatten()
                    .any(|table| table.name.eq_ignore_ascii_case(&object.table))
            };
            let owner = self.plans.iter().find(is_owner);
            let is_named = |names: &[String]| {
                names.iter().any(|name| name.eq_ignore_ascii_case(&object.table))
            };
            let selected = owner.map_or(self.only.is_none_or(is_named), |plan| plan.selected);
            let versions = [base, source, target].map(|schema| schema.object(object));
            let side = if selected {
                changed_side(versions, |a, b| is_same_sql(&a.sql, &b.sql))
            } else {
                Some(TARGET)
            };
            if side.is_none() {
                let what = format!(
                    "The sides changed the {} {:?} in different ways",
                    object.kind, object.name
                );
                handler.stop(schema_conflict(
                    &object.table,
                    &what,
                    versions.map(|found| Some(found?.sql.as_str())),
                ));
            }
            objects.extend(versions[side.unwrap_or(TARGET)].cloned());
        }
        objects
    }

    /// `None` if a conflict leaves no schema to merge the rows into.
    pub fn apply(
        &self,
        work: &VolumeReader,
        in_source: &[TablePair],
        handler: &mut ConflictHandler<'_>,
    ) -> Result<Option<Applied>> {
        let known = handler.open.len();
        let steps = self
            .plans
            .iter()
            .map(|plan| self.step(plan, in_source, handler))
            .collect::<Result<Vec<_>>>()?;
        let objects = self.objects(handler);
        if handler.open.len() > known {
            return Ok(None);
        }
        let (original, renamed) = (&self.sides[TARGET].schema, &self.renamed[TARGET]);
        let stays = |old: &&Object| {
            objects.iter().any(|new| (&new.kind, &new.sql) == (&old.kind, &old.sql))
        };
        let drop =
            |object: &Object| format!("DROP {} IF EXISTS {}", object.kind, quote(&object.name));
        let mut first: Vec<_> =
            renamed.objects.iter().filter(|old| !stays(old)).map(drop).collect();
        let mut names = Vec::new();
        for (plan, step) in self.plans.iter().zip(&steps) {
            match (step, plan.names(TARGET)) {
                (Step::Drop, Some(old)) => {
                    // Renamed like the rest, so that what refers to it reads as it was compared.
                    let is_needed = self.plans.iter().any(|other| {
                        other.kept()
                            && other.versions[TARGET].is_some()
                            && other.name.eq_ignore_ascii_case(&old.table.name)
                    });
                    names.push((
                        Some(if is_needed {
                            set_aside(&old.table.name)
                        } else {
                            old.table.name.clone()
                        }),
                        old,
                    ));
                }
                (_, old) => names.extend(old.map(|old| (None, old))),
            }
        }
        let (doomed, names): (Vec<_>, Vec<_>) = names.into_iter().unzip();
        first.extend(renaming::statements(&names));
        first.extend(doomed.iter().flatten().map(|name| format!("DROP TABLE {}", quote(name))));
        if let Err(refusal) = self.attempt(work, &first)? {
            handler.stop(schema_conflict(
                "sqlite_schema",
                &format!("The renames cannot be made: {refusal}"),
                [None; 3],
            ));
            return Ok(None);
        }

        let mut rebuilt = HashSet::new();
        for (index, (plan, step)) in self.plans.iter().zip(&steps).enumerate() {
            let statements = match step {
                Step::Keep | Step::Drop => continue,
                Step::Change(Some(alters), _) if self.attempt(work, alters)?.is_ok() => continue,
                Step::Create(create) => vec![create.clone()],
                Step::Change(_, create) => {
                    rebuilt.insert(index);
                    vec![format!("DROP TABLE {}", quote(&plan.name)), create.clone()]
                }
            };
            if let Err(refusal) = self.attempt(work, &statements)? {
                handler.stop(schema_conflict(
                    &plan.name,
                    &format!("The merged table cannot be made: {refusal}"),
                    plan.definitions(),
                ));
                return Ok(None);
            }
        }
        // Made early where possible, so that a unique index names the two rows that clash.
        let mut late = Vec::new();
        let mut changed = !first.is_empty() || steps.iter().any(|step| !matches!(step, Step::Keep));
        for object in objects {
            let exists = "SELECT 1 FROM main.sqlite_schema WHERE type = ? AND name = ?";
            if !work.prepare_cached(exists)?.exists([&object.kind, &object.name])? {
                changed = true;
                late.extend(
                    self.attempt(work, std::slice::from_ref(&object.sql))?
                        .is_err()
                        .then_some(object),
                );
            }
        }
        let catalog = self.catalog();
        changed |= catalog.to_notes() != original.catalog.to_notes();
        Ok(Some(Applied { rebuilt, late, catalog, changed }))
    }

    /// Makes what had to wait for the rows.
    pub fn finish(
        &self,
        work: &VolumeReader,
        late: &[Object],
        handler: &mut ConflictHandler<'_>,
    ) -> Result<()> {
        let mut stop = |object: &Object, refusal: Error| {
            let what = format!(
                "The {} {:?} does not fit the other side's changes: {refusal}",
                object.kind, object.name
            );
            let definitions = self.sides.map(|side| Some(side.schema.object(object)?.sql.as_str()));
            handler.stop(schema_conflict(&object.table, &what, definitions));
        };
        for object in late {
            self.attempt(work, std::slice::from_ref(&object.sql))?
                .unwrap_or_else(|refusal| stop(object, refusal));
        }
        Ok(())
    }

    /// What came from the source keeps its identity and its id counter.
    fn catalog(&self) -> Catalog {
        let (mut catalog, lower) =
            (self.sides[TARGET].schema.catalog.clone(), |name: &str| name.to_ascii_lowercase());
        let plans = self.plans.iter().filter(|plan| plan.selected);
        for plan in plans.clone() {
            let old =
                plan.versions[TARGET].as_ref().filter(|old| !plan.kept() || old.name != plan.name);
            old.into_iter().for_each(|old| catalog.note_dropped(&lower(&old.name)));
        }
        for plan in plans.filter(|plan| plan.kept()) {
            let (name, kept) =
                (lower(&plan.name), plan.columns.iter().filter(|column| column.kept));
            let id = |column: &ColumnPlan| {
                Some((
                    lower(&column.name),
                    plan.column(column, TARGET).or(plan.column(column, SOURCE))?.id,
                ))
            };
            let counter = plan.counter_side().and_then(|side| plan.counter(side));
            catalog.define(
                &name,
                plan.table().id,
                counter.unwrap_or(&plan.table().counter).clone(),
                kept.clone().filter_map(id).collect(),
            );
            let floors = [BASE, SOURCE, TARGET].map(|version| plan.floor(version));
            let side = changed_side(floors, |a, b| a == b);
            catalog
                .set_floor(&name, side.map_or(floors[SOURCE].max(floors[TARGET]), |it| floors[it]));
            for version in [SOURCE, TARGET] {
                let Some(table) = &plan.versions[version] else { continue };
                let vacancies = &self.sides[version].schema.catalog.vacancies;
                catalog.vacancies.inherit(&name, vacancies, &lower(&table.name));
            }
            // The source of a revert is older than the target, and has counted none of these.
            for column in &plan.columns {
                if let Some(old) = plan.column(column, TARGET)
                    && !(column.kept && column.name.eq_ignore_ascii_case(&old.name))
                {
                    let count = old.vacancies.saturating_add(1);
                    catalog.vacancies.raise(&name, &lower(&old.name), count);
                }
            }
            kept.for_each(|column| catalog.set_rule(&name, &lower(&column.name), column.rule));
        }
        catalog
    }
}
