//! Clones that were handed out, to be handed out again once their caller has let go of them.
//!
//! Most of the cost of cloning a conversation at each turn is in Python's collector, which runs
//! more often the more objects are made.

use std::sync::Mutex;

use pyo3::prelude::*;

use super::frozen::{CurrentClasses, Frozen};

/// A caller usually still has the last turn's state when it starts the next.
const KEPT: usize = 2;

#[derive(Default)]
pub(super) struct Spares(Mutex<Vec<Py<PyAny>>>);

impl Spares {
    /// Like [`Frozen::thaw`]: nobody else can reach the result, or any mutable part of it.
    pub fn clone_of<'py>(
        &self,
        py: Python<'py>,
        frozen: &Frozen,
        classes: &mut CurrentClasses,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        // Python code can run below, and so another thread that wants the same value.
        let Ok(mut spares) = self.0.try_lock() else { return frozen.thaw(py, classes) };
        let is_free = |spare: &&Bound<'py, PyAny>| frozen.is_only_copy(spare, 1);
        if let Some(spare) = spares.iter().map(|spare| spare.bind(py)).find(is_free).cloned() {
            return Ok(frozen.has_current_classes(py, classes)?.then_some(spare));
        }
        let clone = frozen.thaw(py, classes)?;
        if let Some(clone) = clone.as_ref().filter(|clone| frozen.is_only_copy(clone, 1)) {
            spares.truncate(KEPT - 1);
            spares.insert(0, clone.clone().unbind());
        }
        Ok(clone)
    }
}
