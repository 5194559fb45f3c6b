//! Holding what a statement requires against a role's rights.

use std::sync::atomic::Ordering;

use anabranch_store::Result;
use rusqlite::config::DbConfig;

use super::analysis::Analysis;
use super::hidden_indexes::columns_of_index;
use super::requirement::{Requirement, Resource};
use crate::rights::{Privilege, Rights};
use crate::sql::catalog::Catalog;
use crate::sql::catalog::introspection::{lower, pragma};
use crate::sql::compiler::{Action, Definitions, Plan, TableAccess, UserConnection};
use crate::sql::external::Extension;
use crate::sql::syntax::{Command, StatementKind};

/// Refuses a write, an admin's too, to a branch that is protected or a table that a sync job keeps.
pub(crate) fn require_writable(plan: &Plan, branch: &str, rights: &Rights) -> Result<()> {
    // A job is the only writer of its table, so that takes no review.
    if rights.caller.identity.sync.is_none() {
        rights.require_open_to_writes(branch)?;
    }
    let only_indexes = || {
        plan.kind == StatementKind::Define
            && matches!(
                plan.command(),
                Command::CreateIndex { is_unique: false } | Command::DropIndex
            )
    };
    if rights.policy.syncs.is_empty() || only_indexes() {
        return Ok(());
    }
    plan.footprint.writes.iter().try_for_each(|table| rights.require_unsynced(branch, table))
}

/// Fails unless `rights` are enough for the statement.
pub(crate) fn permit(
    connection: &mut UserConnection,
    plan: &Plan,
    catalog: &Catalog,
    rights: &Rights,
    dialect: Option<&Extension>,
) -> Result<()> {
    let definitions = connection.definitions()?;
    let exempt_prefix =
        dialect.filter(|_| connection.is_rebuilding()).map(|it| it.set_aside_prefix);
    let check = PermissionCheck {
        db: connection,
        definitions: &definitions,
        catalog,
        rights,
        exempt_prefix,
    };
    check.permit(plan).map_err(|error| connection.explain(error))?;
    plan.permitted_to.store(rights.fingerprint(), Ordering::Relaxed);
    Ok(())
}

/// Whether [`permit`] can be skipped.
pub(crate) fn is_permitted(plan: &Plan, rights: &Rights) -> bool {
    rights.is_full() || plan.permitted_to.load(Ordering::Relaxed) == rights.fingerprint()
}

struct PermissionCheck<'a> {
    db: &'a UserConnection,
    definitions: &'a Definitions,
    catalog: &'a Catalog,
    rights: &'a Rights,
    /// Tables whose names start like this require nothing. A dialect sets one aside as it rebuilds it.
    exempt_prefix: Option<&'a str>,
}

impl PermissionCheck<'_> {
    fn permit(&self, plan: &Plan) -> Result<()> {
        let mut unmet = self.unmet(plan, &plan.accesses)?;
        // The first look also sees what SQLite reads for itself.
        if !unmet.is_empty() && plan.kind != StatementKind::Pragma {
            unmet = self.unmet(plan, &self.own_accesses(plan)?)?;
        }
        unmet.iter().try_for_each(|it| self.rights.require(it.0, it.1.object()))
    }

    fn unmet(&self, plan: &Plan, accesses: &[TableAccess]) -> Result<Vec<Requirement>> {
        let analysis = Analysis::new(self.db, self.definitions, &self.rights.caller);
        let mut requirements = analysis.requirements_of(plan, accesses)?;
        let is_exempt = |table: &str| self.exempt_prefix.is_some_and(|it| table.starts_with(it));
        requirements.retain(|it| !it.1.table().is_some_and(is_exempt));
        for at in 0..requirements.len() {
            requirements.extend(self.unique_key_reads(&requirements[at], accesses)?);
        }
        let is_own = |table: &str| self.rights.is_own_table(self.catalog.maker(table));
        let is_met = |Requirement(privilege, resource): &Requirement| {
            resource.table().is_some_and(is_own)
                || self.rights.allows(*privilege, resource.object())
        };
        Ok(requirements.into_iter().filter(|it| !is_met(it)).collect())
    }

    /// A unique index tells a writer whether a value is there. A role that may write only because
    /// the fork is its own must not learn that way what it cannot read.
    fn unique_key_reads(
        &self,
        requirement: &Requirement,
        accesses: &[TableAccess],
    ) -> Result<Vec<Requirement>> {
        let (written, table, column) = match requirement {
            Requirement(Privilege::Write, it @ Resource::Table(table)) => (it, table, None),
            Requirement(Privilege::Write, it @ Resource::Column(table, column)) => {
                (it, table, Some(column))
            }
            _ => return Ok(Vec::new()),
        };
        let only_deletes = accesses
            .iter()
            .all(|it| it.table != *table || !matches!(it.action, Action::Insert | Action::Update));
        if only_deletes || self.rights.is_granted(Privilege::Write, written.object()) {
            return Ok(Vec::new());
        }
        let mut reads = Vec::new();
        let indexes: Vec<(String, bool)> =
            pragma(self.db, "main.index_list", table, |row| Ok((row.get(1)?, row.get(2)?)))?;
        for (index, _) in indexes.iter().filter(|(_, is_unique)| *is_unique) {
            // An expression has no name, and can depend on any column.
            let key = pragma(self.db, "main.index_info", index, |row| lower(row, 2))?;
            let has_expression = key.contains(&None);
            // With those of its condition, which decides whether a row is checked.
            let columns = columns_of_index(self.db, table, index)?;
            if has_expression || column.is_none_or(|it| columns.contains(it)) {
                reads.extend(has_expression.then(|| Resource::Table(table.clone())));
                reads.extend(columns.into_iter().map(|it| Resource::Column(table.clone(), it)));
            }
        }
        Ok(reads.into_iter().map(|resource| Requirement(Privilege::Read, resource)).collect())
    }

    /// Without the reads by which foreign keys are checked, and those of a virtual table as it connects.
    fn own_accesses(&self, plan: &Plan) -> Result<Vec<TableAccess>> {
        let (db, sql, keys) = (self.db, plan.sql.as_str(), DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY);
        let mut accesses = db.accesses_of(sql)?;
        if plan.writes && db.db_config(keys)? {
            let without_keys = db.without_keys(|| db.accesses_of(sql))?;
            if plan.drops_parent {
                return Ok(without_keys);
            }
            accesses.retain(|it| {
                it.action != Action::Read || it.is_nested || without_keys.contains(it)
            });
        }
        Ok(accesses)
    }
}
