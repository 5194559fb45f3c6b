//! `CREATE TABLE`, with columns or from a query.

use super::constraints::{self, Draft};
use super::{Definer, Words, columns};
use crate::schema::{Attribute, Table};
use crate::statement::Source;
use crate::translate::{self, Translation, Verb};
use crate::types::Declared;
use crate::{Column, Error, Result, catalog};

const TAG: &str = "CREATE TABLE";

impl Definer<'_> {
    pub(super) fn create_table(
        &mut self,
        words: &mut Words<'_>,
        is_temporary: bool,
    ) -> Result<String> {
        let may_exist = words.eat("if not exists");
        let mut table = self.new_table(&words.path()?, is_temporary)?;
        // A temporary table hides the branch's table of its name.
        let hides = is_temporary && self.schema.get(&table.name).is_some_and(|it| !it.is_temporary);
        if !hides && let Err(error) = self.require_free(&table.name) {
            return self.skip_if(may_exist, error).map(|()| TAG.into());
        }
        // Only the names of a query's columns come without a type.
        let has_types = words.sees("(") && !words.sees_after(2, ",") && !words.sees_after(2, ")");
        if !has_types {
            return self.create_from_query(words, table);
        }
        words.expect("(")?;
        if words.sees(")") {
            return Err(Error::unsupported("a table without columns"));
        }
        let mut draft = Draft::default();
        words.list(|words| match constraints::read(words, &mut draft)? {
            true => Ok(()),
            false if words.sees("like") => Err(words.refusal(TAG)),
            false => self.read_column(words, &mut table, &mut draft),
        })?;
        if !words.eat(")") {
            return Err(words.refusal("a constraint with"));
        }
        table_options(words)?;
        words.require_end(TAG)?;
        self.complete(&mut table, draft)?;
        self.create(&table).map(|()| TAG.into())
    }

    fn create(&mut self, table: &Table) -> Result<()> {
        // SQLite's dialect may have dropped a table of this name.
        self.drop_stray_comments()?;
        *self.has_temporary |= table.is_temporary;
        self.execute(&table.to_sql())
    }

    fn create_from_query(&mut self, words: &mut Words<'_>, mut table: Table) -> Result<String> {
        let names = words.names()?;
        table_options(words)?;
        if !words.eat("as") {
            return Err(words.refusal(TAG));
        }
        let query = match words.eat("table") {
            true => format!("SELECT * FROM {}", self.schema.find(&words.path()?)?.qualified()),
            false => words.query()?.to_owned(),
        };
        let is_filled = words.eat_any(&["with data", "with no data"]) != Some("with no data");
        words.require_end(TAG)?;
        let translation = self.translate(&Source::of(&query))?;
        let columns = translation.columns.filter(|_| translation.verb == Verb::Select);
        let columns =
            columns.ok_or_else(|| Error::unsupported("CREATE TABLE AS a change of rows"))?;
        for Column { name, kind, modifier, .. } in renamed(columns, names)? {
            columns::push(&mut table, Attribute::of_type(&name, Declared(kind, modifier)))?;
        }
        if is_filled && self.schema.get(&table.name).is_some() {
            return Err(Error::unsupported(
                "CREATE TEMPORARY TABLE AS with the name of another table",
            ));
        }
        self.create(&table)?;
        if !is_filled {
            return Ok("CREATE TABLE AS".into());
        }
        self.refresh()?;
        let insert = Source::of(&format!("INSERT INTO {} {query}", table.qualified()));
        let translation = self.translate(&insert)?;
        let values = translation.bind(&insert, Vec::new(), self.now)?;
        let fill = || self.connection.execute(translation.sql(), values);
        let rows = catalog::with_session(&self.schema, self.settings, fill)?;
        Ok(format!("SELECT {}", rows.changed.unwrap_or(0)))
    }

    fn translate(&mut self, source: &Source) -> Result<Translation> {
        let translation =
            self.translating(None, |environment| translate::statement(source, &[], environment))?;
        if !translation.parameters.is_empty() {
            return Err(Error::unsupported("a parameter in CREATE TABLE AS"));
        }
        Ok(translation)
    }
}

fn table_options(words: &mut Words<'_>) -> Result<()> {
    words.storage_options()?;
    words.eat("without oids");
    words.eat("on commit preserve rows");
    Ok(())
}

/// A query's columns, of which the first take these names.
pub(super) fn renamed(mut columns: Vec<Column>, names: Vec<String>) -> Result<Vec<Column>> {
    if names.len() > columns.len() {
        return Err(Error::syntax("too many column names were specified"));
    }
    columns.iter_mut().zip(names).for_each(|(column, name)| column.name = name);
    Ok(columns)
}
