//! Whether a session may run a statement.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anabranch_store::Result;
use rusqlite::config::DbConfig;

use super::authorizer::{Act, Use};
use super::catalog::Catalog;
use super::dialect::is_rebuilding;
use super::lexer::words;
use super::needs::{Analysis, Definitions, Need, Reach};
use super::plan::{Plan, UserConnection};
use super::verb::Verb;
use super::{Mode, Session, Target};
use crate::rights::{Object, Privilege, Rights};

/// They describe the schema, or tune the caller's own connection.
const HARMLESS_PRAGMAS: &[&str] = &[
    "busy_timeout",
    "cache_size",
    "case_sensitive_like",
    "defer_foreign_keys",
    "foreign_key_check",
    "foreign_key_list",
    "index_info",
    "index_list",
    "index_xinfo",
    "query_only",
    "read_uncommitted",
    "table_info",
    "table_list",
    "table_xinfo",
    "temp_store",
];
/// They look at every table, even without an argument.
const CHECKING_PRAGMAS: &[&str] = &["integrity_check", "optimize", "quick_check"];

impl Session {
    /// On what the open transaction reads.
    pub(super) fn rights(&self) -> Result<Rights> {
        let Target { branch, past, line, rights_source } = &self.target;
        match self.open.as_ref().and_then(|open| open.view.as_ref()) {
            Some(view) => self.caller.on(view),
            None if line.is_some() => Ok(self.caller.rights_from(rights_source)?.in_private()),
            None if past.is_some() => self.caller.rights_from(rights_source),
            None => self.caller.on_named(branch),
        }
    }

    /// Whoever cannot write must not be able to hold up those who can.
    pub(super) fn may_lock(&self) -> Result<bool> {
        if self.caller.role().is_none() {
            return Ok(true);
        }
        let rights = self.rights()?;
        Ok([Privilege::Write, Privilege::Schema]
            .iter()
            .any(|it| rights.allows(*it, Object::Anything)))
    }

    pub(super) fn note_footprint(&mut self, plan: &Plan, rights: &Rights) {
        for table in plan.footprint.reads.keys() {
            rights.note_read(&self.target.branch, table, self.info.origin.thread.as_deref());
        }
        // In these modes a transaction begins before SQLite's does.
        let is_kept = plan.writes_branch
            || self.in_transaction()
            || matches!(self.mode, Mode::Implicit | Mode::Script)
            || self.extension.is_some();
        match &self.target.line {
            Some(line) => line.note(&plan.footprint),
            None if is_kept => self.footprints.add(&plan.footprint),
            None => self.footprints.clear(),
        }
    }

    pub(super) fn permit(&mut self, plan: &Plan, rights: &Rights) -> Result<()> {
        if plan.writes_branch && self.target.past.is_some() {
            // The snapshot refuses it, whoever asks.
            return Ok(());
        }
        if plan.writes_branch && plan.verb != Verb::Begin && self.target.line.is_none() {
            // A job is the only writer of its table, so that takes no review.
            if self.caller.identity.sync.is_none() {
                rights.require_open_to_writes(&self.target.branch)?;
            }
            if !rights.policy.syncs.is_empty() && !plan.only_indexes() {
                let mut tables = plan.footprint.writes.iter();
                tables.try_for_each(|table| rights.require_unsynced(&self.target.branch, table))?;
            }
        }
        if rights.is_full() || plan.permitted_to.load(Ordering::Relaxed) == rights.fingerprint() {
            return Ok(());
        }
        let (connection, open) =
            self.connection.as_mut().zip(self.open.as_ref()).expect("it is compiled");
        let check = Check {
            rights,
            catalog: self.ledger.catalog(&open.volume)?,
            definitions: connection.definitions()?,
        };
        let permitted = check.statement(connection, plan);
        permitted.map_err(|error| connection.explain(error))?;
        plan.permitted_to.store(rights.fingerprint(), Ordering::Relaxed);
        Ok(())
    }
}

impl Plan {
    fn only_indexes(&self) -> bool {
        let mut words = super::lexer::tokens(&self.sql);
        self.verb == Verb::Define && words.nth(1).is_some_and(|word| word.is("index"))
    }
}

/// A pragma can take effect as it is compiled, so it is judged by its text.
pub(super) fn permit_pragma(sql: &str, rights: &Rights) -> Result<()> {
    let leading = [";", "explain", "query", "plan"];
    if rights.is_full()
        || !super::lexer::tokens(sql)
            .find(|it| !it.is_any(&leading))
            .is_some_and(|it| it.is("pragma"))
    {
        return Ok(());
    }
    let all = words(sql);
    let rest: Vec<_> =
        all.iter().skip_while(|it| !it.is("pragma")).skip(1).filter(|it| !it.is(";")).collect();
    let rest = if rest.get(1).is_some_and(|it| it.is(".")) { &rest[2..] } else { &rest[..] };
    match rest {
        [name, ..] if CHECKING_PRAGMAS.contains(&name.name.as_str()) => {
            rights.require(Privilege::Read, Object::Everything)
        }
        [] | [_] => Ok(()),
        [name, ..] if HARMLESS_PRAGMAS.contains(&name.name.as_str()) => Ok(()),
        [name, _, on, ..]
            if name.name == "foreign_keys"
                && ["1", "on", "true", "yes"].contains(&on.name.as_str()) =>
        {
            Ok(())
        }
        _ => rights.require_granted(Privilege::Schema, Object::Everything),
    }
}

struct Check<'a> {
    rights: &'a Rights,
    catalog: &'a Catalog,
    definitions: Arc<Definitions>,
}

impl Check<'_> {
    fn statement(&self, db: &UserConnection, plan: &Plan) -> Result<()> {
        let mut unmet = self.unmet(db, plan, &plan.uses)?;
        // The first look also sees what SQLite reads for itself.
        if !unmet.is_empty() && plan.verb != Verb::Pragma {
            unmet = self.unmet(db, plan, &own_uses(db, plan)?)?;
        }
        for Need(privilege, reach) in unmet {
            self.rights.require(privilege, reach.object())?;
        }
        Ok(())
    }

    fn unmet(&self, db: &UserConnection, plan: &Plan, uses: &[Use]) -> Result<Vec<Need>> {
        let (definitions, is_rebuilding) = (&*self.definitions, is_rebuilding(db));
        let mut analysis = Analysis { db, definitions, is_rebuilding, needs: Vec::new() };
        analysis.statement(&plan.sql, uses, &db.lent_names(), 0)?;
        let mut needs = analysis.needs;
        for at in 0..needs.len() {
            needs.extend(self.keys_in_reach(db, &needs[at], uses)?);
        }
        needs.retain(|Need(privilege, reach)| {
            let is_own =
                reach.table().is_some_and(|it| self.rights.is_own_table(self.catalog.maker(it)));
            !is_own && !self.rights.allows(*privilege, reach.object())
        });
        Ok(needs)
    }

    /// A unique index tells a writer whether a value is there. A role that may write only because
    /// the fork is its own must not learn that way what it cannot read.
    fn keys_in_reach(&self, db: &UserConnection, need: &Need, uses: &[Use]) -> Result<Vec<Need>> {
        let Need(Privilege::Write, reach @ (Reach::Whole(table) | Reach::Column(table, _))) = need
        else {
            return Ok(Vec::new());
        };
        let only_deletes = uses
            .iter()
            .all(|it| it.table != *table || !matches!(it.act, Act::Insert | Act::Update));
        if only_deletes || self.rights.is_granted(Privilege::Write, reach.object()) {
            return Ok(Vec::new());
        }
        let column = if let Reach::Column(_, column) = reach { Some(column) } else { None };
        let mut select = db.prepare_cached(
            "SELECT lower(c.name) FROM pragma_index_list(?1, 'main') i, pragma_index_info(i.name, 'main') c
             WHERE i.\"unique\" AND (?2 IS NULL OR EXISTS (SELECT 1 FROM pragma_index_info(i.name, 'main')
                 WHERE name IS NULL OR lower(name) = ?2))",
        )?;
        let need = |name: Option<String>| {
            let whole = || Reach::Whole(table.clone());
            Need(
                Privilege::Read,
                name.map_or_else(whole, |name| Reach::Column(table.clone(), name)),
            )
        };
        Ok(select
            .query_map((table, column), |row| row.get(0).map(need))?
            .collect::<Result<_, _>>()?)
    }
}

/// Without the reads by which foreign keys are checked, and those of a virtual table as it connects.
fn own_uses(db: &UserConnection, plan: &Plan) -> Result<Vec<Use>> {
    let (mut uses, keys) = (db.uses_of(&plan.sql)?, DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY);
    if plan.writes && db.db_config(keys)? {
        db.set_db_config(keys, false)?;
        let without_keys = db.uses_of(&plan.sql);
        db.set_db_config(keys, true)?;
        let without_keys = without_keys?;
        uses.retain(|it| it.act != Act::Read || it.is_nested || without_keys.contains(it));
    }
    Ok(uses)
}
