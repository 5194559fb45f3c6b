//! `DROP`, and what depends on the thing that goes.

use super::{Definer, Words, wrong_kind};
use crate::lexer::quote_name;
use crate::schema::{Part, Sequence, Table, TableKind, enum_of};
use crate::{Error, Result};

fn depended_on(name: &str, dependent: &str) -> Error {
    Error::new("2BP01", format!("cannot drop or change {name} because other objects depend on it"))
        .with_detail(format!("{dependent} depends on it"))
        .with_hint("Drop that first, or use DROP ... CASCADE.")
}

pub(super) fn with_article(kind: &str) -> String {
    format!("a{} {kind}", if kind == "index" { "n" } else { "" })
}

impl Definer<'_> {
    /// `kind` is `table`, `view`, `index`, `sequence`, `type` or `schema`.
    pub(super) fn drop(&mut self, words: &mut Words<'_>, kind: &str) -> Result<()> {
        if kind == "index" {
            words.eat("concurrently");
        }
        let (may_lack, paths) = (words.eat("if exists"), words.list(Words::path)?);
        let cascade = words.cascades();
        words.require_end("DROP")?;
        let (schema, mut tables) = (self.schema.clone(), Vec::<&Table>::new());
        for path in &paths {
            let name = path.join(".");
            let code = match kind {
                "schema" => "3F000",
                "index" | "type" => "42704",
                _ => "42P01",
            };
            let stored = match kind {
                "schema" => schema.namespace(&name).map(str::to_owned),
                "type" => schema.find_enum(path).ok().and_then(enum_of).map(|it| it.0),
                _ => schema.find_name(path),
            };
            let Some(stored) = stored else {
                self.skip_if(
                    may_lack,
                    Error::new(code, format!("{kind} \"{name}\" does not exist")),
                )?;
                continue;
            };
            let object = schema.objects().relation(&stored);
            match (kind, object.map(|it| (&it.part, schema.table_of(it)))) {
                ("schema", _) => {
                    self.drop_schema(&stored, cascade).and_then(|()| self.refresh())?
                }
                ("type", _) => self.drop_enum(schema.find_enum(path)?, cascade)?,
                ("sequence", None) => self.drop_sequence(schema.find_sequence(path)?, cascade)?,
                ("index", Some((Part::Index(_, Some(_)), table))) => {
                    let dependent = format!("constraint {name} on table {}", table.own_name());
                    return Err(depended_on(&name, &dependent));
                }
                ("index", Some((Part::Index(..), table))) => {
                    self.execute(&format!("DROP INDEX IF EXISTS {}", quote_name(&stored)))?;
                    self.settle_dependents(&table.name, cascade)?;
                }
                ("table" | "view", Some((Part::Table, table)))
                    if (kind == "view") == (table.kind == TableKind::View) =>
                {
                    tables.retain(|other| other.name != table.name);
                    tables.push(table);
                }
                _ => return Err(wrong_kind(&name, &with_article(kind))),
            }
        }
        self.drop_tables(&tables, cascade)?;
        self.drop_stray_comments()
    }

    /// They can be views too.
    pub(super) fn drop_tables(&mut self, tables: &[&Table], cascade: bool) -> Result<()> {
        let statement = |table: &&Table| {
            let kind = if table.kind == TableKind::View { "VIEW" } else { "TABLE" };
            format!("DROP {kind} {}", quote_name(&table.name))
        };
        // With foreign keys on, SQLite would first delete the rows, and others' rows with them.
        self.without_references(tables.iter().map(statement).collect())?;
        tables.iter().try_for_each(|table| self.settle_dependents(&table.name, cascade))
    }

    pub(super) fn without_references(&mut self, statements: Vec<String>) -> Result<()> {
        Ok(self.connection.without_references(|connection| {
            statements.iter().try_for_each(|sql| connection.execute(sql, ()).map(drop))
        })?)
    }

    /// After a table has lost something or is gone: fails if a view or a foreign key needed that,
    /// or with `cascade` drops those too.
    pub(super) fn settle_dependents(&mut self, table: &str, cascade: bool) -> Result<()> {
        self.settle_views(table, cascade)?;
        self.settle_references(table, cascade)?;
        self.settle_sequences(table, cascade)?;
        self.drop_stray_comments()
    }

    /// A sequence goes with the column that owns it.
    fn settle_sequences(&mut self, table: &str, cascade: bool) -> Result<()> {
        let is_owned = |it: &&Sequence| !it.is_key && it.belongs_to(table);
        if !self.schema.sequences().any(|it| is_owned(&it)) {
            return Ok(());
        }
        self.refresh()?;
        let schema = self.schema.clone();
        let columns = schema.get(table).map_or(&[][..], |it| &it.columns);
        let has_owner =
            |it: &Sequence| columns.iter().any(|column| it.is_owned_by(table, &column.name));
        let mut strays = schema.sequences().filter(is_owned).filter(|it| !has_owner(it));
        strays.try_for_each(|sequence| self.drop_sequence(sequence, cascade))
    }

    fn settle_references(&mut self, table: &str, cascade: bool) -> Result<()> {
        if self.schema.references_to(table).is_empty() {
            return Ok(());
        }
        loop {
            self.refresh()?;
            let schema = self.schema.clone();
            let orphan = schema.references_to(table).into_iter().find(|(.., key)| {
                schema.get(table).is_none_or(|parent| !parent.is_unique(parent.referred(key)))
            });
            let Some((child, name, _)) = orphan else { return Ok(()) };
            self.give_up(
                table,
                format!("constraint {name} on table {}", child.own_name()),
                cascade,
            )?;
            let mut changed = child.clone();
            changed.constraints.retain(|constraint| constraint.name != name);
            self.rebuild(child, &changed, &[])?;
        }
    }

    pub(super) fn settle_views(&mut self, table: &str, cascade: bool) -> Result<()> {
        let mut changed = vec![table.to_owned()];
        while let Some(name) = changed.pop() {
            for view in self.broken_views(&name)? {
                self.give_up(table, format!("view {view}"), cascade)?;
                self.execute(&format!("DROP VIEW {}", quote_name(&view)))?;
                changed.push(view);
            }
        }
        Ok(())
    }

    pub(super) fn give_up(&mut self, table: &str, dependent: String, cascade: bool) -> Result<()> {
        if !cascade {
            return Err(depended_on(table, &dependent));
        }
        self.notice(format!("drop cascades to {dependent}"));
        Ok(())
    }
}
