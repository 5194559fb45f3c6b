//! Grants go by name, so a new name could open a table or a column to a role.

use anabranch_store::Result;

use crate::rights::{Object, Rights};
use crate::sql::catalog::Catalog;
use crate::sql::syntax::Command;

/// Refuses such a rename, to an admin too. `command` alters `table`, which has `columns`.
pub(crate) fn permit_rename(
    command: &Command,
    table: &str,
    columns: &[String],
    catalog: &Catalog,
    rights: &Rights,
) -> Result<()> {
    let gains = |old, new| rights.policy.who_gains(old, new);
    let role = match command {
        Command::RenameTable { new } if !catalog.has_had(new) => {
            columns.iter().find_map(|it| gains(Object::column(table, it), Object::column(new, it)))
        }
        Command::RenameColumn { old, new } if columns.contains(old) => {
            gains(Object::column(table, old), Object::column(table, new))
        }
        _ => None,
    };
    let Some(role) = role.filter(|_| !rights.is_own_table(catalog.maker(table))) else {
        return Ok(());
    };
    let message = format!(
        "under its new name, role {role:?} could read what it cannot read now; grant it that \
         first, or revoke its right on the new name"
    );
    Err(rights.caller.refuse(rights.caller.event("schema").about(table), message))
}
