//! Reading a column's definition.

use sqlparser::ast::{ColumnOption, DataType, Expr, ObjectName};

use super::constraints::{self, Draft};
use super::identity::{self, Numbering};
use super::{Definer, Words};
use crate::schema::{Attribute, Identity, Table};
use crate::translate::parse::path;
use crate::types::Declared;
use crate::{Error, Result, Type};

const MAX_COLUMNS: usize = 1600;

/// Text is compared by its bytes.
pub(super) fn require_collation(name: &ObjectName) -> Result<()> {
    match path(name).last().map(String::as_str) {
        Some("C" | "POSIX" | "default" | "ucs_basic") => Ok(()),
        other => Err(Error::unsupported(format!("COLLATE \"{}\"", other.unwrap_or_default()))),
    }
}

pub(super) fn push(table: &mut Table, column: Attribute) -> Result<()> {
    if table.position(&column.name).is_some() {
        let message = format!("column \"{}\" specified more than once", column.name);
        return Err(Error::new("42701", message));
    }
    if table.columns.len() == MAX_COLUMNS {
        return Err(Error::new("54011", format!("tables can have at most {MAX_COLUMNS} columns")));
    }
    table.columns.push(column);
    Ok(())
}

/// The integer type that a serial type stands for.
fn serial(written: &DataType) -> Option<Type> {
    match written.to_string().to_ascii_lowercase().trim_matches('"') {
        "smallserial" | "serial2" => Some(Type::Int2),
        "serial" | "serial4" => Some(Type::Int4),
        "bigserial" | "serial8" => Some(Type::Int8),
        _ => None,
    }
}

impl Definer<'_> {
    pub(super) fn named_type(&self, written: &DataType) -> Result<Declared> {
        if serial(written).is_some() {
            return Err(Error::new("42704", format!("type \"{written}\" does not exist")));
        }
        self.schema.find_type(&written.to_string())
    }

    /// Adds the column to the table, and what may name other columns to the draft.
    pub(super) fn read_column(
        &self,
        words: &mut Words<'_>,
        table: &mut Table,
        draft: &mut Draft,
    ) -> Result<()> {
        let (name, written, at) = (words.name()?, words.parse_data_type()?, table.columns.len());
        let serial = serial(&written).map(|kind| Declared(kind, -1));
        let declared = serial.map_or_else(|| self.named_type(&written), Ok)?;
        let mut column = Attribute::of_type(&name, declared);
        // The ways in which it gets a value by itself.
        let mut sources = usize::from(serial.is_some());
        draft.numbered.extend(serial.map(|_| (at, Numbering::plain(Identity::Serial))));
        while !(words.is_done() || words.sees(",") || words.sees(")")) {
            let label = words.eat("constraint").then(|| words.name()).transpose()?;
            if let Some(numbering) = identity::read(words)? {
                sources += 1;
                draft.numbered.push((at, numbering));
                continue;
            }
            match words.parse_optional_column_option()? {
                Some(ColumnOption::Null) => {}
                Some(ColumnOption::NotNull) => column.not_null = true,
                Some(ColumnOption::Collation(name)) => require_collation(&name)?,
                Some(ColumnOption::Default(mut value)) => {
                    if let Expr::Collate { expr, collation } = value {
                        require_collation(&collation)?;
                        value = *expr;
                    }
                    sources += 1;
                    column.default = self.stored_default(&value.to_string(), declared)?;
                }
                Some(ColumnOption::Generated { generation_expr: Some(value), .. }) => {
                    sources += 1;
                    draft.generated.push((at, value.to_string()));
                }
                Some(other) => {
                    draft.rules.push((label, constraints::of_column(other, &name)?));
                    words.storage_options()?;
                }
                None => return Err(words.refusal("a column with")),
            }
        }
        if sources > 1 {
            let message = format!("multiple default values specified for column \"{name}\"");
            return Err(Error::syntax(message));
        }
        push(table, column)
    }
}
