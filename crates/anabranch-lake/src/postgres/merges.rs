//! The transactions in a stream that are merges which were written back.

use anabranch::lake::Following;
use anabranch::{Connection, Result};
use anabranch_store::SourcePosition;

use super::apply::trust_rows;

/// Makes one commit of the merge `id` and of the rows that `apply` writes, with `position`. False if
/// this database knows no such merge, and has changed nothing.
pub(super) fn land(
    following: &Following,
    id: &str,
    position: &SourcePosition,
    apply: &mut dyn FnMut(&mut Connection) -> Result<u64>,
) -> Result<bool> {
    let Ok(id) = id.parse() else { return Ok(false) };
    following.land(id, position, &mut |connection| {
        trust_rows(connection)?;
        connection.execute("BEGIN IMMEDIATE", ())?;
        apply(connection).and_then(|_| connection.commit())
    })
}
