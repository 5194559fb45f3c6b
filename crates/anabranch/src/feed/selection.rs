//! Which tables a feed follows, and what they look like.

use anabranch_store::{CommitId, Error, Result, Volume};
use serde::{Deserialize, Serialize};

use super::Subscription;
use crate::diff::schema::{Content, Table};
use crate::rights::{AUDIT, Object, Privilege, RightsSource, STORE, matches_table};
use crate::system_tables;

/// Those of our own that can be followed, each with its key.
pub(super) const OWN_TABLES: [(&str, &[&str]); 7] = [
    ("agent.threads", &["thread_id"]),
    ("agent.checkpoints", &["thread_id", "checkpoint_ns", "checkpoint_id"]),
    ("agent.messages", &["thread_id", "position"]),
    ("agent.writes", &["thread_id", "checkpoint_ns", "checkpoint_id", "task_id", "idx"]),
    ("agent.attempts", &["thread_id", "checkpoint_ns", "checkpoint_id", "task_id", "time"]),
    (STORE, &["namespace", "key"]),
    (AUDIT, &["seq"]),
];

#[derive(Clone)]
pub(crate) struct Selection {
    /// In lower case. `None` is every table of the user's.
    names: Option<Vec<String>>,
    are_patterns: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnShape {
    /// It stays the same through a rename.
    pub id: u64,
    pub name: String,
    /// In upper case.
    pub declared_type: String,
    /// Whether rows from before it was added read something other than NULL.
    pub has_default: bool,
    /// How often a column of its table has given up this name.
    #[serde(default)]
    vacancies: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableShape {
    pub id: u64,
    pub name: String,
    pub columns: Vec<ColumnShape>,
    pub key: Vec<usize>,
}

impl TableShape {
    /// Whether a new column has taken the name of one of `old`'s. No changed row tells of that.
    pub fn replaces_a_column_of(&self, old: &Self) -> bool {
        self.columns.iter().any(|new| {
            let mut namesakes =
                old.columns.iter().filter(|it| it.name.eq_ignore_ascii_case(&new.name));
            namesakes.any(|old| old.id != new.id && old.vacancies != new.vacancies)
        })
    }

    fn of(table: &Table) -> Self {
        let columns = table.columns.iter().map(|it| ColumnShape {
            id: it.id,
            vacancies: it.vacancies,
            name: it.name.clone(),
            declared_type: it.declared_type.clone(),
            has_default: it.generated || it.default.is_some(),
        });
        let key = table.key.iter().map(|(column, _)| *column).collect();
        Self { id: table.id, name: table.name.clone(), columns: columns.collect(), key }
    }

    fn own((name, key): (&str, &[&str])) -> Self {
        let all = system_tables::columns_of(name);
        let columns = all.iter().zip(1..).map(|(&(name, kind), id)| {
            let is_time = name == "time" || name.ends_with("_at");
            let declared_type = if is_time { "TIMESTAMPTZ" } else { kind }.to_owned();
            ColumnShape {
                id,
                vacancies: 0,
                name: name.to_owned(),
                declared_type,
                has_default: false,
            }
        });
        let key = key.iter().filter_map(|part| all.iter().position(|it| it.0 == *part));
        Self { id: 0, name: name.to_owned(), columns: columns.collect(), key: key.collect() }
    }
}

fn is_pattern(text: &str) -> bool {
    text.contains(['*', '?'])
}

impl Selection {
    pub fn new(tables: Option<&[String]>) -> Self {
        let names = tables.map(|all| all.iter().map(|it| it.to_ascii_lowercase()).collect());
        Self { names, are_patterns: true }
    }

    pub fn exactly(tables: &[String]) -> Self {
        Self { are_patterns: false, ..Self::new(Some(tables)) }
    }

    pub fn has(&self, table: &str) -> bool {
        match &self.names {
            Some(all) if !self.are_patterns => all.iter().any(|it| it.eq_ignore_ascii_case(table)),
            Some(all) => all.iter().any(|pattern| matches_table(Some(pattern), table)),
            None => matches_table(Some("*"), table),
        }
    }

    pub(super) fn has_agent_tables(&self) -> bool {
        OWN_TABLES.iter().any(|(name, _)| *name != AUDIT && self.has(name))
    }

    pub(super) fn has_audit(&self) -> bool {
        self.has(AUDIT)
    }

    /// Those of these versions that the caller may read. `None` if nothing needs to be left out.
    pub(super) fn names_in(
        &self,
        subscription: &Subscription,
        rights_source: &RightsSource,
        volumes: [&Volume; 2],
    ) -> Result<Option<Vec<String>>> {
        if self.names.is_none() {
            return Ok(None);
        }
        let (rights, mut names) =
            (subscription.context.caller.rights_from(rights_source)?, Vec::new());
        for volume in volumes {
            let schema = subscription.context.readers.open(volume)?.schema.clone();
            names.extend(schema.tables.iter().map(|table| table.name.clone()));
        }
        names.retain(|it| self.has(it) && rights.allows(Privilege::Read, Object::part_of(it)));
        Ok(Some(names))
    }
}

impl Subscription {
    /// The followed tables that have rows of their own.
    pub fn shapes_at(&self, commit: CommitId) -> Result<Vec<TableShape>> {
        let volume = self.context.store.snapshot(commit)?.volume;
        let schema = self.context.readers.open(&volume)?.schema.clone();
        let users = schema.tables.iter().filter(|table| {
            !matches!(table.content(), Some(Content::External(_) | Content::Unreadable))
        });
        let all = users.map(|it| TableShape::of(it)).chain(OWN_TABLES.map(TableShape::own));
        Ok(all.filter(|shape| self.selection.has(&shape.name)).collect())
    }

    /// A table that is asked for by name must exist at one of `commits`, and be readable.
    pub fn require_named_tables(&self, commits: &[CommitId]) -> Result<()> {
        let rights = self
            .context
            .caller
            .rights_from(&self.context.caller.rights_source(&self.view, true))?;
        let shapes = commits.iter().map(|it| self.shapes_at(*it)).collect::<Result<Vec<_>>>()?;
        if self.selection.names.as_ref().is_some_and(Vec::is_empty) {
            return Err(Error::invalid("the list of tables is empty"));
        }
        for name in self.selection.names.iter().flatten().filter(|it| !is_pattern(it)) {
            if !shapes.iter().flatten().any(|shape| shape.name.eq_ignore_ascii_case(name)) {
                return Err(Error::not_found(format!("there is no table {name:?} to follow")));
            }
            rights.require(Privilege::Read, Object::part_of(name))?;
        }
        Ok(())
    }
}
