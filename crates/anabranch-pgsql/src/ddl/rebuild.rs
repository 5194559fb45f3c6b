//! What SQLite's `ALTER TABLE` cannot do is done by making the table anew and copying its rows.

use super::Definer;
use super::index::column_key;
use crate::functions::SET_ASIDE_PREFIX;
use crate::lexer::quote_name;
use crate::schema::{Rule, Table, free_name};
use crate::types::Declared;
use crate::{Error, Result, Type, catalog};

impl Definer<'_> {
    /// Columns are copied by name. `converted` has positions of columns, and the SQL of their values.
    pub(super) fn rebuild(
        &mut self,
        old: &Table,
        new: &Table,
        converted: &[(usize, String)],
    ) -> Result<()> {
        if old.is_opaque {
            return Err(Error::unsupported(format!("this change of table \"{}\"", old.own_name()))
                .with_detail("Its definition has clauses that only SQLite's dialect can say."));
        }
        let (mut targets, mut values) = (Vec::new(), Vec::new());
        for (at, column) in new.columns.iter().enumerate() {
            if column.generated.is_none() && old.position(&column.name).is_some() {
                let value = converted.iter().find(|it| it.0 == at).map(|it| it.1.clone());
                values.push(value.unwrap_or_else(|| quote_name(&column.name)));
                targets.push(quote_name(&column.name));
            }
        }
        let name = quote_name(&old.name);
        let aside = free_name(SET_ASIDE_PREFIX, |name| self.schema.is_taken(name));
        let (targets, values) = (targets.join(", "), values.join(", "));
        let mut statements = vec![
            format!("ALTER TABLE {name} RENAME TO {aside}"),
            new.to_sql(),
            format!("INSERT INTO {name} ({targets}) SELECT {values} FROM {aside} AS {name}"),
            format!("DROP TABLE {aside}"),
        ];
        statements.extend(new.dependents());
        catalog::with_session(&self.schema, self.settings, || {
            self.connection.rebuilding(&old.name, |connection| {
                statements.iter().try_for_each(|sql| connection.execute(sql, ()).map(drop))
            })
        })?;
        self.refresh()
    }

    /// A rebuild copies rows without looking at foreign keys.
    pub(super) fn check_references(&mut self, table: &Table) -> Result<()> {
        if !table.constraints.iter().any(|it| matches!(it.rule, Rule::ForeignKey(_))) {
            return Ok(());
        }
        let check = "SELECT parent FROM pragma_foreign_key_check(?) LIMIT 1";
        let Some(row) = self.connection.execute(check, [table.name.as_str()])?.rows.pop() else {
            return Ok(());
        };
        let (name, parent) = (table.own_name(), crate::types::text::plain(&row[0]));
        let message = format!("a row of table \"{name}\" violates its foreign key to \"{parent}\"");
        Err(Error::new("23503", message).edit(|report| report.table = Some(name.to_owned())))
    }
}

/// Lets `change` replace each check, generated column, index key and index predicate, after a column
/// has changed its type. It is given the table and the type of the result too.
pub(super) fn change_expressions(
    table: &mut Table,
    change: impl Fn(&str, &Table, Option<Declared>) -> Result<Option<String>>,
) -> Result<()> {
    let (whole, truth) = (table.clone(), Some(Declared(Type::Bool, -1)));
    let apply = |sql: &mut String, wanted| {
        change(sql, &whole, wanted).map(|new| new.into_iter().for_each(|new| *sql = new))
    };
    for column in &mut table.columns {
        column.generated.iter_mut().try_for_each(|(sql, _)| apply(sql, column.declared))?;
    }
    for constraint in &mut table.constraints {
        if let Rule::Check(sql) = &mut constraint.rule {
            apply(sql, truth)?;
        }
    }
    for index in &mut table.indexes {
        let old = (index.keys.clone(), index.predicate.clone());
        for (sql, _) in &mut index.keys {
            match whole.key_position(sql).map(|at| &whole.columns[at]) {
                // SQLite's dialect can give a key a collation of its own.
                Some(_) if !is_own_key(sql) => {}
                Some(column) => *sql = column_key(column, index.is_unique),
                None => apply(sql, None)?,
            }
        }
        index.predicate.iter_mut().try_for_each(|sql| apply(sql, truth))?;
        if (&index.keys, &index.predicate) != (&old.0, &old.1) {
            index.sql = index.to_sql(&whole.name);
        }
    }
    Ok(())
}

fn is_own_key(sql: &str) -> bool {
    !["nocase", "rtrim", "binary"].iter().any(|collation| crate::schema::mentions(sql, collation))
}
