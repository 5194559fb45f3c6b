//! The table that holds deferred effects until they are delivered.
//!
//! It is an ordinary table, made at its first use, so that its rows rewind, diff and merge with the
//! data that they belong to. Its hidden rowids are the order of delivery.

pub(crate) const DEFERRED_TABLE: &str = "anabranch_deferred";

/// As `sqlite_schema` shows them. Part of the storage format.
pub(crate) const DEFINITIONS: [&str; 2] = [
    "CREATE TABLE anabranch_deferred (
    id TEXT PRIMARY KEY NOT NULL DEFAULT (lower(hex(randomblob(16)))),
    queue TEXT NOT NULL,
    payload TEXT NOT NULL CHECK (json_valid(payload)),
    thread_id TEXT,
    node TEXT,
    deferred_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ', 'now'))
)",
    "CREATE INDEX anabranch_deferred_by_queue ON anabranch_deferred (queue)",
];

/// The statement that makes one of [`DEFINITIONS`], unless another writer has just done so.
pub(crate) fn creation(definition: &str) -> String {
    definition.replacen(DEFERRED_TABLE, &format!("IF NOT EXISTS {DEFERRED_TABLE}"), 1)
}

pub(crate) fn is_deferred_table(name: &str) -> bool {
    name.eq_ignore_ascii_case(DEFERRED_TABLE)
}

/// Whoever may write to the table may also make it, in just this form.
pub(crate) fn makes_deferred_table(sql: &str) -> bool {
    sql.contains(DEFERRED_TABLE) && DEFINITIONS.iter().any(|it| sql == *it || sql == creation(it))
}
