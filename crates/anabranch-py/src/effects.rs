//! Effects: those that this caller has claimed for `once`, and the delivery of deferred ones.

use anabranch::{Database, DeliveryOptions, Error, ErrorKind, Origin, interrupt};
use pyo3::prelude::*;

use crate::arguments::PyDuration;
use crate::call::{call, carry};
use crate::codec::Stored;
use crate::exclusive::Exclusive;
use crate::results::{PyOutput, ToPython};

#[pyclass(frozen, module = "anabranch._native")]
pub struct EffectStep(pub anabranch::EffectStep);

#[pymethods]
impl EffectStep {
    #[new]
    fn new(thread: String, checkpoint: Option<String>, node: Option<String>) -> Self {
        Self(Origin { thread: Some(thread), checkpoint, node }.into())
    }
}

/// Follow, retry, backoff and ttl.
pub type PyDeliveryOptions = (bool, bool, Option<PyDuration>, Option<PyDuration>);

/// For a failure, `handler` returns the name of its exception, and whether it was not done.
pub fn deliver<'py>(
    py: Python<'py>,
    db: &Database,
    queue: &str,
    (follow, retry, backoff, ttl): PyDeliveryOptions,
    [handler, on_unknown]: [Py<PyAny>; 2],
) -> PyOutput<'py> {
    let mut options = DeliveryOptions::default();
    (options.follow, options.retry, options.ttl) = (follow, retry, ttl.map(Into::into));
    options.backoff = backoff.map_or(options.backoff, Into::into);
    let mut handle = |key: &str, payload: &str| {
        let failure: PyResult<Option<(String, bool)>> =
            Python::attach(|py| handler.call1(py, (key, payload))?.extract(py));
        failure.map_err(carry)?.map_or(Ok(()), |(name, is_not_done)| {
            let kind = if is_not_done { ErrorKind::NotDone } else { ErrorKind::UnknownOutcome };
            Err(Error::new(kind, name))
        })
    };
    let mut tell =
        |key: &str| Python::attach(|py| on_unknown.call1(py, (key,)).map(drop)).map_err(carry);
    call(py, || db.deliver_and_tell(queue, &options, &mut handle, &mut tell))?.to_python(py)
}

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
