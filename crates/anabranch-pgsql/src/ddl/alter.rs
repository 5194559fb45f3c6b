//! `ALTER TABLE`. Its actions are carried out one after another.

use super::constraints::{self, Draft, only_as_key};
use super::{Definer, cascades, columns, refusal, require_end};
use crate::lexer::{Kind, Reader, Syntax, quote_name, tokens};
use crate::schema::{Attribute, Identity, Rule, Table};
use crate::{Error, Result, catalog, translate};

const TAG: &str = "ALTER TABLE";

impl Definer<'_> {
    pub(super) fn alter_table(&mut self, words: &mut Reader<'_>) -> Result<()> {
        let may_lack = words.eat("if exists");
        words.eat("only");
        let path = words.path()?;
        if let Err(error) = self.schema.find(&path) {
            return self.skip_if(may_lack, error);
        }
        if words.eat("rename") {
            self.rename(words, &self.table(&path)?)?;
            return require_end(words, TAG);
        }
        words.list(",", |words| {
            let table = &self.table(&path)?;
            match words.eat_any(&["add", "drop constraint", "drop", "alter"]) {
                Some("add") => self.add(words, table),
                Some("drop constraint") => self.drop_constraint(words, table),
                Some("drop") => self.drop_column(words, table),
                Some(_) if !words.sees("constraint") => self.alter_column(words, table),
                _ => Err(refusal(words, TAG)),
            }
        })?;
        require_end(words, TAG)
    }

    fn alter(&mut self, table: &Table, action: String) -> Result<()> {
        self.execute(&format!("ALTER TABLE {} {action}", quote_name(&table.name)))?;
        self.refresh()
    }

    fn rename(&mut self, words: &mut Reader<'_>, table: &Table) -> Result<()> {
        if words.eat("to") {
            let name = words.name()?;
            self.require_free(&name)?;
            self.alter(table, format!("RENAME TO {}", quote_name(&name)))?;
            return self.settle_dependents(&name, false);
        }
        let is_constraint = words.eat_any(&["constraint", "column"]) == Some("constraint");
        let (old, new) = (words.name()?, words.expect("to").and_then(|()| words.name())?);
        if is_constraint {
            return self.rename_constraint(table, &old, new);
        }
        table.require(&old)?;
        require_new_column(table, &new)?;
        self.alter(table, format!("RENAME COLUMN {} TO {}", quote_name(&old), quote_name(&new)))?;
        self.settle_dependents(&table.name, false)
    }

    pub(super) fn rename_constraint(
        &mut self,
        table: &Table,
        old: &str,
        new: String,
    ) -> Result<()> {
        if find_constraint(table, &new).is_ok() {
            return Err(Error::new("42710", format!("constraint \"{new}\" already exists")));
        }
        let mut changed = table.clone();
        changed.constraints[find_constraint(table, old)?].name = new;
        self.rebuild(table, &changed, None)
    }

    fn add(&mut self, words: &mut Reader<'_>, table: &Table) -> Result<()> {
        let (mut changed, mut draft) = (table.clone(), Draft::default());
        if constraints::comes_next(words) {
            constraints::read(words, &mut draft)?;
        } else {
            words.eat("column");
            let may_exist = words.eat("if not exists");
            if let Err(error) = require_new_column(table, &words.clone().name()?) {
                words.until(|token| token.is(","));
                return self.skip_if(may_exist, error);
            }
            columns::read(words, &mut changed, &mut draft)?;
        }
        let has_rules = !draft.rules.is_empty();
        self.complete(&mut changed, draft)?;
        match changed.columns.get(table.columns.len()) {
            Some(column) if !has_rules && is_appendable(column) => {
                self.alter(table, format!("ADD COLUMN {}", column.to_sql()))
            }
            _ => self.rebuild(table, &changed, None).and_then(|()| self.check_references(&changed)),
        }
    }

    fn drop_constraint(&mut self, words: &mut Reader<'_>, table: &Table) -> Result<()> {
        let (may_lack, name, cascade) = (words.eat("if exists"), words.name()?, cascades(words));
        let mut changed = table.clone();
        let dropped = match find_constraint(table, &name) {
            Ok(at) => changed.constraints.remove(at),
            Err(error) => return self.skip_if(may_lack, error),
        };
        if let Rule::PrimaryKey(_) = dropped.rule
            && let Some(column) = table.columns.iter().find(|it| it.identity.is_some())
        {
            return Err(only_as_key(&column.name));
        }
        self.rebuild(table, &changed, None)?;
        self.settle_dependents(&table.name, cascade)
    }

    fn drop_column(&mut self, words: &mut Reader<'_>, table: &Table) -> Result<()> {
        words.eat("column");
        let (may_lack, name, cascade) = (words.eat("if exists"), words.name()?, cascades(words));
        let at = match table.require(&name) {
            Ok(at) => at,
            Err(error) => return self.skip_if(may_lack, error),
        };
        if table.columns.len() == 1 {
            return Err(Error::unsupported("a table without columns"));
        }
        if let Some(other) = table.columns.iter().find(|column| column.is_made_from(&name)) {
            let message =
                format!("cannot drop column {name} because column {} depends on it", other.name);
            return Err(Error::new("2BP01", message));
        }
        let mut changed = table.clone();
        changed.columns.remove(at);
        changed.constraints.retain(|constraint| !constraint.rule.uses(&name));
        changed.indexes.retain(|index| !index.uses(&name));
        let is_used = changed.constraints.len() < table.constraints.len()
            || self.schema.tables().any(|view| view.reads(&table.name));
        if is_used {
            self.rebuild(table, &changed, None)?;
            return self.settle_dependents(&table.name, cascade);
        }
        for index in table.indexes.iter().filter(|index| index.uses(&name)) {
            self.execute(&format!("DROP INDEX {}", quote_name(&index.name)))?;
        }
        self.alter(table, format!("DROP COLUMN {}", quote_name(&name)))?;
        self.settle_dependents(&table.name, cascade)
    }

    fn alter_column(&mut self, words: &mut Reader<'_>, table: &Table) -> Result<()> {
        words.eat("column");
        let at = table.require(&words.name()?)?;
        if words.eat_any(&["type", "set data type"]).is_some() {
            return self.change_type(words, table, at);
        }
        let mut changed = table.clone();
        let column = &mut changed.columns[at];
        let is_key = table.primary_key().iter().any(|it| it.eq_ignore_ascii_case(&column.name));
        let is_computed = column.generated.is_some() || column.identity.is_some();
        let actions = [
            "set default",
            "drop default",
            "set not null",
            "drop not null",
            "add generated",
            "drop identity",
        ];
        match words.eat_any(&actions).ok_or_else(|| refusal(words, "ALTER COLUMN"))? {
            "set not null" => column.not_null = true,
            "drop not null" if is_key => {
                let message = format!("column \"{}\" is in a primary key", column.name);
                return Err(Error::new("42P16", message));
            }
            "drop not null" => column.not_null = false,
            "drop default" if column.identity == Some(Identity::Serial) => stop_generating(column),
            "drop identity" => {
                let may_lack = words.eat("if exists");
                if column.identity.is_none() {
                    let message = format!("column \"{}\" is not an identity column", column.name);
                    return self.skip_if(may_lack, Error::new("55000", message));
                }
                stop_generating(column);
            }
            _ if is_computed => {
                return Err(Error::syntax(format!("column \"{}\" is generated", column.name)));
            }
            "drop default" => column.default = None,
            "set default" => {
                let text = words.until(|token| token.is(","));
                column.default = columns::stored_default(text, column.shown())?;
            }
            _ if !table.is_key(&column.name) => return Err(only_as_key(&column.name)),
            _ => {
                let identity = columns::read_identity(words, column.shown())?;
                (column.identity, column.default) =
                    (Some(identity.ok_or_else(|| words.unexpected())?), None);
            }
        }
        self.rebuild(table, &changed, None)
    }

    fn change_type(&mut self, words: &mut Reader<'_>, table: &Table, at: usize) -> Result<()> {
        let (declared, false) = columns::read_type(words)? else {
            return Err(Error::new("42704", "type \"serial\" does not exist"));
        };
        if words.eat("collate") {
            columns::read_collation(words)?;
        }
        let (old, mut changed) = (&table.columns[at], table.clone());
        if old.generated.is_some() || table.columns.iter().any(|it| it.is_made_from(&old.name)) {
            return Err(Error::unsupported(
                "changing the type of a generated column or its source",
            ));
        }
        let name = anabranch::quote_identifier(&old.name);
        let using = if words.eat("using") { words.until(|token| token.is(",")) } else { &name };
        let values = translate::assigned_expression(using, table, declared)?;
        let column = &mut changed.columns[at];
        (column.declared, column.type_name) = (Some(declared), declared.for_column());
        if let Some(identity) = &mut column.identity {
            columns::require_integer(declared)?;
            *identity = if *identity == Identity::Rowid { Identity::ByDefault } else { *identity };
        } else if let Some(default) = catalog::default_text(table, old) {
            column.default = columns::stored_default(&default, declared).map_err(|_| {
                let message = format!(
                    "default for column {name} cannot be cast automatically to type {declared}"
                );
                Error::new("42804", message).with_hint("Drop the default first, and set it again.")
            })?;
        }
        self.rebuild(table, &changed, Some((at, values)))?;
        if let Some(view) = self.broken_views(&table.name)?.pop() {
            return Err(Error::unsupported(format!(
                "changing the type of a column that view {view} uses"
            )));
        }
        let schema = self.schema.clone();
        let children = schema.references_to(&table.name).into_iter().map(|(child, ..)| child);
        children.chain([&changed]).try_for_each(|table| self.check_references(table))
    }
}

fn stop_generating(column: &mut Attribute) {
    (column.identity, column.type_name) = (None, column.shown().for_column());
}

/// Whether SQLite can add it without touching a row: every row reads the same constant.
fn is_appendable(column: &Attribute) -> bool {
    let is_constant = |sql: &String| {
        let mut parts = tokens(sql.trim_start_matches('-'), Syntax::Sqlite);
        parts.next().is_some_and(|it| matches!(it.kind, Kind::Number | Kind::String))
            && parts.next().is_none()
    };
    column.identity.is_none()
        && column.generated.is_none()
        && column.default.as_ref().map_or(!column.not_null, is_constant)
}

fn require_new_column(table: &Table, name: &str) -> Result<()> {
    if table.position(name).is_none() {
        return Ok(());
    }
    let message = format!("column \"{name}\" of relation \"{}\" already exists", table.name);
    Err(Error::new("42701", message))
}

fn find_constraint(table: &Table, name: &str) -> Result<usize> {
    table.constraints.iter().position(|constraint| constraint.name == name).ok_or_else(|| {
        let message =
            format!("constraint \"{name}\" of relation \"{}\" does not exist", table.name);
        Error::new("42704", message)
    })
}
