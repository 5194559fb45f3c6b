//! A transaction, or a thread's step. It runs SQL through `sql.rs`.

use anabranch::{Error, Result, Step};
use pyo3::prelude::*;

use crate::exclusive::Exclusive;
use crate::sql::SqlRunner;
use crate::thread::PyState;

enum Open {
    Plain(Box<anabranch::Transaction>),
    Step(Box<Step>),
}

#[pyclass(frozen, extends = SqlRunner, module = "anabranch._native")]
pub struct Transaction(Exclusive<Open>);

const ENDED: &str = "the transaction has ended; use it only inside its `with` block";

impl Transaction {
    pub fn plain(transaction: anabranch::Transaction) -> Self {
        Self(Exclusive::new(Open::Plain(Box::new(transaction)), ENDED))
    }

    pub fn step(step: Step) -> Self {
        Self(Exclusive::new(Open::Step(Box::new(step)), ENDED))
    }

    pub fn with<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut anabranch::Transaction) -> Result<R> + Send,
    ) -> PyResult<R> {
        self.0.with(py, |open| match open {
            Open::Plain(transaction) => work(transaction),
            Open::Step(step) => work(step.transaction()),
        })
    }

    pub fn defer(&self, py: Python<'_>, queue: &str, payload: &str) -> PyResult<()> {
        self.0.with(py, |open| match open {
            Open::Plain(transaction) => transaction.defer(queue, payload),
            Open::Step(step) => step.defer(queue, payload),
        })
    }
}

#[pymethods]
impl Transaction {
    /// A step takes its next state, and gives the id of its checkpoint.
    fn commit(&self, py: Python<'_>, state: Option<PyState>) -> PyResult<Option<String>> {
        self.0.consume(py, |open| match (open, state) {
            (Open::Plain(transaction), None) => transaction.commit().map(|()| None),
            (Open::Step(step), Some(state)) => step.commit_stored(state.try_into()?).map(Some),
            _ => Err(Error::invalid("a step, and only a step, commits with a state")),
        })
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.0.close(py)
    }
}
