//! Columns whose values one side has converted. What the other side wrote to them meanwhile was never
//! converted, and would be misread.

use anabranch_store::Result;

use super::column_notes::{CONVERSIONS, note};
use super::conflict::ConflictHandler;
use super::drops::{about_row, first_write, sides_of};
use super::plan::{BASE, SOURCE, TARGET, TablePlan, schema_conflict};
use super::records::{enum_of, renamed_labels};
use crate::diff::Comparison;
use crate::diff::schema::{Column, Schema};
use crate::sql::Value;

/// What a declared type can hold.
#[derive(PartialEq)]
enum Range {
    Integer { bytes: u8 },
    Decimal { whole_digits: i64, scale: i64 },
    Text { length: i64 },
    Other(String),
}

impl Range {
    fn of(column: &Column) -> Self {
        let declared = column.declared_type.to_ascii_uppercase();
        if let Some(name) = enum_of(column) {
            return Self::Other(format!("{declared} {name}"));
        }
        // A serial key is SQLite's `INTEGER`, and has its own type in a comment.
        let own = [2, 4].into_iter().find(|it| column.definition.contains(&format!("/* int{it} ")));
        if let Some(bytes) = own {
            return Self::Integer { bytes };
        }
        let mut parts = declared.split(['(', ',', ')']).map(str::trim).filter(|it| !it.is_empty());
        let name = parts.next().unwrap_or_default();
        let sizes: Result<Vec<i64>, _> = parts.map(str::parse).collect();
        match (name, sizes.as_deref()) {
            ("INT2" | "SMALLINT", Ok([])) => Self::Integer { bytes: 2 },
            ("INT4", Ok([])) => Self::Integer { bytes: 4 },
            ("INT" | "INTEGER" | "INT8" | "BIGINT", Ok([])) => Self::Integer { bytes: 8 },
            ("NUMERIC" | "DECIMAL", Ok(sizes)) => match *sizes {
                [] => Self::Decimal { whole_digits: i64::MAX, scale: i64::MAX },
                [digits] => Self::Decimal { whole_digits: digits, scale: 0 },
                [digits, scale, ..] => {
                    Self::Decimal { whole_digits: digits.saturating_sub(scale), scale }
                }
            },
            ("TEXT" | "VARCHAR" | "CHARACTER VARYING", Ok(sizes)) => {
                Self::Text { length: sizes.first().copied().unwrap_or(i64::MAX) }
            }
            _ => Self::Other(declared.split_whitespace().collect()),
        }
    }

    /// Whether `wider` holds each of its values as it is.
    fn fits_in(&self, wider: &Self) -> bool {
        match (self, wider) {
            (Self::Integer { bytes }, Self::Integer { bytes: more }) => bytes <= more,
            (Self::Integer { bytes }, Self::Decimal { whole_digits, scale }) => {
                *whole_digits > i64::from((1_u64 << (8 * bytes - 1)).ilog10()) && *scale >= 0
            }
            (Self::Text { length }, Self::Text { length: more }) => length <= more,
            (
                Self::Decimal { whole_digits, scale },
                Self::Decimal { whole_digits: more, scale: finer },
            ) => whole_digits <= more && scale <= finer,
            _ => self == wider,
        }
    }

    /// Whether `new` holds this one of its values as it is.
    fn keeps(&self, value: &Value, new: &Self) -> bool {
        match (self, value, new) {
            (Self::Integer { .. }, Value::Integer(number), Self::Integer { bytes }) => {
                matches!(number >> (8 * bytes - 1), 0 | -1)
            }
            (Self::Text { .. }, Value::Text(text), Self::Text { length }) => {
                i64::try_from(text.chars().count()).is_ok_and(|count| count <= *length)
            }
            _ => self.fits_in(new),
        }
    }
}

/// Stops where `version` has written a value that the other side would have converted.
pub(super) fn check<'a>(
    plan: &TablePlan,
    version: usize,
    schemas: [&Schema; 3],
    changes: impl Fn(usize) -> Result<&'a Comparison>,
    handler: &mut ConflictHandler<'_>,
) -> Result<()> {
    let other = if version == SOURCE { TARGET } else { SOURCE };
    let (converter, writer) = sides_of(version);
    for column in plan.columns.iter().filter(|column| column.kept && !column.generated) {
        let versions = [BASE, version, other].map(|version| plan.column(column, version));
        let [Some(base), Some(own), Some(new)] = versions else { continue };
        let [was, stays, becomes] = [base, own, new].map(Range::of);
        let [count, own_count, new_count] = [base, own, new].map(|it| note(it, CONVERSIONS));
        let has_new_type = was == stays && was != becomes;
        let first_edit = || first_write(plan, column, other, changes(other)?, |_, is_new| !is_new);
        let is_converted =
            (count == own_count && count != new_count) || (has_new_type && first_edit()?.is_some());
        let is_retyped = is_converted || (has_new_type && !was.fits_in(&becomes));
        let labels = renamed_labels(own, [schemas[BASE], schemas[version], schemas[other]]);
        if !is_retyped && labels.is_empty() {
            continue;
        }
        let is_affected = |value: &Value, _| match value {
            Value::Null => false,
            _ if is_retyped => is_converted || !was.keeps(value, &becomes),
            Value::Text(text) => labels.iter().any(|label| {
                // An array is stored as JSON.
                **text == **label || text.contains(&serde_json::json!(label).to_string())
            }),
            _ => false,
        };
        if let Some(change) = first_write(plan, column, version, changes(version)?, is_affected)? {
            let change_made = if is_retyped {
                "changed the column's type or converted it"
            } else {
                "renamed or removed a label of its enum"
            };
            let what = format!("The {converter} {change_made}, and the {writer} wrote to it");
            let definitions = plan.column_definitions(column);
            let conflict = schema_conflict(&plan.name, &what, definitions).in_column(&column.name);
            handler.stop(about_row(conflict, plan, version, &change));
        }
    }
    Ok(())
}
