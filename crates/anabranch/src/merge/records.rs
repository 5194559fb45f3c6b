//! Schemas, enums, sequences and comments. PostgreSQL's dialect keeps each as a view with a reserved
//! name, a *record*, which merges like any view. SQLite does not know what depends on one.

use super::conflict::ConflictHandler;
use super::plan::{BASE, SOURCE, TARGET, TablePlan, changed_side, schema_conflict};
use crate::diff::schema::{Column, Object, Schema};
use crate::sql::{NEXT_VALUE, SEQUENCE_PREFIX, tokens};

pub const SCHEMA_PREFIX: &str = "anabranch:schema:";
/// A column of the type has a constraint with the record's name.
pub const ENUM_PREFIX: &str = "anabranch:enum:";
pub const COMMENT_PREFIX: &str = "anabranch:comment:";

fn record<'a>(schema: &'a Schema, name: &str) -> Option<&'a Object> {
    schema.objects.iter().find(|it| it.kind == "view" && it.name.eq_ignore_ascii_case(name))
}

/// The name of the record of a column's enum type.
pub(super) fn enum_of(column: &Column) -> Option<&str> {
    let name = &column.definition[column.definition.find(&format!("\"{ENUM_PREFIX}"))? + 1..];
    Some(&name[..name.find("\" ")?])
}

fn labels(schema: &Schema, name: &str) -> Option<Vec<String>> {
    let value = tokens(&record(schema, name)?.sql).find(|token| token.text.starts_with('\''))?;
    serde_json::from_str(&value.name()).ok()
}

/// The labels that a column may hold on one side, and whose meaning the other side has changed.
pub(super) fn renamed_labels(column: &Column, [base, own, other]: [&Schema; 3]) -> Vec<String> {
    let versions = enum_of(column).map(|name| [base, own, other].map(|it| labels(it, name)));
    let Some([Some(base), Some(own), Some(new)]) = versions else { return Vec::new() };
    let is_within = |few: &[String], many: &[String]| {
        let mut rest = many.iter();
        few.iter().all(|label| rest.any(|it| it == label))
    };
    if base != own || is_within(&own, &new) {
        return Vec::new();
    }
    // A revert takes added labels away.
    if is_within(&new, &own) {
        return own.into_iter().filter(|label| !new.contains(label)).collect();
    }
    // Once labels have been added too, places no longer say which were renamed.
    let is_kept = |at: usize, label: &String| base.len() == new.len() && new[at] == *label;
    own.into_iter().enumerate().filter(|(at, it)| !is_kept(*at, it)).map(|it| it.1).collect()
}

/// What a record keeps, and how other definitions name that.
enum Subject<'a> {
    Schema(&'a str),
    Enum(&'a str),
    Sequence(&'a str),
}

impl<'a> Subject<'a> {
    fn of(record: &'a str) -> Option<Self> {
        (record.strip_prefix(SCHEMA_PREFIX).map(Self::Schema))
            .or(record.strip_prefix(ENUM_PREFIX).map(Self::Enum))
            .or(record.strip_prefix(SEQUENCE_PREFIX).map(Self::Sequence))
    }

    /// How often a definition depends on it.
    fn uses_in(&self, name: &str, sql: &str) -> usize {
        let count = |text: String| sql.matches(&text).count();
        match *self {
            Self::Schema(schema) => {
                let name = Subject::of(name).map_or(name, |it| it.kind_and_name().1);
                usize::from(name.split_once('.').is_some_and(|it| it.0 == schema))
            }
            Self::Sequence(sequence) => {
                let text = sequence.replace('\'', "''");
                count(format!("{NEXT_VALUE}('{text}'")) + count(format!("nextval('{text}'"))
            }
            // A stored expression has the type's schema, name and labels, in JSON within JSON.
            Self::Enum(kind) if !name.starts_with(ENUM_PREFIX) => {
                let (schema, own) = kind.split_once('.').unwrap_or(("public", kind));
                count(format!("\"{ENUM_PREFIX}{kind}\""))
                    + count(format!(r#"[\"{schema}\",\"{own}\""#))
            }
            Self::Enum(_) => 0,
        }
    }

    fn kind_and_name(&self) -> (&'static str, &'a str) {
        match *self {
            Self::Schema(name) => ("schema", name),
            Self::Enum(name) => ("type", name),
            Self::Sequence(name) => ("sequence", name),
        }
    }
}

/// The name and the text of a definition on one side, and its text in the base.
type Definition<'a> = (&'a str, &'a str, Option<&'a str>);

/// Those of one side that take part in the merge.
fn definitions<'a>(
    schemas: [&'a Schema; 3],
    version: usize,
    plans: &'a [TablePlan],
    is_selected: &dyn Fn(&str) -> bool,
) -> Vec<Definition<'a>> {
    let tables = plans.iter().filter(|plan| plan.kept() && (plan.selected || version == TARGET));
    let tables = tables.filter_map(|plan| {
        let (table, sql) = (plan.versions[version].as_ref()?, plan.definitions());
        Some((table.name.as_str(), sql[version]?, sql[BASE]))
    });
    let objects =
        schemas[version].objects.iter().filter(|it| version == TARGET || is_selected(&it.table));
    let objects = objects.map(|it| {
        (it.name.as_str(), it.sql.as_str(), schemas[BASE].object(it).map(|old| old.sql.as_str()))
    });
    tables.chain(objects).collect()
}

/// Stops where one side has come to depend on a record that the merge would not leave as it is.
pub(super) fn check(
    schemas: [&Schema; 3],
    plans: &[TablePlan],
    only: Option<&[String]>,
    handler: &mut ConflictHandler<'_>,
) {
    let is_selected =
        |name: &str| only.is_none_or(|names| names.iter().any(|it| it.eq_ignore_ascii_case(name)));
    for (version, user) in [(SOURCE, "source"), (TARGET, "target")] {
        for own in &schemas[version].objects {
            check_comment(own, schemas[BASE], version, plans, handler);
            let Some(subject) = Subject::of(&own.name) else { continue };
            let versions = schemas.map(|it| Some(record(it, &own.name)?.sql.as_str()));
            let side = changed_side(versions, |a, b| a == b);
            let Some(side) = (if is_selected(&own.name) { side } else { Some(TARGET) }) else {
                continue;
            };
            let fate = match versions[side] {
                None if !is_selected(&own.name) && versions[BASE].is_none() => {
                    format!("the merge leaves out its view {:?}", own.name)
                }
                None => "the other side dropped or renamed it".to_owned(),
                Some(sql) if sql != own.sql && matches!(subject, Subject::Enum(_)) => {
                    "the other side has other labels for it".to_owned()
                }
                Some(_) => continue,
            };
            let definitions = definitions(schemas, version, plans, &is_selected);
            let is_new_user = |(name, sql, old): &&Definition<'_>| {
                subject.uses_in(name, sql) > old.map_or(0, |old| subject.uses_in(name, old))
            };
            if let Some((table, ..)) = definitions.iter().find(is_new_user) {
                let (kind, name) = subject.kind_and_name();
                let what = format!("The {user} has come to use the {kind} {name:?}, and {fate}");
                handler.stop(schema_conflict(table, &what, versions));
            }
        }
    }
}

/// A comment finds its table and its column by name.
fn check_comment(
    own: &Object,
    base: &Schema,
    version: usize,
    plans: &[TablePlan],
    handler: &mut ConflictHandler<'_>,
) {
    let Some(place) = own.name.strip_prefix(COMMENT_PREFIX).filter(|_| base.object(own).is_none())
    else {
        return;
    };
    for plan in plans {
        let Some(table) = &plan.versions[version] else { continue };
        let is_moved = !plan.kept() || plan.name != table.name;
        let is_on_moved_column = plan.columns.iter().any(|column| {
            plan.column(column, version).is_some_and(|it| {
                (is_moved || !column.kept || column.name != it.name)
                    && place == format!("column:{}:{}", table.name, it.name)
            })
        });
        let is_on_table = place == format!("relation:{}", table.name)
            || place.starts_with(&format!("constraint:{}:", table.name));
        if is_on_moved_column || (is_moved && is_on_table) {
            let what = "One side commented on what the other renamed or dropped";
            handler.stop(schema_conflict(&plan.name, what, plan.definitions()));
        }
    }
}
