//! `DROP` and `TRUNCATE`, and what depends on the thing that goes.

use super::{Definer, cascades, require_end, wrong_kind};
use crate::lexer::{Reader, quote_name};
use crate::schema::{Part, Table, TableKind, own_name};
use crate::{Error, Result};

fn depended_on(name: &str, dependent: &str) -> Error {
    Error::new("2BP01", format!("cannot drop or change {name} because other objects depend on it"))
        .with_detail(format!("{dependent} depends on it"))
        .with_hint("Drop that first, or use DROP ... CASCADE.")
}

impl Definer<'_> {
    /// `kind` is `table`, `view` or `index`.
    pub(super) fn drop(&mut self, words: &mut Reader<'_>, kind: &str) -> Result<()> {
        if words.sees("concurrently") {
            return Err(Error::unsupported("DROP INDEX CONCURRENTLY"));
        }
        let (may_lack, paths) = (words.eat("if exists"), words.list(",", Reader::path)?);
        let cascade = cascades(words);
        require_end(words, "DROP")?;
        let (schema, mut dropped, mut changed) = (self.schema.clone(), Vec::new(), Vec::new());
        for path in &paths {
            let name = own_name(path)?;
            let Some(object) = schema.objects().relation(name) else {
                let code = if kind == "index" { "42704" } else { "42P01" };
                self.skip_if(
                    may_lack,
                    Error::new(code, format!("{kind} \"{name}\" does not exist")),
                )?;
                continue;
            };
            let table = schema.table_of(object);
            match (&object.part, kind, table.kind) {
                (Part::Index(_, Some(_)), "index", _) => {
                    return Err(depended_on(
                        name,
                        &format!("constraint {name} on table {}", table.name),
                    ));
                }
                (Part::Index(..), "index", _)
                | (Part::Table, "view", TableKind::View)
                | (Part::Table, "table", TableKind::Table | TableKind::Virtual) => {}
                _ => {
                    return Err(wrong_kind(
                        name,
                        &format!("a{} {kind}", if kind == "index" { "n" } else { "" }),
                    ));
                }
            }
            if !dropped.contains(&name) {
                dropped.push(name);
                changed.push(&table.name);
            }
        }
        // With foreign keys on, SQLite would first delete the rows, and others' rows with them.
        let statements = dropped.iter().map(|name| format!("DROP {kind} {}", quote_name(name)));
        self.without_references(statements.collect())?;
        changed.into_iter().try_for_each(|table| self.settle_dependents(table, cascade))
    }

    fn without_references(&mut self, statements: Vec<String>) -> Result<()> {
        Ok(self.connection.without_references(|connection| {
            statements.iter().try_for_each(|sql| connection.execute(sql, ()).map(drop))
        })?)
    }

    /// After a table has lost something or is gone: fails if a view or a foreign key needed that,
    /// or with `cascade` drops those too.
    pub(super) fn settle_dependents(&mut self, table: &str, cascade: bool) -> Result<()> {
        self.settle_views(table, cascade)?;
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
            self.give_up(table, format!("constraint {name} on table {}", child.name), cascade)?;
            let mut changed = child.clone();
            changed.constraints.retain(|constraint| constraint.name != name);
            self.rebuild(child, &changed, None)?;
        }
    }

    fn settle_views(&mut self, table: &str, cascade: bool) -> Result<()> {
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

    fn give_up(&mut self, table: &str, dependent: String, cascade: bool) -> Result<()> {
        if !cascade {
            return Err(depended_on(table, &dependent));
        }
        self.notice(format!("drop cascades to {dependent}"));
        Ok(())
    }

    pub(super) fn truncate(&mut self, words: &mut Reader<'_>) -> Result<()> {
        words.eat("table");
        let mut tables: Vec<Table> = words.list(",", |words| {
            words.eat("only");
            self.table(&words.path()?)
        })?;
        let restarts =
            words.eat_any(&["restart identity", "continue identity"]) == Some("restart identity");
        let cascade = cascades(words);
        require_end(words, "TRUNCATE")?;
        let (schema, mut statements) = (self.schema.clone(), Vec::new());
        let mut next = 0;
        while let Some(table) = tables.get(next).cloned() {
            next += 1;
            for (child, ..) in schema.references_to(&table.name) {
                if tables.iter().any(|listed| listed.name == child.name) {
                    continue;
                }
                if !cascade {
                    let message = "cannot truncate a table referenced in a foreign key constraint";
                    return Err(Error::new("0A000", message).with_detail(format!(
                        "Table \"{}\" references \"{}\".",
                        child.name, table.name
                    )));
                }
                self.notice(format!("truncate cascades to table \"{}\"", child.name));
                tables.push(child.clone());
            }
            statements.extend(emptying(&table, restarts));
        }
        self.without_references(statements)
    }
}

fn emptying(table: &Table, restarts: bool) -> Vec<String> {
    let name = quote_name(&table.name);
    let has_ids = table.columns.iter().any(|column| column.identity.is_some());
    if !(restarts && has_ids) {
        return vec![format!("DELETE FROM {name}")];
    }
    // Only a new table gets a new counter.
    let again = [format!("DROP TABLE {name}"), table.recreation()];
    again.into_iter().chain(table.dependents()).collect()
}
