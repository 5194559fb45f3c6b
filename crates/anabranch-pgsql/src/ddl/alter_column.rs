//! `ALTER TABLE ... ALTER COLUMN`.

use sqlparser::ast::Expr;

use super::constraints::collate_as_key;
use super::rebuild::change_expressions;
use super::sequence_options::{Options, require_integer};
use super::{Definer, Words, columns, identity};
use crate::functions::key_collation;
use crate::schema::{Attribute, Identity, Record, Sequence, Table, mentions};
use crate::types::Declared;
use crate::{Error, Result, catalog, translate};

const ACTIONS: &[&str] = &[
    "type",
    "set data type",
    "set default",
    "drop default",
    "set not null",
    "drop not null",
    "add",
    "drop identity",
];

fn not_an_identity(column: &Attribute) -> Error {
    Error::new("55000", format!("column \"{}\" is not an identity column", column.name))
}

fn is_identity(column: &Attribute) -> bool {
    column.identity.is_some_and(|identity| identity != Identity::Serial)
}

fn is_cast_of(expression: &Expr, column: &str) -> bool {
    match expression {
        Expr::Cast { expr, .. } | Expr::Nested(expr) => is_cast_of(expr, column),
        Expr::Identifier(name) => name.value.eq_ignore_ascii_case(column),
        _ => false,
    }
}

impl Definer<'_> {
    pub(super) fn alter_column(&mut self, words: &mut Words<'_>, table: &Table) -> Result<()> {
        words.eat_any(&["alter column", "alter"]);
        let at = table.require(&words.name()?)?;
        let (old, mut changed) = (&table.columns[at], table.clone());
        let (name, column) = (&old.name, &mut changed.columns[at]);
        let sequence = self.schema.sequence_of(table, old).cloned();
        let Some(action) = words.eat_any(ACTIONS) else {
            return self.change_identity(words, table, at, sequence);
        };
        let is_key = table.primary_key().iter().any(|it| it.eq_ignore_ascii_case(name));
        match action {
            "type" | "set data type" => return self.change_type(words, table, at, sequence),
            "set not null" => column.not_null = true,
            "drop not null" if is_key => {
                return Err(Error::new("42P16", format!("column \"{name}\" is in a primary key")));
            }
            "drop not null" if !is_identity(old) => column.not_null = false,
            "drop identity" => {
                let may_lack = words.eat("if exists");
                // Older versions of Django drop the identity of a serial key.
                if old.identity.is_none() || (may_lack && !is_identity(old)) {
                    return self.skip_if(may_lack, not_an_identity(old));
                }
                (column.identity, column.default) = (None, None);
                column.set_type(old.shown());
                if let Some(sequence) = sequence.filter(|it| !it.is_key) {
                    self.execute(&Record::sequence(&sequence.name).removal())?;
                }
            }
            "add" if old.identity.is_some() || old.default.is_some() || !old.not_null => {
                let message =
                    format!("column \"{name}\" must be NOT NULL, with no default and no identity");
                return Err(Error::new("55000", message));
            }
            _ if old.generated.is_some()
                || (is_identity(old) && old.identity != Some(Identity::Rowid)) =>
            {
                return Err(Error::syntax(format!("column \"{name}\" is generated")));
            }
            "add" => {
                let numbering = identity::read(words)?.ok_or_else(|| words.unexpected())?;
                self.number(&mut changed, at, numbering)?;
            }
            _ => {
                let text = (action == "set default").then(|| words.parse_expr()).transpose()?;
                // A serial's sequence outlasts the default that draws from it.
                sequence.map(|sequence| self.stored(&sequence)).transpose()?;
                let table = &self.again(table)?;
                let mut changed = table.clone();
                let default = text
                    .map(|text| self.stored_default(&text.to_string(), old.shown()))
                    .transpose()?;
                let column = &mut changed.columns[at];
                let old = std::mem::replace(&mut column.default, default.flatten());
                let first = column.first_default.take().or(old).unwrap_or("NULL".into());
                column.first_default = Some(first)
                    .filter(|first| first != column.default.as_deref().unwrap_or("NULL"));
                column.identity = None;
                return self.rebuild(table, &changed, &[]);
            }
        }
        self.rebuild(table, &changed, &[])
    }

    /// `SET GENERATED`, `RESTART`, and `SET` with an option of a sequence.
    fn change_identity(
        &mut self,
        words: &mut Words<'_>,
        table: &Table,
        at: usize,
        sequence: Option<Sequence>,
    ) -> Result<()> {
        let (mut options, mut identity) = (Options::default(), None);
        loop {
            let refusal = words.refusal("ALTER COLUMN");
            match words.eat_any(&["set generated always", "set generated by default"]) {
                Some("set generated always") => identity = Some(Identity::Always),
                Some(_) => identity = Some(Identity::ByDefault),
                None if (words.sees("restart") || words.eat("set"))
                    && options.read_one(words)? => {}
                None => return Err(refusal),
            }
            if words.is_done() || words.sees(",") {
                break;
            }
        }
        let column = &table.columns[at];
        let sequence =
            sequence.filter(|_| is_identity(column)).ok_or_else(|| not_an_identity(column))?;
        if options.kind.is_some() || options.owner.is_some() || options.name.is_some() {
            return Err(Error::syntax(
                "an identity column takes no AS, OWNED BY or SEQUENCE NAME here",
            ));
        }
        self.change_sequence(&sequence, &options)?;
        let table = &self.again(table)?;
        let mut changed = table.clone();
        changed.columns[at].identity = identity;
        identity.map_or(Ok(()), |_| self.rebuild(table, &changed, &[]))
    }

    /// A column's first default, converted as the rows that got it are. Empty if it cannot be.
    fn first_default_as(&self, old: &Attribute, new: Declared, is_cast: bool) -> Option<String> {
        let first = old.first_default.as_ref()?;
        if first.is_empty() || first == "NULL" {
            return Some(first.clone());
        }
        let column = Attribute { default: Some(first.clone()), ..old.clone() };
        let cast = |text: String, to| format!("CAST({text} AS {})", self.schema.shown_type(to));
        let text = cast(catalog::stored_default_text(&self.schema, &column)?, old.shown());
        let text = if is_cast { cast(text, new) } else { text };
        Some(self.stored_default(&text, new).ok().flatten().unwrap_or_default())
    }

    fn change_type(
        &mut self,
        words: &mut Words<'_>,
        table: &Table,
        at: usize,
        sequence: Option<Sequence>,
    ) -> Result<()> {
        let declared = self.named_type(&words.parse_data_type()?)?;
        if words.eat("collate") {
            columns::require_collation(&words.parse_object_name(false)?)?;
        }
        let (old, mut changed) = (&table.columns[at], table.clone());
        if old.generated.is_some() || table.columns.iter().any(|it| it.is_made_from(&old.name)) {
            return Err(Error::unsupported(
                "changing the type of a generated column or its source",
            ));
        }
        let name = anabranch::quote_identifier(&old.name);
        let using = words.eat("using").then(|| words.parse_expr()).transpose()?;
        let text = using.as_ref().map_or(name.clone(), Expr::to_string);
        let values = translate::assigned_expression(&text, table, declared)?;
        changed.columns[at].first_default = self.first_default_as(old, declared, using.is_some());
        if using.is_some_and(|using| !is_cast_of(&using, &old.name)) {
            changed.columns[at].conversions = old.conversions.saturating_add(1);
            // A merge finds this write stale, if its target has changed a column that it reads.
            let table = anabranch::quote_identifier(&table.name);
            let write = format!("UPDATE {table} SET {name} = {values} WHERE 0");
            self.connection.without_references(|it| it.execute(&write, ()))?;
        }
        let column = &mut changed.columns[at];
        column.set_type(declared);
        column.collation.take_if(|it| Some(it.as_str()) == key_collation(old.shown().0));
        if let Some(identity) = &mut column.identity {
            require_integer(declared.0, "identity column")?;
            *identity = if *identity == Identity::Rowid { Identity::ByDefault } else { *identity };
        }
        if old.default.is_some() {
            let default = catalog::stored_default_text(&self.schema, old).unwrap_or_default();
            column.default = self.stored_default(&default, declared).map_err(|_| {
                let message = format!(
                    "default for column {name} cannot be cast automatically to type {declared}"
                );
                Error::new("42804", message).with_hint("Drop the default first, and set it again.")
            })?;
        }
        if let Some(sequence) = sequence.filter(|it| !it.is_key && is_identity(old)) {
            self.change_sequence(
                &sequence,
                &Options { kind: Some(declared.0), ..Options::default() },
            )?;
        }
        if changed.constraints.iter().any(|it| it.rule.key().is_some() && it.rule.uses(&old.name)) {
            collate_as_key(&mut changed, at);
        }
        change_expressions(&mut changed, |stored, table, wanted| {
            mentions(stored, &old.name)
                .then(|| translate::translated_again(stored, table, wanted))
                .transpose()
        })?;
        self.rebuild(table, &changed, &[(at, values)])?;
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
