//! SQLite's parameters: the client's, the literals of a shape, and the time.
//!
//! While a statement is written, a slot is its number between two NULs, which SQL never holds. Only the
//! slots that are still there at the end become parameters.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Write as _;

use anabranch::Value;
use jiff::civil::DateTime;
use sqlparser::tokenizer::Location;

use super::HandedOn;
use crate::types::datetime;
use crate::{Error, Result, Type};

/// The index and the text of the literal that starts at each place.
pub(super) type Places = BTreeMap<Location, (usize, String)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Slot {
    Parameter(usize),
    Literal {
        index: usize,
        kind: Type,
        is_negated: bool,
    },
    Now(Type),
    /// These come from earlier steps. See [`HandedOn`].
    Rows(usize),
    OldRows(usize),
    WrittenKeys(usize),
}

#[derive(Default)]
pub(super) struct Slots {
    pub places: Places,
    /// While this is on, literals are written out, so that equal expressions have equal texts.
    pub inlines: bool,
    list: Vec<Slot>,
    numbers: HashMap<Slot, usize>,
    pinned: HashSet<usize>,
}

impl Slots {
    pub fn new(places: Places) -> Self {
        Self { places, ..Self::default() }
    }

    pub fn mark(&mut self, slot: Slot) -> String {
        let number = self.numbers.entry(slot).or_insert_with(|| {
            self.list.push(slot);
            self.list.len() - 1
        });
        format!("\0{number}\0")
    }

    /// Notes that the translation depends on the text of this literal.
    pub fn pin(&mut self, index: Option<usize>) {
        self.pinned.extend(index);
    }

    pub fn finish(&self, marked: &str, literals: &[String]) -> (String, Bindings) {
        let (mut sql, mut slots) = (String::with_capacity(marked.len()), Vec::new());
        let (mut positions, mut is_bound) = (vec![0; self.list.len()], vec![false; literals.len()]);
        for (index, piece) in marked.split('\0').enumerate() {
            let Some(number) = (index % 2 == 1).then(|| piece.parse::<usize>().ok()).flatten()
            else {
                sql += piece;
                continue;
            };
            if positions[number] == 0 {
                slots.push(self.list[number]);
                positions[number] = slots.len();
            }
            if let Slot::Literal { index, .. } = self.list[number] {
                is_bound[index] = !self.pinned.contains(&index);
            }
            let _ = write!(sql, "?{}", positions[number]);
        }
        let fixed = literals.iter().cloned().enumerate().filter(|(index, _)| !is_bound[*index]);
        (sql, Bindings { slots, fixed: fixed.collect() })
    }
}

#[derive(Debug)]
pub(super) struct Bindings {
    slots: Vec<Slot>,
    /// The literals that are not parameters, such as the 1 of `ORDER BY 1`.
    fixed: Vec<(usize, String)>,
}

impl Bindings {
    pub fn fits(&self, literals: &[String]) -> bool {
        self.fixed.iter().all(|(index, text)| literals.get(*index) == Some(text))
    }

    pub fn bind(
        &self,
        literals: &[String],
        mut values: Vec<Value>,
        now: DateTime,
        earlier: &HandedOn,
    ) -> Result<Vec<Value>> {
        let value = |slot: &Slot| match *slot {
            Slot::Parameter(index) => Ok(std::mem::replace(&mut values[index], Value::Null)),
            Slot::Literal { index, kind, is_negated } => match literals.get(index) {
                Some(text) => datetime::relative(kind, text, now)
                    .unwrap_or_else(|| read_literal(text, kind, is_negated)),
                None => Err(Error::new("XX000", "a statement was bound to another's literals")),
            },
            Slot::Now(Type::Time) => Ok(datetime::store_time(now.time())),
            Slot::Now(kind) => datetime::store(kind, now),
            Slot::Rows(place) => Ok(earlier.rows(place)),
            Slot::OldRows(place) => Ok(earlier.old_rows(place)),
            Slot::WrittenKeys(place) => Ok(earlier.written_keys(place)),
        };
        self.slots.iter().map(value).collect()
    }
}

pub(super) fn read_literal(text: &str, kind: Type, is_negated: bool) -> Result<Value> {
    if is_negated { kind.parse_text(&format!("-{text}")) } else { kind.parse_text(text) }
}
