//! From what a statement touches to the rights that it requires.
//!
//! SQLite reports the tables and columns that it compiles, those of views and triggers included, so
//! these all run with their caller's rights. What it does not report is read from the trees of the
//! statement and of those views and triggers. If one has no tree, the statement is refused.

use anabranch_store::{Error, Result};

use super::replacements::Replacements;
use super::requirement::{Requirement, Resource};
use crate::deferred_table::{DEFERRED_TABLE, makes_deferred_table};
use crate::rights::Caller;
use crate::rights::Privilege::{self, Read, Schema, TimeTravel, Write};
use crate::sql::catalog::introspection::{column_names, pragma};
use crate::sql::compiler::{
    Action, Definition, DefinitionKind, Definitions, Plan, TableAccess, UserConnection,
    joined_columns,
};
use crate::sql::connection::vectors::is_shadow_ending;
use crate::sql::syntax::{
    Command, StatementText, Summary, TableName, TriggerEvent, VirtualTableDefinition,
    quote_identifier, trigger_event,
};

/// A search index can take its content from another.
const MAX_INDEX_DEPTH: usize = 8;
/// Modules whose tables show nothing but their own rows, or those of their `content`.
const PLAIN_MODULES: &[&str] = &["fts3", "fts4", "fts5", "vec0", "rtree", "rtree_i32"];
/// They show something of every table.
const REVEALING: &[&str] =
    &["dbstat", "pragma_integrity_check", "pragma_quick_check", "pragma_optimize"];

pub(super) struct Analysis<'a> {
    db: &'a UserConnection,
    definitions: &'a Definitions,
    caller: &'a Caller,
    requirements: Vec<Requirement>,
    /// How many search indexes deep the present statement is.
    depth: usize,
}

impl<'a> Analysis<'a> {
    pub fn new(db: &'a UserConnection, definitions: &'a Definitions, caller: &'a Caller) -> Self {
        Self { db, definitions, caller, requirements: Vec::new(), depth: 0 }
    }

    pub fn requirements_of(
        mut self,
        plan: &Plan,
        accesses: &[TableAccess],
    ) -> Result<Vec<Requirement>> {
        if plan.sql.summary().is_ok_and(|summary| summary.kind != plan.kind) {
            return Err(self.unchecked("this statement", "it can be read in two ways"));
        }
        if makes_deferred_table(plan.sql.as_str()) {
            return Ok(vec![Requirement(Write, Resource::Table(DEFERRED_TABLE.to_owned()))]);
        }
        self.add_statement(&plan.sql, accesses, &self.db.external_table_names())?;
        Ok(self.requirements)
    }

    fn require(&mut self, privilege: Privilege, resource: Resource) {
        let requirement = Requirement(privilege, resource);
        if !self.requirements.contains(&requirement) {
            self.requirements.push(requirement);
        }
    }

    fn unchecked(&self, what: &str, why: impl std::fmt::Display) -> Error {
        let message = format!("a role's rights cannot be checked for {what}: {why}");
        self.caller.refuse(self.caller.event("sql").about(what), message)
    }

    /// `external` are the names of the external tables in it, which check their own rights.
    fn add_statement(
        &mut self,
        sql: &StatementText,
        accesses: &[TableAccess],
        external: &[&str],
    ) -> Result<()> {
        let own = sql.summary().map_err(|why| self.unchecked("this statement", why))?;
        let fired = self.definitions.triggers.iter().filter(|it| may_fire(it, accesses));
        let triggers = fired
            .map(|it| Ok((it, self.summary_of("trigger", it)?)))
            .collect::<Result<Vec<_>>>()?;
        let all =
            self.with_views([own].into_iter().chain(triggers.iter().map(|it| it.1)).collect())?;
        let is_only_external = |name: &str| {
            let is_ours = |it: &TableName| matches!(it.schema.as_deref(), Some("agent" | "system"));
            let mut named = all.iter().flat_map(|summary| &summary.tables);
            external.contains(&name) && named.all(|it| it.name != name || is_ours(it))
        };
        let replacements = Replacements::of(own, &triggers, accesses, self.definitions);
        let created =
            accesses.iter().find(|it| matches!(it.action, Action::Create | Action::CreateVirtual));
        for it in accesses.iter().chain(&self.joined(&all)?) {
            let is_new = created
                .is_some_and(|new| (new.is_temporary, &new.table) == (it.is_temporary, &it.table))
                && self.definitions.get(it.is_temporary, &it.table).is_none();
            let is_schema = ["sqlite_master", "sqlite_temp_master"].contains(&it.table.as_str());
            match it.action {
                Action::Create | Action::CreateVirtual => self.add_creation(it, sql.as_str())?,
                _ if is_schema || is_new => {}
                Action::Read if is_only_external(&it.table) => {}
                _ if it.table.starts_with("sqlite_") && own.command.maintains_sqlite_tables() => {}
                _ if it.table.starts_with("sqlite_") || REVEALING.contains(&it.table.as_str()) => {
                    let privilege = if it.action == Action::Read { Read } else { Write };
                    self.require(privilege, Resource::Everything)
                }
                _ => self.add_access(it, &replacements)?,
            }
        }
        let defines = |it: &TableAccess| matches!(it.action, Action::Create | Action::Alter);
        if accesses.iter().any(|it| !it.is_temporary && defines(it)) {
            // A foreign key tells whether a value is in its parent.
            for parent in &own.parent_tables {
                if self.definitions.get(false, parent).is_some() {
                    self.require(Read, Resource::Table(parent.clone()));
                }
            }
            if let Command::RenameTable { new } = &own.command {
                self.require(Schema, Resource::Table(new.clone()));
            }
        }
        Ok(())
    }

    fn summary_of(&self, kind: &str, definition: &'a Definition) -> Result<&'a Summary> {
        let refuse = |why| self.unchecked(&format!("{kind} {:?}", definition.name), why);
        definition.sql.summary().map_err(refuse)
    }

    /// `all`, and the summaries of the views that these name.
    fn with_views<'s>(&self, mut all: Vec<&'s Summary>) -> Result<Vec<&'s Summary>>
    where
        'a: 's,
    {
        let mut next = 0;
        while let Some(&summary) = all.get(next) {
            for table in &summary.tables {
                let named = [false, true].map(|it| self.definitions.get(it, &table.name));
                for view in named.into_iter().flatten().filter(|it| it.kind == DefinitionKind::View)
                {
                    let view = self.summary_of("view", view)?;
                    all.extend((!all.iter().any(|it| std::ptr::eq(*it, view))).then_some(view));
                }
            }
            next += 1;
        }
        Ok(all)
    }

    /// What `USING` and `NATURAL` read. SQLite does not report even the table, if they are all that
    /// reads it.
    fn joined(&self, all: &[&Summary]) -> Result<Vec<TableAccess>> {
        let mut reads = Vec::new();
        for summary in all {
            reads.extend(joined_columns(self.db, summary)?);
            for TableName { name, .. } in summary.implicit_joins.iter().flat_map(|it| &it.tables) {
                let is_temporary = self.definitions.get(true, name).is_some();
                if is_temporary || REVEALING.contains(&name.as_str()) {
                    reads.push(TableAccess { is_temporary, ..TableAccess::read(name, "") });
                }
            }
        }
        Ok(reads)
    }

    fn add_creation(&mut self, access: &TableAccess, sql: &str) -> Result<()> {
        if !access.is_temporary && !access.table.starts_with("sqlite_") {
            self.require(Schema, Resource::Table(access.table.clone()));
        }
        if access.action == Action::CreateVirtual {
            self.add_sources(sql, access.is_temporary, None)?;
        }
        Ok(())
    }

    fn add_access(&mut self, access: &TableAccess, replacements: &Replacements<'_>) -> Result<()> {
        let TableAccess { action, column, is_temporary, .. } = access;
        let owner = self.virtual_owner(access)?;
        if let Some(owner) = owner.filter(|_| *action != Action::Define) {
            self.add_sources(owner.sql.as_str(), *is_temporary, Some(&owner.name))?;
        }
        // What is not in the schema is a common table expression, or a function such as `json_each`.
        let Some(definition) = self.definitions.get(false, &access.table).filter(|_| !is_temporary)
        else {
            return Ok(());
        };
        let table = &owner.unwrap_or(definition).name;
        let whole = || Resource::Table(table.clone());
        let one_column = || Resource::Column(table.clone(), column.clone());
        let is_rowid = column == "rowid" && !column_names(self.db, &access.table)?.contains(column);
        match action {
            Action::Read | Action::Insert | Action::Update | Action::Delete
                if definition.kind == DefinitionKind::View => {}
            // A shadow table keeps traces of deleted rows.
            Action::Read if owner.is_some_and(|it| it.name != access.table) => {
                [Read, TimeTravel].into_iter().for_each(|it| self.require(it, whole()))
            }
            // A search looks at all columns, whichever it returns.
            Action::Read if owner.is_some() => self.require(Read, whole()),
            Action::Read if column.is_empty() || is_rowid => {
                self.require(Read, Resource::AnyColumn(table.clone()))
            }
            Action::Read => self.require(Read, one_column()),
            Action::Update
                if owner.is_none() && !is_rowid && !replacements.can_follow(access, definition) =>
            {
                self.require(Write, one_column())
            }
            Action::Insert | Action::Update | Action::Delete => self.require(Write, whole()),
            Action::Alter => [Schema, Read].into_iter().for_each(|it| self.require(it, whole())),
            // It will run with the rights of whoever fires it.
            Action::AddTrigger => {
                self.require(Schema, whole());
                [Read, Write].into_iter().for_each(|it| self.require(it, Resource::Everything));
            }
            Action::Define | Action::Create | Action::CreateVirtual => {
                self.require(Schema, whole())
            }
        }
        Ok(())
    }

    /// The virtual table that the accessed one is, or keeps the data of.
    fn virtual_owner(&self, access: &TableAccess) -> Result<Option<&'a Definition>> {
        let candidates = self.definitions.virtual_tables(access.is_temporary);
        let mut owners: Vec<_> =
            candidates.filter_map(|it| Some((access.table.strip_prefix(&it.name)?, it))).collect();
        owners.sort_by_key(|(rest, _)| rest.len());
        let kinds = || pragma(self.db, "table_list", &access.table, |row| row.get::<_, String>(2));
        for (rest, owner) in owners {
            let is_owned = match rest.strip_prefix('_') {
                Some(ending) => is_shadow_ending(ending) || kinds()?.contains(&"shadow".into()),
                None => rest.is_empty(),
            };
            if is_owned {
                return Ok(Some(owner));
            }
        }
        Ok(None)
    }

    /// A virtual table reads other tables while it runs, when nothing is checked any more.
    /// `name` is `None` if it does not exist yet.
    fn add_sources(&mut self, sql: &str, is_temporary: bool, name: Option<&str>) -> Result<()> {
        let table = VirtualTableDefinition::read(sql);
        if !PLAIN_MODULES.contains(&table.module.as_str()) {
            self.require(Read, Resource::Everything);
            return Ok(());
        }
        // FTS5 lets an option's name be cut short.
        let given = |name: &'static str| table.options().filter(|it| name.starts_with(&it.name));
        let schema = if is_temporary { "temp" } else { "main" };
        for content in given("content").flat_map(|it| [it.value, it.text.to_owned()]) {
            let content = content.to_ascii_lowercase();
            if self.definitions.get(is_temporary, &content).is_none()
                && !REVEALING.contains(&content.as_str())
            {
                continue;
            }
            let mut columns = vec!["*".to_owned()];
            if let Some(name) = name {
                let declared = format!("{schema}.table_info");
                columns = pragma(self.db, &declared, name, |row| row.get(1))?;
                let others = given("content_rowid").chain(given("languageid")).map(|it| it.value);
                columns.extend(
                    others.filter(|it| !it.is_empty() && !it.eq_ignore_ascii_case(&content)),
                );
                columns.iter_mut().for_each(|column| *column = quote_identifier(column));
            }
            let (columns, content) = (columns.join(", "), quote_identifier(&content));
            self.add_content_read(format!("SELECT {columns} FROM {schema}.{content}"))?;
        }
        Ok(())
    }

    fn add_content_read(&mut self, sql: String) -> Result<()> {
        if self.depth == MAX_INDEX_DEPTH {
            return Err(Error::limit(
                "search indexes take their content from each other in a circle",
            ));
        }
        let Ok(accesses) = self.db.accesses_of(&sql) else {
            self.require(Read, Resource::Everything);
            return Ok(());
        };
        self.depth += 1;
        let added = self.add_statement(&StatementText::new(sql), &accesses, &[]);
        self.depth -= 1;
        added
    }
}

fn may_fire(trigger: &Definition, accesses: &[TableAccess]) -> bool {
    accesses.iter().filter(|it| it.table == trigger.table && it.action != Action::Read).any(|it| {
        matches!(
            (trigger_event(trigger.sql.as_str()), it.action),
            (TriggerEvent::Insert, Action::Insert)
                | (TriggerEvent::Update, Action::Update)
                // A row that is replaced is deleted.
                | (TriggerEvent::Delete, Action::Insert | Action::Update | Action::Delete)
        )
    })
}
