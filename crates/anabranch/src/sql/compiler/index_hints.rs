//! Telling SQLite which index to use for each table of a statement, also inside its views.

use anabranch_store::{Error, Result};
use rusqlite::Connection;

use super::definitions::{Definition, DefinitionKind, Definitions};
use crate::sql::catalog::introspection::pragma;
use crate::sql::syntax::{query_of_view, quote_identifier, table_references};

/// Views that each name the next one twice would double the text at each level.
const MAX_VIEWS: usize = 256;

/// Gives `NOT INDEXED` or `INDEXED BY name` for one mention of a table, or `None` to leave it as it is.
type Hint<'a> = &'a mut dyn FnMut(&str) -> Option<String>;

/// `sql` with the hints, and with each view that needs one written out. `hint` is called in the same
/// order each time. A name may now mean something else, so check what the result reads.
pub(crate) fn with_index_hints(
    db: &Connection,
    definitions: &Definitions,
    sql: &str,
    hint: Hint<'_>,
) -> Result<String> {
    Rewriter { db, definitions, hint, hints: 0, views: 0 }.rewrite(sql, None)
}

struct Rewriter<'a, 'h> {
    db: &'a Connection,
    definitions: &'a Definitions,
    hint: Hint<'h>,
    /// How many have been given so far.
    hints: usize,
    views: usize,
}

fn schema_of(definition: &Definition) -> &'static str {
    if definition.is_temporary { "temp" } else { "main" }
}

impl Rewriter<'_, '_> {
    /// `view` is the one whose query `sql` is.
    fn rewrite(&mut self, sql: &str, view: Option<&Definition>) -> Result<String> {
        let (definitions, mut text, mut copied) = (self.definitions, String::new(), 0);
        for it in table_references(sql) {
            let in_schema = |is_temporary| definitions.get(is_temporary, &it.name);
            let found = match it.schema.as_deref() {
                Some(schema) => in_schema(schema == "temp"),
                None if view.is_some_and(|view| !view.is_temporary) => in_schema(false),
                None => in_schema(true).or_else(|| in_schema(false)),
            };
            let Some(found) = found.filter(|_| it.place.start >= copied) else { continue };
            text += &sql[copied..it.place.start];
            let name = quote_identifier(&it.name);
            match self.written_out(found, it.may_be_common_table)? {
                Some(query) if it.has_alias => text += &query,
                Some(query) => text += &format!("{query} AS {name}"),
                // Or a common table expression around the view could take the table's place.
                None if view.is_some() && !it.may_be_common_table => {
                    text += &format!(" {}.{name}", schema_of(found));
                }
                None => text += &sql[it.place.clone()],
            }
            copied = it.place.end;
            if found.kind == DefinitionKind::Table
                && !found.is_temporary
                && let Some(hint) = (self.hint)(&it.name)
            {
                text += &format!("{} {hint} ", &sql[copied..it.hint.start]);
                (copied, self.hints) = (it.hint.end, self.hints + 1);
            }
        }
        Ok(text + &sql[copied..])
    }

    /// A subquery for `view`, if it is surely a view, and needs a hint.
    fn written_out(&mut self, view: &Definition, is_in_doubt: bool) -> Result<Option<String>> {
        if view.kind != DefinitionKind::View || is_in_doubt {
            return Ok(None);
        }
        let Some(query) = query_of_view(view.sql.as_str()) else { return Ok(None) };
        self.views += 1;
        if self.views > MAX_VIEWS {
            return Err(Error::limit(format!(
                "a role that may read only some columns can use {MAX_VIEWS} views in this statement"
            )));
        }
        let hints_before = self.hints;
        let query = self.rewrite(query, Some(view))?;
        if self.hints == hints_before {
            return Ok(None);
        }
        let table_info = format!("{}.table_info", schema_of(view));
        let quoted = |row: &rusqlite::Row<'_>| Ok(quote_identifier(&row.get::<_, String>(1)?));
        let columns = pragma(self.db, &table_info, &view.name, quoted)?.join(", ");
        Ok(Some(format!(
            "(WITH anabranch_view({columns}) AS ({query}) SELECT * FROM anabranch_view)"
        )))
    }
}
