//! The names in a view's query mean the tables and columns that they meant when the view was made.

use super::Translator;
use super::scope::{Change, Field};
use super::term::Term;
use crate::schema::{BoundTable, Table, no_relation};
use crate::{Result, Type};

impl<'a> Translator<'a> {
    pub(super) fn bound_table(&self, path: &[String]) -> Result<Option<&'a Table>> {
        let schema = self.schema()?;
        match self.bound_tables.get(&path.join(".")) {
            Some(BoundTable { name, .. }) => {
                schema.get(name).map(Some).ok_or_else(|| no_relation(name))
            }
            None => Ok(schema.find(path).ok()),
        }
    }

    /// The table's columns as the view knows them. Outside a view, it notes them for one that is being made.
    pub(super) fn bound_fields(
        &mut self,
        path: &[String],
        table: &Table,
        fields: Vec<Field>,
    ) -> Vec<Field> {
        let Some(BoundTable { columns, .. }) = self.bound_tables.get(&path.join(".")) else {
            let names = fields.iter().map(|it| it.name.clone());
            self.found_tables.insert(path.join("."), BoundTable::new(&table.name, names));
            return fields;
        };
        let field = |(then, now): &(String, String)| match fields
            .iter()
            .find(|it| it.name.eq_ignore_ascii_case(now))
        {
            Some(field) => Field { name: then.clone(), ..field.clone() },
            None => Field {
                since_view: Change::Dropped,
                ..Field::new(then, Term::new("NULL", Type::Text))
            },
        };
        let is_added = |it: &&Field| {
            !it.is_hidden && !columns.iter().any(|(_, now)| it.name.eq_ignore_ascii_case(now))
        };
        let added = |it: &Field| Field { since_view: Change::Added, is_hidden: true, ..it.clone() };
        columns.iter().map(field).chain(fields.iter().filter(is_added).map(added)).collect()
    }
}
