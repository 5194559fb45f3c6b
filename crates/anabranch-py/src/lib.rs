//! `anabranch._native`: the private module under the Python package. It converts values and
//! releases the GIL; what a call does is decided in the `anabranch` crate.

mod branch;
mod calls;
mod checkpoints;
mod codec;
mod connection;
mod cursor;
mod database;
mod diff;
mod effects;
mod feed;
#[cfg(feature = "lake")]
mod files;
mod governance;
mod items;
mod many_rows;
mod merge;
mod sql_values;
mod thread;
mod workspace;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::branch::{Branch, Snapshot};
    #[pymodule_export]
    use crate::calls::Cancellation;
    #[pymodule_export]
    use crate::checkpoints::{Checkpoints, Reader, ThreadLock};
    #[pymodule_export]
    use crate::codec::{Codec, Stored, pack, unpack};
    #[pymodule_export]
    use crate::connection::{Connection, Transaction};
    #[pymodule_export]
    use crate::cursor::Cursor;
    #[pymodule_export]
    use crate::database::Database;
    #[pymodule_export]
    use crate::diff::{ChangeStream, Diff};
    #[pymodule_export]
    use crate::effects::Effect;
    #[pymodule_export]
    use crate::feed::{Feed, Syncs};
    #[cfg(feature = "lake")]
    #[pymodule_export]
    use crate::files::{arrow_stream, export, import_from};
    #[pymodule_export]
    use crate::governance::Governance;
    #[pymodule_export]
    use crate::items::Items;
    #[pymodule_export]
    use crate::thread::Thread;
    #[pymodule_export]
    use crate::workspace::{PrivateFork, Savepoint, Workspace, format_ref, parse_ref};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(_module: &Bound<'_, PyModule>) -> PyResult<()> {
        #[cfg(feature = "lake")]
        anabranch_lake::install();
        Ok(())
    }

    #[pyfunction]
    fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| anabranch_cli::run(arguments))
    }

    #[pyfunction]
    fn is_url(place: PathBuf) -> bool {
        place.to_str().is_some_and(anabranch_client::is_url)
    }

    #[pyfunction]
    fn parse_duration(py: Python<'_>, text: &str) -> PyResult<f64> {
        let duration =
            anabranch::parse_duration(text).map_err(|error| crate::calls::raise(py, &error))?;
        Ok(duration.as_secs_f64())
    }
}
