//! What a merge needs of its caller, and what it shows that caller.

use anabranch_store::{BranchView, Error, ErrorKind, Result, Volume};

use super::conflict::{Conflict, ConflictKind, Side};
use crate::context::Context;
use crate::deferred_table::makes_deferred_table;
use crate::diff::schema::Content;
use crate::diff::{Comparison, Diff, Row, SchemaOp};
use crate::rights::{Object, Privilege, Rights};
use crate::sql::Value;

const HIDDEN: &str =
    "The role may not read all of this, so values are left out; an admin sees them.";

/// The rights on both ends of a merge of threads and items.
#[derive(Clone, Copy)]
pub(super) struct Transfer<'a> {
    pub source: &'a Rights,
    pub target: &'a Rights,
}

impl Transfer<'_> {
    /// `all` is asked for in its place if even the name of `one` is hidden.
    pub fn require(self, one: Object<'_>, all: Object<'_>) -> Result<()> {
        if !self.source.allows(Privilege::Read, one) {
            return self.source.require(Privilege::Read, all);
        }
        self.target.require(Privilege::Merge, one)?;
        self.target.require(Privilege::Write, one)
    }
}

/// A view of this name marks a fork that was emptied to serve as a database of its own.
pub const SEPARATE_DATABASE: &str = "anabranch:separate database";

/// Merging such a fork would drop every table that the target had.
pub(super) fn require_same_database(
    context: &Context,
    [before, after]: [&Volume; 2],
) -> Result<()> {
    let is_separate = |volume| -> Result<bool> {
        let reader = context.readers.open(volume)?;
        Ok(reader.schema.objects.iter().any(|it| it.name == SEPARATE_DATABASE))
    };
    if before.schema_id() != after.schema_id() && is_separate(after)? && !is_separate(before)? {
        return Err(Error::invalid(
            "the fork was made by CREATE DATABASE without a template, so merging it would drop \
             the tables of its parent; for a fork that can be merged, add TEMPLATE main",
        ));
    }
    Ok(())
}

fn changes_table(context: &Context, [before, after]: [&Volume; 2], table: &str) -> Result<bool> {
    let diff = Diff::new(&context.readers, before.clone(), after.clone());
    let diff = match diff.only(vec![table.to_owned()]) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        diff => diff?,
    };
    Ok(diff.schema()?.iter().any(|change| change.kind != "index")
        || diff.rows()?.next().transpose()?.is_some())
}

/// A merge that is `written_back` may change the tables of a job that does that.
pub(super) fn require_synced_tables_kept(
    context: &Context,
    rights: &Rights,
    branch: &str,
    volumes: [&Volume; 2],
    written_back: bool,
) -> Result<()> {
    let jobs = rights.policy.syncs.values().filter(|job| job.branch == branch);
    let jobs = jobs.filter(|job| !(written_back && job.writes_back()));
    for table in jobs.flat_map(|job| rights.policy.tables_of(job)) {
        if changes_table(context, volumes, table)? {
            rights.require_unsynced(branch, table)?;
        }
    }
    Ok(())
}

/// For a reset, which would seem to undo what PostgreSQL keeps, and would forget which forks it has.
pub(crate) fn require_followed_rows_kept(
    context: &Context,
    rights: &Rights,
    view: &BranchView,
    after: &Volume,
) -> Result<()> {
    let jobs = rights.policy.syncs.values().filter(|it| it.branch == view.name && it.writes_back());
    for table in jobs.flat_map(|job| rights.policy.tables_of(job)) {
        if changes_table(context, [&view.main()?.volume, after], table)? {
            return Err(Error::invalid(format!(
                "the reset would change table {table:?} here and not in PostgreSQL; use revert, \
                 which is written back, or read the past with at"
            )));
        }
    }
    match view.record.prepared {
        Some(_) => Err(Error::busy("a merge is being written back to PostgreSQL; retry")),
        None => Ok(()),
    }
}

/// The caller must have been able to make each of the changes on the target itself.
pub(super) fn require_changes(
    context: &Context,
    rights: &Rights,
    [before, after]: [&Volume; 2],
    is_merge: bool,
) -> Result<()> {
    if rights.is_full() || rights.is_owner() {
        return Ok(());
    }
    let require = |privilege, table: &str, object: Object<'_>| {
        is_merge.then(|| rights.require(Privilege::Merge, Object::part_of(table))).transpose()?;
        rights.require(privilege, object)
    };
    let comparison = Comparison::new(&context.readers, before, after)?;
    for (index, pair) in
        comparison.pairs.iter().enumerate().filter(|it| comparison.may_differ(it.0))
    {
        let table = pair.table();
        let is_opaque = matches!(table.content(), Some(Content::External(_) | Content::Unreadable));
        let whole = || require(Privilege::Write, &table.name, Object::table(&table.name));
        if is_opaque {
            whole()?;
            continue;
        }
        let may_write_all = rights.allows(Privilege::Write, Object::table(&table.name));
        for change in comparison.rows(index)?.take(if may_write_all { 1 } else { usize::MAX }) {
            let change = change?;
            let Some((old, new)) = change.before.zip(change.after) else {
                whole()?;
                continue;
            };
            for column in pair.stored_columns() {
                if !pair.old_value(&old.values, column).is_same(&new.values[column]) {
                    require(
                        Privilege::Write,
                        &table.name,
                        Object::column(&table.name, &table.names[column]),
                    )?;
                }
            }
        }
    }
    for change in Diff::new(&context.readers, before.clone(), after.clone()).schema()? {
        let is_ours = change.after.as_deref().is_some_and(makes_deferred_table);
        let privilege = if is_ours && change.op == SchemaOp::Create {
            Privilege::Write
        } else {
            Privilege::Schema
        };
        require(privilege, &change.table, Object::table(&change.table))?;
        match (change.op, change.kind.as_str(), &change.before) {
            (SchemaOp::Rename, "table", Some(old)) => {
                rights.require(Privilege::Schema, Object::table(old))?
            }
            // It will run with the rights of whoever fires it.
            (SchemaOp::Create | SchemaOp::Alter, "trigger", _) => {
                rights.require(Privilege::Read, Object::Everything)?;
                rights.require(Privilege::Write, Object::Everything)?
            }
            _ => {}
        }
    }
    Ok(())
}

impl Conflict {
    /// Leaves out what the role may not read, and says whether there was any.
    pub(super) fn hide_from(&mut self, rights: &Rights) -> bool {
        let text = |name| match self.key.as_ref().and_then(|key| key.get(name)) {
            Some(Value::Text(text)) => text.clone(),
            _ => String::new(),
        };
        let (thread, path) =
            (text("thread_id"), serde_json::from_str::<Vec<_>>(&text("namespace")));
        let (table, path) = (self.table.clone(), path.unwrap_or_default());
        let whole = match self.kind {
            ConflictKind::Schema => {
                let is_shown =
                    |name: &String| rights.allows(Privilege::Read, Object::column(&table, name));
                self.key.take_if(|key| !key.columns.iter().all(is_shown));
                return false;
            }
            ConflictKind::Thread => Object::thread(&thread),
            ConflictKind::Item => Object::namespace(&path),
            _ => Object::table(&table),
        };
        if rights.allows(Privilege::Read, whole) {
            return false;
        }
        let is_shown =
            |column: &str| rights.allows(Privilege::Read, Object::column(&table, column));
        let narrow = |row: &Row| -> Row {
            row.iter()
                .filter(|it| is_shown(it.0))
                .map(|(name, value)| (name.to_owned(), value.clone()))
                .collect()
        };
        for side in [&mut self.base, &mut self.source, &mut self.target] {
            match side {
                Side::Row(row) => *row = narrow(row),
                Side::Value(_) if !self.column.as_deref().is_some_and(is_shown) => {
                    *side = Side::Absent
                }
                _ => {}
            }
        }
        for key in [&mut self.key, &mut self.other] {
            key.take_if(|key| !key.columns.iter().all(|name| is_shown(name)));
        }
        (self.hint, self.rows) = (HIDDEN.to_owned(), Default::default());
        true
    }
}
