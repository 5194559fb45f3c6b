//! The transactions in a stream that are merges which were written back.

use anabranch::lake::Following;
use anabranch::{Connection, Result};
use anabranch_store::SourcePosition;

/// Makes one commit of the merge `id` and of the rows that `apply` writes, with `position`. False if
/// this database knows no such merge, and has changed nothing.
pub(super) fn land(
    _following: &Following,
    _id: &str,
    _position: &SourcePosition,
    _apply: &mut dyn FnMut(&mut Connection) -> Result<u64>,
) -> Result<bool> {
    Ok(false)
}
