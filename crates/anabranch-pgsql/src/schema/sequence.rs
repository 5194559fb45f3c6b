//! A sequence. That of a generated key is not stored: the table's ids stand in for it.

use anabranch::dialect::sequences::{NEXT_VALUE, Numbers, Steps};
use serde::{Deserialize, Serialize};

use super::objects::oid_from;
use super::{Attribute, Table, largest_id, stored_name};
use crate::Type;
use crate::lexer::{Kind, Syntax, quote_text, tokens};
use crate::types::Declared;

const FIRST_OID: i64 = 0x4100_0000;
/// The column that stands in for a call of `nextval` while the rest of a default is translated.
pub(crate) const NEXT_VALUE_STAND_IN: &str = "anabranch_next";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SequenceDefinition {
    #[serde(flatten)]
    pub steps: Steps,
    #[serde(rename = "type")]
    type_name: String,
    pub start: i64,
    /// It is only shown.
    pub cache: i64,
    /// The table and the column with which it is dropped.
    pub owner: Option<(String, String)>,
}

impl SequenceDefinition {
    /// As with no options. It has no counter yet.
    pub fn plain(kind: Type) -> Self {
        let (counter, max) = (Default::default(), largest_id(kind));
        let steps = Steps { counter, increment: 1, min: 1, max, position: 1, is_called: false };
        Self { steps, type_name: kind.facts().name.into(), start: 1, cache: 1, owner: None }
    }

    pub fn kind(&self) -> Type {
        Declared::parse(&self.type_name).map_or(Type::Int8, |declared| declared.0)
    }

    pub fn set_kind(&mut self, kind: Type) {
        self.type_name = kind.facts().name.into();
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Sequence {
    pub oid: i64,
    /// As SQLite would have it.
    pub name: String,
    pub namespace: String,
    pub own_name: String,
    pub definition: SequenceDefinition,
    /// Whether its values are the generated ids of its owner.
    pub is_key: bool,
}

impl Sequence {
    pub(super) fn new(namespace: &str, own_name: &str, definition: SequenceDefinition) -> Self {
        let name = stored_name(namespace, own_name);
        let (oid, namespace) = (oid_from(FIRST_OID, &name), namespace.to_owned());
        Self { oid, name, namespace, own_name: own_name.to_owned(), definition, is_key: false }
    }

    pub(super) fn of_key(table: &Table, column: &Attribute) -> Self {
        let owner = Some((table.name.clone(), column.name.clone()));
        let definition =
            SequenceDefinition { owner, ..SequenceDefinition::plain(column.shown().0) };
        let name = table.sequence_name(&column.name);
        Self { is_key: true, ..Self::new(table.namespace(), &name, definition) }
    }

    pub fn numbers(&self) -> Numbers<'_> {
        match &self.definition.owner {
            Some((table, _)) if self.is_key => Numbers::OfKey(table),
            _ => Numbers::OfSequence(&self.name),
        }
    }

    pub fn belongs_to(&self, table: &str) -> bool {
        self.definition.owner.as_ref().is_some_and(|it| it.0.eq_ignore_ascii_case(table))
    }

    pub fn is_owned_by(&self, table: &str, column: &str) -> bool {
        let owner = self.definition.owner.as_ref();
        self.belongs_to(table) && owner.is_some_and(|it| it.1.eq_ignore_ascii_case(column))
    }
}

/// SQLite's call for a sequence's next value, which must fit the integer type.
pub(crate) fn next_value_call(sequence: &str, kind: Type) -> String {
    match largest_id(kind) {
        i64::MAX => format!("{NEXT_VALUE}({})", quote_text(sequence)),
        largest => format!("{NEXT_VALUE}({}, {largest})", quote_text(sequence)),
    }
}

/// Each such call in the text, with its sequence.
pub(crate) fn next_value_calls(sql: &str) -> Vec<(&str, String)> {
    let (mut rest, mut calls) = (tokens(sql, Syntax::Sqlite), Vec::new());
    while let Some(first) = rest.find(|token| token.is(NEXT_VALUE)) {
        if let Some(name) = rest.nth(1).filter(|token| token.kind == Kind::String)
            && let Some(last) = rest.find(|token| token.is(")"))
        {
            calls.push((&sql[first.start..last.end()], name.content()));
        }
    }
    calls
}
