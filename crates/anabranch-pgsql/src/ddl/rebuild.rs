//! What SQLite's `ALTER TABLE` cannot do is done by making the table anew and copying its rows.

use super::Definer;
use crate::functions::SET_ASIDE_PREFIX;
use crate::lexer::quote_name;
use crate::schema::{Rule, Table, free_name};
use crate::{Error, Result, catalog};

impl Definer<'_> {
    /// Columns are copied by name. `converted` is a column's position and the SQL of its values.
    pub(super) fn rebuild(
        &mut self,
        old: &Table,
        new: &Table,
        converted: Option<(usize, String)>,
    ) -> Result<()> {
        if old.is_opaque {
            return Err(Error::unsupported(format!("this change of table \"{}\"", old.name))
                .with_detail("Its definition has clauses that only SQLite's dialect can say."));
        }
        let (mut targets, mut values) = (Vec::new(), Vec::new());
        for (at, column) in new.columns.iter().enumerate() {
            if column.generated.is_none() && old.position(&column.name).is_some() {
                let value = converted.clone().filter(|it| it.0 == at).map(|it| it.1);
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
        let (name, parent) = (&table.name, crate::types::text::plain(&row[0]));
        let message = format!("a row of table \"{name}\" violates its foreign key to \"{parent}\"");
        Err(Error::new("23503", message).edit(|report| report.table = Some(name.clone())))
    }
}
