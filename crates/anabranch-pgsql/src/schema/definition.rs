//! Reading the definitions in SQLite's schema. SQLite has accepted them, so they are well formed.

use anabranch::dialect::{self, ColumnDefinition, Constraint, ConstraintKind, TableDefinition};

use super::column::{ID_RANGE, IDENTITIES};
use super::records::{ENUM_PREFIX, Records};
use super::{Attribute, ForeignKey, Identity, Index, IndexNote, Rule, Table, TableKind};
use crate::lexer::{Reader, Syntax};
use crate::types::Declared;

/// It has no columns if SQLite must be asked for them.
pub(super) fn table(name: &str, kind: &str, sql: &str, records: &Records) -> Table {
    let mut table =
        Table { sql: sql.to_owned(), ..Table::new(records.split(name).0, name.to_owned()) };
    if kind == "view" {
        super::view::read(&mut Reader::new(sql, Syntax::Sqlite), &mut table, records);
    } else if let Some(definition) = TableDefinition::read(sql) {
        describe(definition, &mut table, records);
    } else {
        table.kind = TableKind::Virtual;
    }
    table
}

fn describe(definition: TableDefinition<'_>, table: &mut Table, records: &Records) {
    let mut constraints = Vec::new();
    for mut column in definition.columns {
        let mut described = attribute(&column);
        let enum_named =
            |name: &str| records.enums.get(&name.strip_prefix(ENUM_PREFIX)?.to_ascii_lowercase());
        column.constraints.retain(|constraint| {
            let is_check = matches!(constraint.kind, ConstraintKind::Check(_));
            let kind = constraint.name.as_deref().filter(|_| is_check).and_then(enum_named);
            let Some(&kind) = kind else { return true };
            let is_array = described.shown().0.element().is_some();
            described.declared = Some(Declared(if is_array { kind.array() } else { kind }, -1));
            false
        });
        table.columns.push(described);
        constraints.extend(column.constraints);
    }
    for constraint in constraints.into_iter().chain(definition.constraints) {
        table.is_opaque |= !is_kept(&constraint);
        let rule = match constraint.kind {
            _ if constraint.name.as_deref() == Some(ID_RANGE) => continue,
            ConstraintKind::PrimaryKey(key) => Rule::PrimaryKey(key.columns),
            ConstraintKind::Unique(key) => Rule::Unique(key.columns),
            ConstraintKind::Check(condition) => Rule::Check(condition.to_owned()),
            ConstraintKind::ForeignKey(key) => Rule::ForeignKey(foreign_key(key)),
            _ => continue,
        };
        table.add_constraint(constraint.name, rule);
    }
    table.options = definition.options.to_owned();
    let has_rowid = !definition.is_without_rowid;
    let key = table.primary_key().to_vec();
    for column in &mut table.columns {
        let is_key = key.iter().any(|name| name.eq_ignore_ascii_case(&column.name));
        if is_key && key.len() == 1 && has_rowid && column.type_name.eq_ignore_ascii_case("integer")
        {
            column.identity.get_or_insert(Identity::Rowid);
        }
        column.not_null |= is_key && (column.identity.is_some() || !has_rowid);
    }
}

fn attribute(definition: &ColumnDefinition<'_>) -> Attribute {
    let mut column = Attribute::new(&definition.name, definition.type_name);
    let note =
        definition.after_type.trim().strip_prefix("/* ").and_then(|it| it.strip_suffix(" */"));
    if let Some((kind, how)) = note.and_then(|note| note.split_once(' '))
        && let Some(&(identity, _)) = IDENTITIES.iter().find(|(_, words)| *words == how)
    {
        (column.identity, column.declared) = (Some(identity), Declared::parse(kind).ok());
    }
    for constraint in &definition.constraints {
        match &constraint.kind {
            ConstraintKind::NotNull => column.not_null = true,
            ConstraintKind::Null => {
                column.keeps_precision |=
                    constraint.name.as_deref() == Some(dialect::KEEPS_PRECISION);
                let note = |prefix| constraint.name.as_ref()?.strip_prefix(prefix);
                if let Some(default) = note(dialect::FIRST_DEFAULT) {
                    column.first_default = Some(default.to_owned());
                } else if let Some(count) = note(dialect::CONVERSIONS) {
                    column.conversions = count.parse().unwrap_or_default();
                }
            }
            ConstraintKind::Default(value) => column.default = Some(value.clone()),
            ConstraintKind::Collate(name) => column.collation = Some(name.clone()),
            ConstraintKind::Generated { expression, is_stored } => {
                column.generated = Some((expression.to_string(), *is_stored));
            }
            _ => {}
        }
    }
    column
}

/// False if it has a part that [`Table::to_sql`] would leave out.
fn is_kept(constraint: &Constraint<'_>) -> bool {
    constraint.on_conflict.is_none()
        && match &constraint.kind {
            ConstraintKind::PrimaryKey(key) | ConstraintKind::Unique(key) => !key.has_modifiers,
            ConstraintKind::ForeignKey(key) => !key.has_ignored_clause,
            kind => !matches!(kind, ConstraintKind::Other),
        }
}

fn foreign_key(key: dialect::ForeignKey) -> ForeignKey {
    ForeignKey {
        columns: key.columns,
        table: key.parent,
        referred: key.parent_columns,
        on_update: key.on_update.map(str::to_owned),
        on_delete: key.on_delete.map(str::to_owned),
        is_deferrable: key.is_deferrable,
        is_deferred: key.is_deferred,
    }
}

pub(super) fn index(name: String, sql: String) -> Index {
    let words = &mut Reader::new(&sql, Syntax::Sqlite);
    let is_unique = words.sees("create unique");
    words.until(|token| token.is("("));
    let note: IndexNote = super::view::note(words).unwrap_or_default();
    words.eat("(");
    let keys = words.list(",", |words| {
        let key = words.until(|token| [",", "asc", "desc"].iter().any(|word| token.is(word)));
        Ok((key.to_owned(), words.eat_any(&["asc", "desc"]) == Some("desc")))
    });
    words.eat(") where");
    if note.is_empty_index() {
        words.eat_any(&["0 and", "0"]);
    }
    let predicate = Some(words.rest().to_owned()).filter(|rest| !matches!(&**rest, "" | ")"));
    Index { name, is_unique, keys: keys.unwrap_or_default(), predicate, note, sql: sql.clone() }
}
