//! The values of erased rows, and finding them in statements.
//!
//! A program reads a value from one table and looks it up in another. The second statement then holds
//! the value, although the erasure does not reach its table.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use crate::sql::script::Run;
use crate::sql::{Params, Value};

/// A shorter value is in nearly every statement by chance, and tells nothing by itself.
const SHORTEST_BYTES: usize = 4;
/// A value is known by its start, since a script cuts long results short.
const LONGEST_BYTES: usize = 64;
/// Beyond this many, every statement is taken to hold one.
const MAX_VALUES: usize = 100_000;

#[derive(Default)]
pub(super) struct ErasedValues {
    by_start: BTreeMap<[u8; SHORTEST_BYTES], BTreeSet<Vec<u8>>>,
    count: usize,
}

fn bytes_of(value: &Value) -> Cow<'_, [u8]> {
    match value {
        Value::Null => Cow::default(),
        Value::Text(text) => text.as_bytes().into(),
        Value::Blob(bytes) => bytes[..].into(),
        number => number.to_string().into_bytes().into(),
    }
}

impl ErasedValues {
    pub fn add(&mut self, value: &Value) {
        let bytes = bytes_of(value);
        let start = &bytes[..bytes.len().min(LONGEST_BYTES)];
        self.add_spelling(start.to_vec());
        // As a literal has it.
        match value {
            Value::Text(_) => self
                .add_spelling(start.split(|it| *it == b'\'').collect::<Vec<_>>().join(&b"''"[..])),
            Value::Blob(_) => {
                let hex: String = start.iter().map(|byte| format!("{byte:02x}")).collect();
                self.add_spelling(hex.into_bytes());
            }
            _ => {}
        }
    }

    fn add_spelling(&mut self, mut bytes: Vec<u8>) {
        bytes.make_ascii_lowercase();
        if let Some(start) = bytes.first_chunk().copied().filter(|_| self.count <= MAX_VALUES) {
            self.count += usize::from(self.by_start.entry(start).or_default().insert(bytes));
        }
    }

    fn are_in_bytes(&self, bytes: &[u8]) -> bool {
        let bytes = bytes.to_ascii_lowercase();
        (0..bytes.len()).map(|at| &bytes[at..]).any(|rest| {
            let alike = rest
                .first_chunk()
                .and_then(|start| self.by_start.get::<[u8; SHORTEST_BYTES]>(start));
            alike.is_some_and(|values| values.iter().any(|value| rest.starts_with(value)))
        })
    }

    fn are_in_params(&self, params: &Params) -> bool {
        match params {
            Params::Positional(values) => values.iter().any(|it| self.are_in_bytes(&bytes_of(it))),
            Params::Typed(values) => {
                values.iter().any(|it| self.are_in_bytes(&bytes_of(&it.value)))
            }
            Params::Named(values) => values.iter().any(|it| self.are_in_bytes(&bytes_of(&it.1))),
        }
    }

    /// Whether one is in its text, its parameters or what is kept of its result, in any case.
    pub fn are_in(&self, Run { statement, params, outcome, original, .. }: &Run) -> bool {
        let texts = [
            Some(&statement.sql),
            original.as_ref().map(|it| &it.0),
            outcome.error.as_ref().map(|it| &it.1),
        ];
        self.count > MAX_VALUES
            || texts.iter().flatten().any(|text| self.are_in_bytes(text.as_bytes()))
            || params
                .iter()
                .chain(original.as_ref().map(|it| &it.1))
                .any(|it| self.are_in_params(it))
            || outcome.sample().iter().any(|it| self.are_in_bytes(&bytes_of(it)))
    }
}
