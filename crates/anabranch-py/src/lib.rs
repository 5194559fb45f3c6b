//! `anabranch._native`: the private module under the Python package. It converts values and
//! releases the GIL; what a call does is decided in the `anabranch` crate.

mod arguments;
mod attempt;
mod branch;
mod call;
mod checkpoints;
mod codec;
mod connection;
mod cursor;
mod database;
mod diff;
mod effects;
mod errors;
mod exclusive;
mod feed;
#[cfg(feature = "lake")]
mod files;
mod governance;
mod items;
mod many_rows;
mod merge;
mod postgres;
mod results;
mod snapshot;
mod sql;
mod sql_values;
mod sync;
mod thread;
mod transaction;
mod workspace;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use pyo3::prelude::*;

    #[cfg(feature = "lake")]
    #[pymodule_export]
    use crate::files::{arrow_stream, export, import_from};
    #[pymodule_export]
    use crate::{
        attempt::{Attempt, Savepoint},
        branch::{AttemptLock, Branch},
        call::Cancellation,
        checkpoints::{Checkpoints, Reader, RunClaim, ThreadLock},
        codec::{Codec, Stored, pack, unpack},
        connection::Connection,
        cursor::Cursor,
        database::Database,
        diff::{ChangeStream, Diff},
        effects::{Effect, EffectStep},
        feed::Feed,
        governance::Governance,
        items::Items,
        postgres::InPostgres,
        snapshot::Snapshot,
        sql::{DataSource, SqlRunner},
        sync::Syncs,
        thread::Thread,
        transaction::Transaction,
        workspace::{Ref, Workspace, WorkspaceStep},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(_module: &Bound<'_, PyModule>) -> PyResult<()> {
        anabranch_cli::install();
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
    fn is_query(sql: &str) -> bool {
        crate::call::with_stack(|| anabranch::is_query(sql))
    }

    #[pyfunction]
    fn parse_duration(py: Python<'_>, text: &str) -> PyResult<f64> {
        let duration =
            anabranch::parse_duration(text).map_err(|error| crate::errors::raise(py, &error))?;
        Ok(duration.as_secs_f64())
    }
}
