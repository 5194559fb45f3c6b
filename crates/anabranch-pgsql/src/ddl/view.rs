//! `CREATE VIEW`, and finding the views that a change has broken.

use anabranch::quote_identifier;

use super::create::renamed;
use super::{Definer, Words, columns, wrong_kind};
use crate::lexer::quote_name;
use crate::schema::{Attribute, Table, TableKind, view_to_sql};
use crate::{Column, Error, Result, translate};

impl Definer<'_> {
    pub(super) fn create_view(
        &mut self,
        words: &mut Words<'_>,
        is_temporary: bool,
        replaces: bool,
    ) -> Result<()> {
        let mut view = self.new_table(&words.path()?, is_temporary)?;
        let names = words.names()?;
        if !words.eat("as") {
            return Err(words.refusal("CREATE VIEW"));
        }
        let mut original = words.query()?.to_owned();
        if words.sees("with") {
            return Err(Error::unsupported("a view WITH CHECK OPTION"));
        }
        if !names.is_empty() {
            let names: Vec<_> = names.iter().map(|name| quote_identifier(name)).collect();
            let (name, names) = (quote_identifier(view.own_name()), names.join(", "));
            original = format!("SELECT * FROM ({original}\n) AS {name} ({names})");
        }
        let query = self.translating(None, |it| translate::view(&original, None, it))?;
        let found = renamed(query.columns, names)?;
        found.iter().try_for_each(|it| columns::push(&mut view, Attribute::new(&it.name, "")))?;
        (view.original, view.query) = (Some(original), query.sql);
        (view.path, view.bound_tables) = (self.schema.path().to_vec(), query.bound_tables);
        // It could not outlast a temporary table.
        view.is_temporary |= self.schema.tables().any(|it| it.is_temporary && view.reads(&it.name));
        match self.schema.get(&view.name).filter(|_| replaces) {
            Some(old) if old.kind != TableKind::View => {
                return Err(wrong_kind(old.own_name(), "a view"));
            }
            Some(old) if !extends(old, &found) => {
                let message = "cannot drop, rename or change the type of a view's column";
                return Err(Error::new("42P16", message));
            }
            Some(_) => self.execute(&format!("DROP VIEW {}", quote_name(&view.name)))?,
            None => self.require_free(&view.name)?,
        }
        *self.has_temporary |= view.is_temporary;
        self.execute(&view_to_sql(&view, &found))?;
        if !replaces {
            return Ok(());
        }
        if let Some(broken) = self.broken_views(&view.name)?.pop() {
            return Err(Error::new("42P17", format!("view \"{broken}\" would no longer work")));
        }
        self.translate_readers(vec![view.name])
    }

    /// SQLite's query of a view has the views that it uses spelled out, and must follow them.
    pub(super) fn translate_readers(&mut self, mut changed: Vec<String>) -> Result<()> {
        let schema = self.schema.clone();
        while let Some(view) = schema.tables().find(|view| {
            view.original.is_some()
                && !changed.contains(&view.name)
                && changed.iter().any(|name| view.reads(name))
        }) {
            changed.push(view.name.clone());
            let read = format!("SELECT * FROM {}", view.qualified());
            let found = self.translating(None, |it| translate::view(&read, Some(view), it))?;
            self.execute(&format!("DROP VIEW {}", quote_name(&view.name)))?;
            self.execute(&view_to_sql(
                &Table { query: found.sql, ..view.clone() },
                &found.columns,
            ))?;
        }
        Ok(())
    }

    /// The views that name a table and do not work. A name alone proves nothing, since it may be
    /// that of a column.
    pub(super) fn broken_views(&mut self, table: &str) -> Result<Vec<String>> {
        if !self.schema.tables().any(|view| view.reads(table)) {
            return Ok(Vec::new());
        }
        self.refresh()?;
        let (schema, mut broken) = (self.schema.clone(), Vec::new());
        for view in schema.tables().filter(|view| view.reads(table)) {
            match self.works(view) {
                Ok(true) => {}
                // A cancel or a failing disk says nothing about the view.
                Err(error) if matches!(&error.code[..2], "57" | "58" | "XX") => return Err(error),
                _ => broken.push(view.name.clone()),
            }
        }
        Ok(broken)
    }

    /// Runs a rename in `table`, which then has the name `name`. `what` is the thing that is renamed.
    pub(super) fn rename_under_views(
        &mut self,
        (table, name): (&Table, &str),
        (action, what): (String, &str),
    ) -> Result<()> {
        self.alter(table, action)?;
        let Some(view) = self.broken_views(name)?.pop() else { return Ok(()) };
        Err(Error::unsupported(format!("renaming {what}, which view {view} uses,"))
            .with_hint("Drop the view first, and make it again afterwards."))
    }

    fn works(&mut self, view: &Table) -> Result<bool> {
        let Some(original) = &view.original else {
            let query = format!("EXPLAIN SELECT * FROM {}", quote_name(&view.name));
            return self.execute(&query).map(|()| !translate::is_stand_in(&view.query));
        };
        let found =
            self.translating(Some(view), |it| translate::view(original, Some(view), it))?.columns;
        Ok(view.columns.iter().all(|column| found.iter().any(|other| is_same(column, other))))
    }
}

fn is_same(column: &Attribute, other: &Column) -> bool {
    column.name == other.name && column.declared.is_none_or(|declared| declared.0 == other.kind)
}

/// Whether what reads the old view can read the new one.
fn extends(old: &Table, columns: &[Column]) -> bool {
    old.columns.len() <= columns.len()
        && old.columns.iter().zip(columns).all(|(a, b)| is_same(a, b))
}
