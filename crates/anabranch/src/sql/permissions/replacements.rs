//! Which of a statement's updates can delete another row, by resolving a conflict with `REPLACE`.
//! Such an update takes the right to write the whole table.

use std::collections::HashSet;

use crate::sql::compiler::{Action, Definition, Definitions, TableAccess};
use crate::sql::syntax::{
    ConflictClause, ConstraintKind, Summary, TableDefinition, TriggerEvent, mentions, tokens,
    trigger_event,
};

pub(super) struct Replacements<'a> {
    own_clause: ConflictClause,
    /// Those that a trigger writes under `REPLACE`: its own, or that of the write that fired it.
    tables: HashSet<&'a str>,
}

impl<'a> Replacements<'a> {
    /// `triggers` are those that the statement may fire.
    pub fn of(
        own: &Summary,
        triggers: &[(&Definition, &'a Summary)],
        accesses: &[TableAccess],
        definitions: &Definitions,
    ) -> Self {
        let follows_a_key_s_replace = |trigger: &Definition| {
            let is_stored = |it: &TableAccess| {
                it.table == trigger.table && matches!(it.action, Action::Insert | Action::Update)
            };
            let mut named =
                [false, true].into_iter().filter_map(|it| definitions.get(it, &trigger.table));
            accesses.iter().any(is_stored)
                && trigger_event(trigger.sql.as_str()) == TriggerEvent::Delete
                && named.any(|table| has_replacing_key(table, None))
        };
        let mut tables = HashSet::new();
        loop {
            let known = tables.len();
            for &(trigger, summary) in triggers {
                let inherits = tables.contains(&*trigger.table) || follows_a_key_s_replace(trigger);
                let replacing = summary
                    .writes
                    .iter()
                    .filter(|it| inherits || it.conflict_clause == ConflictClause::Replace);
                tables.extend(replacing.map(|it| it.table.as_str()));
            }
            if tables.len() == known {
                break;
            }
        }
        let own_clause = own.writes.first().map_or(ConflictClause::None, |it| it.conflict_clause);
        Self { own_clause, tables }
    }

    pub fn can_follow(&self, update: &TableAccess, table: &Definition) -> bool {
        match self.own_clause {
            ConflictClause::Replace => true,
            ConflictClause::Other if !update.is_nested => false,
            _ => {
                (update.is_nested && self.tables.contains(&*update.table))
                    || has_replacing_key(table, Some(&update.column))
            }
        }
    }
}

/// Whether a key is declared `ON CONFLICT REPLACE`, and can change with `column`, if one is given.
fn has_replacing_key(table: &Definition, column: Option<&str>) -> bool {
    let sql = table.sql.as_str();
    let Some(table) = mentions(sql, &["replace"]).then(|| TableDefinition::read(sql)).flatten()
    else {
        return false;
    };
    let mut changing = Vec::from_iter(column);
    // A generated column changes with those that it is computed from.
    while let Some(generated) = table.columns.iter().find(|it| {
        !changing.contains(&&*it.name)
            && it.has(|kind| matches!(kind, ConstraintKind::Generated { expression, .. } if is_computed_from(expression, &changing)))
    }) {
        changing.push(&generated.name);
    }
    let may_change =
        |name: &String| column.is_none() || changing.iter().any(|it| it.eq_ignore_ascii_case(name));
    table.all_constraints().any(|constraint| match &constraint.kind {
        ConstraintKind::PrimaryKey(key) | ConstraintKind::Unique(key) => {
            constraint.on_conflict.as_deref() == Some("replace")
                && key.columns.iter().any(may_change)
        }
        _ => false,
    })
}

fn is_computed_from(expression: &str, columns: &[&str]) -> bool {
    tokens(expression).any(|token| columns.iter().any(|it| token.name().eq_ignore_ascii_case(it)))
}
