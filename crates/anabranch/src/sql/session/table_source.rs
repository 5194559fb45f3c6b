//! Where a session finds the tables and functions that the layers above supply.

use std::sync::Arc;

use anabranch_store::{BranchView, CommitInfo, Result};

use crate::rights::Caller;
use crate::sql::external::{ExternalFunction, ExternalTable};
use crate::sql::script::Watcher;

pub(crate) trait TableSource: Send + Sync {
    /// `name` is in lower case. `branch` gives the branch as the statement sees it.
    fn table(
        &self,
        name: &str,
        caller: &Caller,
        branch: &dyn Fn() -> Result<BranchView>,
    ) -> Result<Option<Arc<dyn ExternalTable>>>;

    /// `info` goes into the commits that the function makes.
    fn function(
        &self,
        name: &str,
        caller: &Caller,
        branch: &dyn Fn() -> Result<BranchView>,
        info: &CommitInfo,
        watcher: Option<&Watcher>,
    ) -> Result<Option<ExternalFunction>>;
}
