//! Enum types. A column holds their labels as text, under a check that lists them.

use super::rebuild::change_expressions;
use super::{Definer, Words};
use crate::lexer::{Kind, Syntax, quote_name, quote_text, tokens};
use crate::schema::{Attribute, Record, Subject, Table, TableKind, enum_of, mentions};
use crate::types::Declared;
use crate::{Error, Result, Type, translate};

const MAX_LABEL_BYTES: usize = 63;

/// An old label and the new one.
type Relabelling<'a> = Option<(&'a str, &'a str)>;

fn label(words: &mut Words<'_>) -> Result<String> {
    let label = words.string()?;
    if label.len() > MAX_LABEL_BYTES {
        let message = format!("invalid enum label \"{}\"", crate::error::excerpt(&label));
        return Err(Error::new("42602", message).with_detail("Labels must be 63 bytes or less."));
    }
    Ok(label)
}

fn position(labels: &[String], label: &str) -> Result<usize> {
    let found = labels.iter().position(|it| it == label);
    found.ok_or_else(|| Error::invalid(format!("\"{label}\" is not an existing enum label")))
}

fn require_new(labels: &[String], label: &str) -> Result<()> {
    let taken = Error::new("42710", format!("enum label \"{label}\" already exists"));
    position(labels, label).map_or(Ok(()), |_| Err(taken))
}

fn holds(column: &Attribute, kind: Type) -> bool {
    [kind, kind.array()].contains(&column.shown().0)
}

fn says(sql: &str, label: &str) -> bool {
    tokens(sql, Syntax::Postgres).any(|it| it.kind == Kind::String && it.content() == label)
}

impl Definer<'_> {
    pub(super) fn create_enum(&mut self, words: &mut Words<'_>) -> Result<()> {
        let name = self.new_type(&words.path()?)?;
        if !words.eat("as enum (") {
            return Err(Error::unsupported("CREATE TYPE, other than AS ENUM,"));
        }
        let labels = if words.sees(")") { Vec::new() } else { words.list(label)? };
        words.expect(")")?;
        let mut seen = std::collections::HashSet::new();
        if let Some(twice) = labels.iter().find(|label| !seen.insert(*label)) {
            return Err(Error::new("23505", format!("enum label \"{twice}\" is given twice")));
        }
        self.put_enum(&name, &labels).map(drop)
    }

    fn new_type(&self, path: &[String]) -> Result<String> {
        let name = self.schema.place(path)?.1;
        let own = self.schema.split(&name).1;
        if self.schema.enumeration(&name).is_some() || self.schema.get(&name).is_some() {
            return Err(Error::new("42710", format!("type \"{own}\" already exists")));
        }
        Ok(name)
    }

    fn put_enum(&mut self, name: &str, labels: &[String]) -> Result<Type> {
        let (namespace, own) = self.schema.split(name);
        let kind = Type::enumeration(namespace, own, labels)?;
        self.put(&Record::enumeration(name), &labels).map(|()| kind)
    }

    pub(super) fn alter_enum(&mut self, words: &mut Words<'_>) -> Result<()> {
        let kind = self.schema.find_enum(&words.path()?)?;
        let (name, labels) = enum_of(kind).unwrap_or_default();
        let mut labels = labels.to_vec();
        if words.eat("add value") {
            let (may_exist, new) = (words.eat("if not exists"), label(words)?);
            let at = match words.eat_any(&["before", "after"]) {
                Some(side) => position(&labels, &label(words)?)? + usize::from(side == "after"),
                None => labels.len(),
            };
            if let Err(error) = require_new(&labels, &new) {
                return self.skip_if(may_exist, error);
            }
            labels.insert(at, new);
            self.replace_enum(kind, &name, &labels, None)
        } else if words.eat("rename value") {
            let (old, new) = (label(words)?, words.expect("to").and_then(|()| label(words))?);
            let at = position(&labels, &old)?;
            require_new(&labels, &new)?;
            labels[at].clone_from(&new);
            self.replace_enum(kind, &name, &labels, Some((&old, &new)))
        } else if words.eat("rename to") {
            let new = self.new_type(&[self.schema.split(&name).0.to_owned(), words.name()?])?;
            self.execute(&Record::enumeration(&name).removal())?;
            self.move_comment(&Subject::Type(name), Subject::Type(new.clone()))?;
            self.replace_enum(kind, &new, &labels, None)
        } else if words.eat_owner()? {
            Ok(())
        } else {
            Err(words.refusal("ALTER TYPE"))
        }
    }

    /// Makes anew the tables and views that have the labels written into them.
    fn replace_enum(
        &mut self,
        old: Type,
        name: &str,
        labels: &[String],
        relabelling: Relabelling<'_>,
    ) -> Result<()> {
        let (schema, new) = (self.schema.clone(), self.put_enum(name, labels)?);
        let mut changed = vec![enum_of(old).unwrap_or_default().0];
        for table in schema.tables().filter(|it| it.columns.iter().any(|it| holds(it, old))) {
            if table.kind == TableKind::Table {
                self.retype_columns(table, [old, new], relabelling)?;
                changed.push(table.name.clone());
            }
        }
        self.refresh()?;
        let refusal = |view: &str| {
            Error::unsupported(format!("this change of type {old}, which view {view} uses,"))
                .with_hint("Drop the view first, and make it again afterwards.")
        };
        for view in schema.tables().filter(|view| changed.iter().any(|it| view.reads(it))) {
            let text = view.original.as_ref().unwrap_or(&view.query);
            if relabelling.is_some_and(|(label, _)| says(text, label)) {
                return Err(refusal(view.own_name()));
            }
        }
        for name in &changed {
            self.broken_views(name)?.pop().map_or(Ok(()), |view| Err(refusal(&view)))?;
        }
        self.translate_readers(changed)
    }

    fn retype_columns(
        &mut self,
        table: &Table,
        [old, new]: [Type; 2],
        relabelling: Relabelling<'_>,
    ) -> Result<()> {
        let (mut changed, mut converted) = (table.clone(), Vec::new());
        for (at, column) in changed.columns.iter_mut().enumerate().filter(|it| holds(it.1, old)) {
            let is_array = column.shown().0 != old;
            column.set_type(Declared(if is_array { new.array() } else { new }, -1));
            let Some(labels) = relabelling else { continue };
            let stored = |label: &str| match is_array {
                true => serde_json::json!(label).to_string(),
                false => label.to_owned(),
            };
            let ([from, to], name) = ([labels.0, labels.1].map(stored), quote_name(&column.name));
            for default in column.default.iter_mut().chain(&mut column.first_default) {
                let quoted =
                    |text: &str| if is_array { text.replace('\'', "''") } else { quote_text(text) };
                *default = default.replace(&quoted(&from), &quoted(&to));
            }
            let (from, to) = (quote_text(&from), quote_text(&to));
            converted.push(match is_array {
                true => (at, format!("replace({name}, {from}, {to})")),
                false => (at, format!("iif({name} = {from}, {to}, {name})")),
            });
        }
        change_expressions(&mut changed, |stored, changed, wanted| {
            let used: Vec<_> =
                table.columns.iter().filter(|it| mentions(stored, &it.name)).collect();
            if !used.iter().any(|column| holds(column, old)) {
                return Ok(None);
            }
            let text = translate::original_expression(stored);
            let Some((from, to)) = relabelling.filter(|it| says(&text, it.0)) else {
                return translate::translated_again(stored, changed, wanted).map(Some);
            };
            let is_textual =
                |it: &Attribute| it.shown().0.is_text() || enum_of(it.shown().0).is_some();
            if used.iter().any(|column| !holds(column, old) && is_textual(column)) {
                return Err(Error::unsupported(format!(
                    "renaming the label '{from}' inside {text}"
                ))
                .with_hint("Drop that first, and make it again afterwards."));
            }
            let text = text.replace(&quote_text(from), &quote_text(to));
            translate::stored_expression(&text, changed, wanted).map(Some)
        })?;
        self.rebuild(table, &changed, &converted)
    }

    pub(super) fn drop_enum(&mut self, kind: Type, cascade: bool) -> Result<()> {
        let name = enum_of(kind).unwrap_or_default().0;
        loop {
            self.refresh()?;
            let schema = self.schema.clone();
            let mut tables = schema.tables().filter(|table| table.kind == TableKind::Table);
            let found =
                tables.find_map(|it| Some((it, it.columns.iter().position(|it| holds(it, kind))?)));
            let Some((table, at)) = found else { break };
            let column = format!("column {} of table {}", table.columns[at].name, table.own_name());
            self.give_up(&format!("type {kind}"), column, cascade)?;
            self.drop_column(table, at, true)?;
        }
        self.execute(&Record::enumeration(&name).removal())?;
        self.settle_views(&name, cascade)
    }
}
