//! Giving a replayed statement the settings that its connection had.

use anabranch_store::Result;
use rusqlite::config::DbConfig;

use super::Replay;
use crate::sql::compiler::RecordedStatement;
use crate::sql::syntax::quote_identifier;

impl Replay<'_> {
    /// The switches under which a statement changes the rows that it names, and no others.
    pub const WITHOUT_EFFECTS: [&'static str; 2] = ["foreign_keys", "triggers"];

    pub(super) fn set_switches(&mut self, wanted: &[String]) -> Result<()> {
        if self.switches == wanted && !wanted.iter().any(|it| it == RecordedStatement::DEFERRING) {
            return Ok(());
        }
        // Both are listed meanwhile, so that a failure keeps the connection out of the pool.
        let before = self.switches.clone();
        self.switches.extend_from_slice(wanted);
        let (connection, ended) =
            (self.connection(), before.iter().filter(|it| !wanted.contains(it)));
        for (name, is_flipped) in
            ended.map(|it| (it, false)).chain(wanted.iter().map(|it| (it, true)))
        {
            match name.as_str() {
                "foreign_keys" => drop(
                    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, !is_flipped)?,
                ),
                "triggers" => drop(
                    connection
                        .set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, !is_flipped)?,
                ),
                _ => connection
                    .execute_batch(&format!("PRAGMA {} = {is_flipped}", quote_identifier(name)))?,
            }
        }
        connection.forget_plans();
        self.switches = wanted.to_vec();
        Ok(())
    }
}
