//! What a statement showed its caller: a digest to compare, and the first rows to show in a conflict.

use anabranch_store::{ErrorKind, Result, fixed};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Run;
use crate::sql::value::{Rows, Value};

const SAMPLE_ROWS: u64 = 10;
const SAMPLE_BYTES: usize = 2048;
const SAMPLE_VALUE_BYTES: usize = 200;
const SAMPLE_VALUE_OVERHEAD_BYTES: usize = 11;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub digest: u64,
    pub rows: u64,
    /// See [`Self::sample`]. It is kept encoded, which takes a read one allocation.
    #[serde(with = "serde_bytes")]
    pub encoded_sample: Vec<u8>,
    pub changed: Option<u64>,
    pub error: Option<(ErrorKind, String)>,
    /// Whether the caller stopped before the end of the rows.
    pub is_cut: bool,
    /// Whether the caller learnt only that it succeeded, as of a statement in a script.
    pub is_unseen: bool,
}

impl Outcome {
    pub fn bytes(&self) -> usize {
        self.encoded_sample.capacity() + self.error.as_ref().map_or(0, |it| it.1.len())
    }

    /// The first rows, one after the other, with long values cut short.
    pub fn sample(&self) -> Vec<Value> {
        let mut rest = &self.encoded_sample[..];
        std::iter::from_fn(|| fixed::take(&mut rest).ok()).collect()
    }

    fn add_to_sample(&mut self, row: &[Value]) {
        let length = |value: &Value| value.bytes() - size_of::<Value>();
        let most = |value| length(value).min(SAMPLE_VALUE_BYTES) + SAMPLE_VALUE_OVERHEAD_BYTES;
        self.encoded_sample.reserve(row.iter().map(most).sum());
        for value in row {
            match length(value) <= SAMPLE_VALUE_BYTES {
                true => fixed::append(&mut self.encoded_sample, value),
                false => fixed::append(&mut self.encoded_sample, &value.shortened()),
            }
        }
    }

    /// Whether the caller could tell `now` from it.
    pub fn differs_from(&self, now: &Self) -> bool {
        match (&self.error, &now.error) {
            (None, None) if self.is_unseen => false,
            (None, None) => {
                (self.digest, self.rows, self.changed) != (now.digest, now.rows, now.changed)
            }
            (then, now) => then.as_ref().map(|it| it.0) != now.as_ref().map(|it| it.0),
        }
    }

    /// How many rows a replay has to read.
    pub fn rows_to_compare(&self) -> u64 {
        if self.is_cut { self.rows } else { self.rows.max(SAMPLE_ROWS).saturating_add(1) }
    }
}

/// Sees a statement's rows go by.
#[derive(Default)]
pub(crate) struct Observer {
    outcome: Outcome,
    is_ordered: bool,
    /// The columns that count, if not all do.
    only: Option<Vec<usize>>,
    most_rows: Option<u64>,
}

impl Observer {
    pub fn new(is_ordered: bool) -> Self {
        Self { is_ordered, ..Self::default() }
    }

    /// For a replay, which gives the columns `now`. It leaves out those that a `*` has gained, and the
    /// rows that the caller never asked for.
    pub fn like(run: &Run, now: &[String]) -> Self {
        let then = &run.statement.columns;
        let mut rest = now.iter().enumerate();
        let mut find = |name: &String| Some(rest.find(|it| it.1 == name)?.0);
        let only = (now.len() > then.len()).then(|| then.iter().map(&mut find).collect()).flatten();
        let most_rows = run.outcome.is_cut.then_some(run.outcome.rows);
        Self { only, most_rows, ..Self::new(run.statement.is_ordered) }
    }

    /// For a statement that starts again.
    pub fn rewind(&mut self) {
        self.outcome = Outcome::default();
    }

    pub fn add(&mut self, row: &[Value]) {
        if Some(self.outcome.rows) == self.most_rows {
            return;
        }
        let narrowed: Option<Vec<_>> =
            self.only.as_ref().map(|only| only.iter().map(|at| row[*at].clone()).collect());
        let (row, outcome) = (narrowed.as_deref().unwrap_or(row), &mut self.outcome);
        let start = if self.is_ordered { outcome.digest } else { 0 };
        outcome.digest = outcome.digest.wrapping_add(row.iter().fold(start, hash));
        outcome.rows += 1;
        if outcome.rows <= SAMPLE_ROWS && outcome.encoded_sample.len() < SAMPLE_BYTES {
            outcome.add_to_sample(row);
        }
    }

    pub fn stop_early(&mut self) {
        self.outcome.is_cut = true;
    }

    /// `None` if it failed for a reason that has nothing to do with the data, and showed nothing.
    pub fn finish(self, result: &Result<Rows>) -> Option<Outcome> {
        let mut outcome = self.outcome;
        match result {
            Ok(rows) => outcome.changed = rows.changed,
            Err(_) if outcome.is_cut => {}
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::Sql | ErrorKind::Constraint | ErrorKind::InvalidInput
                ) =>
            {
                outcome.error = Some((error.kind(), shortened(error.message())));
            }
            Err(_) => return None,
        }
        Some(outcome)
    }
}

fn hash(seed: u64, value: &Value) -> u64 {
    let of = |tag: u64, bytes: &[u8]| xxh3_64_with_seed(bytes, seed.wrapping_add(tag));
    match value {
        Value::Null => of(1, &[]),
        Value::Integer(number) => of(2, &number.to_le_bytes()),
        Value::Real(number) => of(3, &number.to_le_bytes()),
        Value::Text(text) => of(4, text.as_bytes()),
        Value::Blob(bytes) => of(5, bytes),
    }
}

impl Value {
    pub(crate) fn shortened(&self) -> Self {
        match self {
            Self::Text(text) => shortened(text).into(),
            Self::Blob(bytes) => bytes[..bytes.len().min(SAMPLE_VALUE_BYTES)].into(),
            short => short.clone(),
        }
    }
}

fn shortened(text: &str) -> String {
    match text.floor_char_boundary(SAMPLE_VALUE_BYTES) {
        end if end < text.len() => format!("{}...", &text[..end]),
        _ => text.to_owned(),
    }
}
