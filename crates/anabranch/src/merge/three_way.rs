//! One three-way merge of the users' tables.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::sync::Arc;

use anabranch_store::{ErrorKind, Result, Volume, interrupt};
use rusqlite::params_from_iter;

use super::conflict::{ConflictHandler, ConflictPolicy};
use super::ddl::Schemas;
use super::plan::{self, BASE, SOURCE, TARGET, TablePlan, changed_side, schema_conflict};
use super::rows::TableMerge;
use super::writer::Writer;
use super::{conversions, dependents, drops, id_marks, records, references, restarts};
use crate::diff::Comparison;
use crate::diff::pairing::pair_tables;
use crate::diff::reading::{Readers, VolumeReader};
use crate::diff::schema::Content;
use crate::sql::{IdMark, Value, quote_identifier as quote, with_sequences};

/// Comparing base and target costs what the target has changed, so it is done only if needed.
pub(super) struct TargetChanges<'a> {
    readers: &'a Arc<Readers>,
    base: &'a Volume,
    target: &'a Volume,
    comparison: OnceCell<Result<Comparison>>,
}

impl TargetChanges<'_> {
    pub fn get(&self) -> Result<&Comparison> {
        let compare = || Comparison::new(self.readers, self.base, self.target);
        self.comparison.get_or_init(compare).as_ref().map_err(Clone::clone)
    }
}

/// Turns `CHECK` constraints off while it lives. A merged base is only compared with, and may mix
/// values that no branch ever had together.
struct Unchecked<'a>(&'a VolumeReader);

impl<'a> Unchecked<'a> {
    fn on(work: &'a VolumeReader) -> Result<Self> {
        let unchecked = Self(work);
        work.pragma_update(None, "ignore_check_constraints", true)?;
        Ok(unchecked)
    }
}

impl Drop for Unchecked<'_> {
    fn drop(&mut self) {
        // It sets a flag and reads nothing, so only an interrupt could fail it.
        let _ =
            interrupt::shielded(|| self.0.pragma_update(None, "ignore_check_constraints", false));
    }
}

/// The merged volume, which is of use only if `handler` has no open conflict afterwards.
pub(super) fn three_way(
    readers: &Arc<Readers>,
    volumes: [&Volume; 3],
    only: Option<&[String]>,
    handler: &mut ConflictHandler<'_>,
) -> Result<Volume> {
    let [base, source, target] = volumes;
    if source.id() == base.id() {
        return Ok(target.clone());
    }
    let result = if target.id() == base.id() && only.is_none() {
        source.clone()
    } else if only.is_none()
        && let Some(result) = combine_backwards(readers, volumes, handler)?
    {
        result
    } else {
        combine(readers, volumes, only, handler)?
    };
    let has_references =
        readers.open(&result)?.schema.tables.iter().any(|table| !table.references.is_empty());
    if has_references && !matches!(handler.policy, ConflictPolicy::Base) {
        let merged = Comparison::new(readers, target, &result)?;
        references::check(&merged, [&readers.open(base)?, &readers.open(source)?], handler)?;
    }
    Ok(result)
}

/// Applies the target's changes to the source, if they are the fewer and that gives the same rows.
/// Anything else is left to be worked out forwards, where it is decided and reported.
fn combine_backwards(
    readers: &Arc<Readers>,
    [base, source, target]: [&Volume; 3],
    forwards: &mut ConflictHandler<'_>,
) -> Result<Option<Volume>> {
    if [source, target].iter().any(|side| side.schema_id() != base.schema_id())
        || !base.is_closer_to(target, source)?
        || readers.open(base)?.schema.tables.iter().any(|table| table.content().is_some())
    {
        return Ok(None);
    }
    let mut handler = ConflictHandler::new(ConflictPolicy::Symmetric, "");
    handler.replayed = forwards.replayed.clone();
    match combine(readers, [base, target, source], None, &mut handler) {
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::InvalidInput | ErrorKind::LimitExceeded | ErrorKind::Sql
            ) =>
        {
            Ok(None)
        }
        result => {
            let is_alike =
                handler.open.is_empty() && !handler.hides_changes && !handler.depends_on_order;
            forwards.decided.extend(handler.decided.into_iter().filter(|_| is_alike));
            Ok(Some(result?).filter(|_| is_alike))
        }
    }
}

fn combine(
    readers: &Arc<Readers>,
    [base, source, target]: [&Volume; 3],
    only: Option<&[String]>,
    handler: &mut ConflictHandler<'_>,
) -> Result<Volume> {
    let (in_source, target_side) = (Comparison::new(readers, base, source)?, readers.open(target)?);
    let sides = [&in_source.sides[0], &in_source.sides[1], &target_side];
    let in_target = TargetChanges { readers, base, target, comparison: OnceCell::new() };

    let known = handler.open.len();
    let plans = plan::plan(
        &in_source.pairs,
        &pair_tables(&sides[BASE].schema, &target_side.schema)?,
        only,
        handler,
    )?;
    if handler.open.len() > known {
        return Ok(target.clone());
    }
    if let Some(only) = only {
        // What names no table names a view.
        let views = only.iter().filter(|name| !plans.iter().any(|plan| plan.is_called(name)));
        let tables =
            plans.iter().filter(|plan| plan.selected).filter_map(TablePlan::name_in_source);
        handler.tables =
            tables.chain(views.map(String::as_str)).map(str::to_ascii_lowercase).collect();
    }
    let changes = |version| if version == SOURCE { Ok(&in_source) } else { in_target.get() };
    let schemas = sides.map(|side| &*side.schema);
    let has_other_schemas =
        source.schema_id() != target.schema_id() && !matches!(handler.policy, ConflictPolicy::Base);
    for plan in plans.iter().filter(|plan| plan.selected) {
        for version in [SOURCE, TARGET] {
            drops::check(plan, version, || changes(version), handler)?;
            if has_other_schemas && plan.kept() {
                conversions::check(plan, version, schemas, changes, handler)?;
            }
        }
    }
    if has_other_schemas {
        records::check(schemas, &plans, only, handler);
        let known = handler.open.len();
        restarts::check(&plans, sides, &changes, handler)?;
        // What the rows would conflict in means nothing, if their ids do not match them.
        if handler.open.len() > known {
            return Ok(target.clone());
        }
    }

    let work = readers.open_writable(target)?;
    let unchecked =
        matches!(handler.policy, ConflictPolicy::Base).then(|| Unchecked::on(&work)).transpose()?;
    let has_ddl = source.schema_id() != base.schema_id();
    let schemas = has_ddl.then(|| Schemas::new(sides, &plans, only)).transpose()?;
    let applied = match schemas
        .as_ref()
        .map(|schemas| schemas.apply(&work, &in_source.pairs, handler))
        .transpose()?
    {
        Some(None) => return Ok(target.clone()),
        applied => applied.flatten(),
    };
    let rebuilt = applied.as_ref().map_or_else(HashSet::new, |applied| applied.rebuilt.clone());
    let is_changed =
        |plan: &TablePlan| plan.source_pair.is_some_and(|pair| in_source.may_differ(pair));
    for (index, plan) in plans.iter().enumerate() {
        if plan.selected && plan.kept() && (is_changed(plan) || rebuilt.contains(&index)) {
            let default = |column| {
                plan.column(column, SOURCE)
                    .or(plan.column(column, TARGET))
                    .filter(|_| column.base.is_none() && plan.versions[BASE].is_some())
            };
            let defaults = plan
                .columns
                .iter()
                .map(|column| default(column).map_or(Ok(Value::Null), |c| c.default_value()));
            let (defaults, writer) = (
                defaults.collect::<Result<_>>()?,
                Writer::new(&work, plan, rebuilt.contains(&index)),
            );
            let merge = TableMerge {
                plan,
                in_source: &in_source,
                target: &target_side,
                in_target: &in_target,
                writer,
                handler,
                defaults,
            };
            // A column that one side has added gets its default in the other side's rows.
            with_sequences(&work, readers.store.as_ref(), || merge.run())?;
        }
    }
    for plan in rebuilt.iter().map(|&index| &plans[index]) {
        if let Some(old) = &plan.versions[TARGET]
            && let Some(mark) = IdMark::of(sides[TARGET], &old.name)?
        {
            mark.restore(&work, &plan.name)?;
        }
    }
    refresh_indexes(&work, &plans, is_changed, handler)?;
    if let Some((schemas, applied)) = schemas.zip(applied.as_ref()) {
        schemas.finish(&work, &applied.late, handler)?;
        let is_new_schema = only.is_some() || target.schema_id() != base.schema_id();
        if is_new_schema && unchecked.is_none() {
            dependents::check(&work, sides, &plans, handler)?;
        }
    }
    if only.is_none() {
        merge_header(&work, sides, handler)?;
    }
    let is_backwards = matches!(handler.policy, ConflictPolicy::Symmetric);
    if is_backwards {
        keep_bookkeeping(&work, sides[SOURCE]).map_err(|error| work.explain(error))?;
    }
    id_marks::merge(&work, sides, &plans, if is_backwards { TARGET } else { SOURCE })?;
    drop(unchecked);
    work.commit(applied.as_ref().filter(|applied| applied.changed).map(|applied| &applied.catalog))?
        .save()
}

/// A search index over another table is kept up by triggers, which a merge does not fire.
fn refresh_indexes(
    work: &VolumeReader,
    plans: &[TablePlan],
    is_changed: impl Fn(&TablePlan) -> bool,
    handler: &mut ConflictHandler<'_>,
) -> Result<()> {
    for plan in plans.iter().filter(|plan| plan.kept()) {
        match plan.table().content() {
            Some(Content::External(content)) => {
                let content = plans.iter().find(|plan| plan.name.eq_ignore_ascii_case(content));
                let has_new_content =
                    content.is_none_or(|content| content.selected && is_changed(content));
                if (is_changed(plan) && plan.selected)
                    || (has_new_content && (is_changed(plan) || plan.versions[SOURCE].is_none()))
                {
                    let rebuild =
                        format!("INSERT INTO main.{0} ({0}) VALUES ('rebuild')", quote(&plan.name));
                    work.execute_batch(&rebuild).map_err(|error| work.explain(error.into()))?;
                }
            }
            Some(Content::Unreadable)
                if plan.selected && is_changed(plan) && plan.table().has_shadows() =>
            {
                let what = "A contentless search index has no rows to read, so it merges only into a target that has not changed";
                handler.stop(schema_conflict(&plan.name, what, plan.definitions()));
            }
            _ => {}
        }
    }
    Ok(())
}

/// SQLite's own tables are in no diff, and a merge leaves them as the target has them. So where the
/// sides have changed places, they are copied from `real_target`.
fn keep_bookkeeping(work: &VolumeReader, real_target: &VolumeReader) -> Result<()> {
    for table in &work.schema.bookkeeping {
        let select = format!("SELECT rowid, * FROM main.{table}");
        let rows = |side: &VolumeReader| {
            let mut rows = Vec::new();
            side.scan(&select, &[], |record| {
                rows.push(record.values);
                Ok(true)
            })
            .map(|()| rows)
        };
        let wanted = rows(real_target)?;
        if wanted != rows(work)? {
            work.execute(&format!("DELETE FROM main.{table}"), [])?;
            for row in wanted {
                let insert = format!(
                    "INSERT INTO main.{table} VALUES ({})",
                    vec!["?"; row.len()].join(", ")
                );
                work.prepare_cached(&insert)?.execute(params_from_iter(row))?;
            }
        }
    }
    Ok(())
}

/// The two numbers in SQLite's header that belong to the application.
fn merge_header(
    work: &VolumeReader,
    sides: [&VolumeReader; 3],
    handler: &mut ConflictHandler<'_>,
) -> Result<()> {
    for name in ["user_version", "application_id"] {
        let read =
            |side: &VolumeReader| side.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
        let values = [read(sides[BASE])?, read(sides[SOURCE])?, read(sides[TARGET])?];
        match changed_side(values.map(Some), |a, b| a == b) {
            Some(SOURCE) => work.pragma_update(None, name, values[SOURCE])?,
            Some(_) => {}
            None => {
                let shown = values.map(|value| value.to_string());
                let what = format!("The sides set PRAGMA {name} to different values");
                handler.stop(schema_conflict(
                    "sqlite_schema",
                    &what,
                    shown.each_ref().map(|text| Some(text.as_str())),
                ));
            }
        }
    }
    Ok(())
}
