//! The tables, views and triggers of a connection's schema.

use std::collections::HashMap;

use anabranch_store::Result;
use rusqlite::Connection;

use crate::sql::catalog::introspection::lower;
use crate::sql::syntax::StatementText;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DefinitionKind {
    Table,
    VirtualTable,
    View,
    Trigger,
}

/// Its names are in lower case.
pub(crate) struct Definition {
    pub kind: DefinitionKind,
    pub name: String,
    /// The table of a trigger.
    pub table: String,
    pub is_temporary: bool,
    pub sql: StatementText,
}

#[derive(Default)]
pub(crate) struct Definitions {
    /// By whether it is temporary, and then by name.
    tables_and_views: [HashMap<String, Definition>; 2],
    pub triggers: Vec<Definition>,
}

impl Definitions {
    pub(super) fn read(db: &Connection, with_temporary: bool) -> Result<Self> {
        let mut definitions = Self::default();
        for schema in if with_temporary { &["main", "temp"][..] } else { &["main"] } {
            let mut select = db.prepare(&format!(
                "SELECT type, rootpage, name, tbl_name, sql FROM {schema}.sqlite_schema
                 WHERE type != 'index' AND sql NOT NULL"
            ))?;
            let mut rows = select.raw_query();
            while let Some(row) = rows.next()? {
                let kind = match (row.get::<_, String>(0)?.as_str(), row.get(1)?) {
                    ("trigger", _) => DefinitionKind::Trigger,
                    ("view", _) => DefinitionKind::View,
                    (_, Some(0_i64)) => DefinitionKind::VirtualTable,
                    _ => DefinitionKind::Table,
                };
                definitions.add(Definition {
                    kind,
                    name: lower(row, 2)?.unwrap_or_default(),
                    table: lower(row, 3)?.unwrap_or_default(),
                    is_temporary: *schema == "temp",
                    sql: StatementText::new(row.get(4)?),
                });
            }
        }
        Ok(definitions)
    }

    fn add(&mut self, definition: Definition) {
        if definition.kind == DefinitionKind::Trigger {
            self.triggers.push(definition);
        } else {
            let named = &mut self.tables_and_views[usize::from(definition.is_temporary)];
            named.insert(definition.name.clone(), definition);
        }
    }

    /// A table or a view.
    pub fn get(&self, is_temporary: bool, name: &str) -> Option<&Definition> {
        self.tables_and_views[usize::from(is_temporary)].get(name)
    }

    /// The names of the branch's ordinary tables.
    pub fn tables(&self) -> impl Iterator<Item = &str> {
        let all = self.tables_and_views[0].values();
        all.filter(|it| it.kind == DefinitionKind::Table).map(|it| it.name.as_str())
    }

    /// Those of the temporary tables and views.
    pub fn temporary_names(&self) -> impl Iterator<Item = &str> {
        self.tables_and_views[1].keys().map(String::as_str)
    }

    pub fn virtual_tables(&self, is_temporary: bool) -> impl Iterator<Item = &Definition> {
        let all = self.tables_and_views[usize::from(is_temporary)].values();
        all.filter(|definition| definition.kind == DefinitionKind::VirtualTable)
    }
}
