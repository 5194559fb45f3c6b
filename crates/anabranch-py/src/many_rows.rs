//! The rows of `executemany`, read as the engine asks for them, so that a generator need not fit
//! in memory.

use std::collections::VecDeque;
use std::ops::Range;

use anabranch::{Params, Result, Value};
use pyo3::prelude::*;
use pyo3::types::{PyIterator, PyString, PyTuple};

use crate::call::carry;
use crate::postgres;
use crate::sql_values::{params, value};

/// Taking the GIL for each row would make other threads wait their turn each time.
const ROWS_PER_FETCH: usize = 1024;
const BYTES_PER_FETCH: usize = 4 << 20;

enum Row {
    /// So many of the next cells.
    Cells(usize),
    Whole(Params),
}

enum Cell {
    Text(Range<usize>),
    Other(Value),
}

/// Fetched rows wait in shared buffers: thousands of small allocations at once are slow.
pub struct ManyRows {
    source: Py<PyIterator>,
    is_postgres: bool,
    rows: VecDeque<Row>,
    cells: VecDeque<Cell>,
    text: String,
}

impl ManyRows {
    pub fn new(rows: &Bound<'_, PyAny>, is_postgres: bool) -> PyResult<Self> {
        let (source, (rows, cells, text)) = (rows.try_iter()?.unbind(), Default::default());
        Ok(Self { source, is_postgres, rows, cells, text })
    }

    fn fetch(&mut self, py: Python<'_>) -> PyResult<()> {
        self.cells.clear();
        self.text.clear();
        let (mut source, mut other_bytes) = (self.source.bind(py).clone(), 0);
        while self.rows.len() < ROWS_PER_FETCH
            && self.text.len() + other_bytes < BYTES_PER_FETCH
            && let Some(row) = source.next().transpose()?
        {
            let Some(tuple) = row.cast::<PyTuple>().ok().filter(|_| !self.is_postgres) else {
                let whole = if self.is_postgres { postgres::params(&row) } else { params(&row) }?;
                other_bytes += whole.bytes();
                self.rows.push_back(Row::Whole(whole));
                continue;
            };
            for item in tuple.iter_borrowed() {
                let (start, string) = (self.text.len(), item.cast::<PyString>().ok());
                self.cells.push_back(match string.as_ref().and_then(|it| it.to_str().ok()) {
                    Some(text) => {
                        self.text.push_str(text);
                        Cell::Text(start..self.text.len())
                    }
                    None => Cell::Other(value(&item).inspect(|it| other_bytes += it.bytes())?),
                });
            }
            self.rows.push_back(Row::Cells(tuple.len()));
        }
        Ok(())
    }
}

impl Iterator for ManyRows {
    type Item = Result<Params>;

    fn next(&mut self) -> Option<Result<Params>> {
        if self.rows.is_empty()
            && let Err(exception) = Python::attach(|py| self.fetch(py))
        {
            return Some(Err(carry(exception)));
        }
        let value = |cell| match cell {
            Cell::Text(range) => self.text[range].into(),
            Cell::Other(value) => value,
        };
        Some(Ok(match self.rows.pop_front()? {
            Row::Cells(count) => Params::Positional(self.cells.drain(..count).map(value).collect()),
            Row::Whole(params) => params,
        }))
    }
}
