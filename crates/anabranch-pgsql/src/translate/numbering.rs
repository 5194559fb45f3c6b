//! The defaults that number rows, in a statement that uses their sequences itself.
//!
//! SQLite generates a key last, and unseen by `nextval` and `currval`. So such a statement draws
//! its defaults by calls, in PostgreSQL's order. Any other leaves them to SQLite, which is faster.

use super::Translator;
use super::term::{Form, Term};
use crate::schema::{Attribute, Schema, Table, path_in};
use crate::{Error, Result, Type};

impl Translator<'_> {
    pub(super) fn note_sequence_call(&mut self, function: &str, arguments: &[Term]) {
        if !matches!(function, "nextval" | "currval" | "lastval") {
            return;
        }
        let oid = match arguments.first().map(|term| &term.form) {
            Some(Form::String(name)) => {
                self.slots.pin(name.index);
                let found = |schema: &Schema| Ok(schema.find_sequence(&path_in(&name.text)?)?.oid);
                self.schema().and_then(found).ok()
            }
            _ => None,
        };
        self.sequences_used.push(oid);
    }

    /// Whether a call so far may be about a sequence that the column's default draws from.
    pub(super) fn shares_sequence(&self, table: &Table, column: &Attribute) -> bool {
        let Some(schema) = self.schema().ok().filter(|_| !self.sequences_used.is_empty()) else {
            return false;
        };
        let is_own = column.is_generated_key() && !table.is_temporary;
        let own = schema.sequence_of(table, column).filter(|_| is_own);
        let named = column.sequences();
        let mut drawn = named.iter().filter_map(|name| schema.sequence(name)).chain(own);
        drawn.any(|it| self.sequences_used.iter().any(|used| used.is_none_or(|oid| oid == it.oid)))
    }

    /// The default as a value, even that of a generated key.
    pub(super) fn drawn_default(&mut self, table: &Table, column: &Attribute) -> Result<String> {
        if !column.is_generated_key() {
            return self.default_of(column);
        }
        let sequence = self.schema()?.sequence_of(table, column).filter(|_| !table.is_temporary);
        let sequence = sequence.ok_or_else(|| {
            Error::unsupported("setting the serial or identity key of a temporary table to DEFAULT")
        })?;
        // The call is ours, and must not make the other defaults look shared.
        let known = self.sequences_used.len();
        let call = self.apply("nextval", vec![self.constant(sequence.oid.into(), Type::Regclass)?]);
        self.sequences_used.truncate(known);
        Ok(call?.sql)
    }

    pub(super) fn inserted_default(&mut self, table: &Table, column: &Attribute) -> Result<String> {
        match self.shares_sequence(table, column) {
            true => self.drawn_default(table, column),
            false => self.default_of(column),
        }
    }
}
