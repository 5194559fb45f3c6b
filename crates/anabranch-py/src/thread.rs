//! A thread of checkpoints, for an agent without a framework.

use anabranch::checkpoints::StoredState;
use anabranch::workspace::DataRef;
use anabranch::{AnswerOptions, Error, Result};
use pyo3::prelude::*;

use crate::arguments::PyDuration;
use crate::branch::Branch;
use crate::call::call;
use crate::checkpoints::PyCheckpoint;
use crate::codec::Stored;
use crate::effects::EffectStep;
use crate::transaction::Transaction;

/// Channels, metadata, status, interrupts, and the data in a workspace.
#[derive(FromPyObject)]
pub struct PyState(Vec<(String, Stored)>, Stored, Option<String>, Option<Stored>, Option<String>);

impl TryFrom<PyState> for StoredState {
    type Error = Error;

    fn try_from(PyState(channels, metadata, status, interrupts, data): PyState) -> Result<Self> {
        let channels = channels.into_iter().map(|(name, value)| (name, value.0)).collect();
        let mut state = Self::new(channels, metadata.into_part()?);
        state.status = status.map(|it| it.parse()).transpose()?;
        state.interrupts = interrupts.map(|it| it.0);
        state.data = data.as_deref().and_then(DataRef::parse);
        Ok(state)
    }
}

#[pyclass(frozen, module = "anabranch._native")]
pub struct Thread(pub anabranch::Thread);

#[pymethods]
impl Thread {
    fn id(&self) -> &str {
        self.0.id()
    }

    fn branch(&self) -> Branch {
        Branch(self.0.branch().clone())
    }

    fn load(&self, py: Python<'_>, at: Option<&str>) -> PyResult<Option<PyCheckpoint>> {
        Ok(call(py, || self.0.load_stored(at))?.map(Into::into))
    }

    fn save(&self, py: Python<'_>, state: PyState) -> PyResult<String> {
        call(py, || self.0.save_stored(state.try_into()?))
    }

    fn step(
        &self,
        py: Python<'_>,
        message: Option<&str>,
    ) -> PyResult<(Transaction, Option<PyCheckpoint>, EffectStep)> {
        let step = call(py, || self.0.step(message))?;
        let start = step.stored_state().cloned().map(Into::into);
        let effect_step = EffectStep(step.effect_step());
        Ok((Transaction::step(step), start, effect_step))
    }

    fn answer(
        &self,
        py: Python<'_>,
        value: Stored,
        interrupt_id: Option<String>,
        revision: Option<String>,
    ) -> PyResult<()> {
        call(py, || {
            self.0.answer_stored(value.into_part()?, AnswerOptions { interrupt_id, revision })
        })
    }

    fn answers(&self, py: Python<'_>) -> PyResult<Vec<(String, Stored)>> {
        Ok(call(py, || self.0.stored_answers())?
            .into_iter()
            .map(|it| (it.0, it.1.into()))
            .collect())
    }

    fn history(&self, py: Python<'_>, limit: Option<u32>) -> PyResult<Vec<PyCheckpoint>> {
        Ok(call(py, || self.0.history_stored(limit))?.into_iter().map(Into::into).collect())
    }

    fn fork(
        &self,
        py: Python<'_>,
        name: Option<&str>,
        at: Option<&str>,
        ttl: Option<PyDuration>,
    ) -> PyResult<Self> {
        call(py, || self.0.fork(name, at, ttl.map(Into::into))).map(Self)
    }
}
