//! An effect of `once` that this caller has claimed.

use anabranch::interrupt;
use pyo3::prelude::*;

use crate::codec::Stored;
use crate::exclusive::Exclusive;

#[pyclass(frozen, module = "anabranch._native")]
pub struct Effect(Exclusive<anabranch::Effect>);

impl Effect {
    pub fn new(effect: anabranch::Effect) -> Self {
        Self(Exclusive::new(effect, "the effect has ended"))
    }
}

#[pymethods]
impl Effect {
    fn finish(&self, py: Python<'_>, result: Stored) -> PyResult<()> {
        self.0.consume(py, |effect| interrupt::shielded(|| effect.finish(&result.into_part()?)))
    }

    fn cancel(&self, py: Python<'_>) -> PyResult<()> {
        self.0.consume(py, |effect| interrupt::shielded(|| effect.cancel()))
    }

    /// Leaves the outcome unknown, unless it has been recorded.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.0.close(py)
    }
}
