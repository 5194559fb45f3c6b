//! What a dialect needs to define sequences.

use anabranch_store::Result;

use super::connection::Connection;
use crate::sql::Steps;

/// Call these in a transaction that holds the branch's lock.
#[doc(hidden)]
impl Connection {
    /// `of_table` is the counter of the table whose key it will number.
    pub fn counter_for_sequence(
        &mut self,
        name: &str,
        of_table: Option<(String, u32)>,
    ) -> Result<(String, u32)> {
        self.session()?.counter_for_sequence(name, of_table)
    }

    /// For a sequence that has a new position.
    pub fn counter_after_move(&mut self, name: &str, steps: &Steps) -> Result<(String, u32)> {
        self.session()?.counter_after_move(name, steps)
    }

    /// That of a table's generated ids.
    pub fn counter_of_table(&mut self, table: &str) -> Result<(String, u32)> {
        self.session()?.counter_of_table(table)
    }

    /// Call it after setting the table's entry in `sqlite_sequence`, for a merge to carry that over.
    pub fn note_floor(&mut self, table: &str, floor: i64) -> Result<()> {
        self.session()?.note_floor(table, floor)
    }

    /// Whether a table on another branch draws from it.
    pub fn is_counter_shared(&mut self, counter: &(String, u32)) -> Result<bool> {
        self.session()?.has_table_elsewhere(counter)
    }
}
