//! The rights that a pragma requires. It can take effect as it is compiled, so it is judged before.

use anabranch_store::{Error, ErrorKind, Result};

use crate::rights::{Object, Privilege, Rights};
use crate::sql::syntax::{Summary, is_pragma, single_statement};

/// They describe the schema, or tune the caller's own connection.
const HARMLESS: &[&str] = &[
    "busy_timeout",
    "cache_size",
    "case_sensitive_like",
    "defer_foreign_keys",
    "foreign_key_check",
    "foreign_key_list",
    "index_info",
    "index_list",
    "index_xinfo",
    "query_only",
    "read_uncommitted",
    "table_info",
    "table_list",
    "table_xinfo",
    "temp_store",
];
/// They look at every table, even without an argument.
const CHECKING: &[&str] = &["integrity_check", "optimize", "quick_check"];

/// Any other statement passes.
pub(crate) fn permit_pragma(sql: &str, rights: &Rights) -> Result<()> {
    if rights.is_full() || !is_pragma(sql) {
        return Ok(());
    }
    // SQLite would apply it before it met the syntax error.
    let summary = Summary::of(single_statement(sql)?)
        .map_err(|error| Error::new(ErrorKind::Sql, error.to_string()))?;
    match summary.pragma() {
        Some(it) if it.is_any(CHECKING) => rights.require(Privilege::Read, Object::Everything),
        Some(it) if it.value.is_none() || it.is_any(HARMLESS) => Ok(()),
        Some(it) if it.sets_foreign_keys() == Some(true) => Ok(()),
        _ => rights.require_granted(Privilege::Schema, Object::Everything),
    }
}
