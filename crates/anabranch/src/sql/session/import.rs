//! Copying a plain SQLite database into a branch: schema, rows and rowids, in one commit.

use std::path::Path;

use anabranch_store::{Error, ErrorKind, Result, interrupt};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};
use serde::{Deserialize, Serialize};

use super::{Recorder, Session};
use crate::rights::{Object, Privilege};
use crate::sql::ids::IdTable;
use crate::sql::syntax::quote_identifier;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ImportedTable {
    pub name: String,
    pub rows: u64,
}

/// An entry of the source's schema. `kind` also tells virtual tables and their shadows apart.
struct Entry {
    kind: String,
    name: String,
    sql: String,
    has_rowid: bool,
}

/// Indexes are faster to build after the rows, and triggers must not fire on them.
const SELECT_SCHEMA: &str = "
    SELECT ifnull(t.type, s.type), s.name, s.sql, NOT ifnull(t.wr, 0)
    FROM sqlite_schema s LEFT JOIN pragma_table_list t ON t.name = s.name AND s.type = 'table'
    WHERE s.sql NOT NULL AND s.name NOT LIKE 'sqlite\\_%' ESCAPE '\\'
    ORDER BY s.type != 'table', t.type = 'shadow', s.type = 'trigger', s.rowid";

fn open_source(path: &Path) -> Result<(Connection, Vec<Entry>)> {
    let shown = path.display();
    let metadata =
        path.metadata().map_err(|error| Error::io(format_args!("cannot read {shown}"), &error))?;
    let refuse = |why: &str| Error::new(ErrorKind::Format, format!("{shown} {why}"));
    if !metadata.is_file() || metadata.len() == 0 {
        return Err(refuse("is not a SQLite database"));
    }
    let read = || {
        let source = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        source.execute_batch("PRAGMA trusted_schema = OFF; BEGIN")?;
        let id: i32 = source.pragma_query_value(None, "application_id", |row| row.get(0))?;
        let entry = |row: &rusqlite::Row<'_>| {
            Ok(Entry {
                kind: row.get(0)?,
                name: row.get(1)?,
                sql: row.get(2)?,
                has_rowid: row.get(3)?,
            })
        };
        let entries =
            source.prepare(SELECT_SCHEMA)?.query_map([], entry)?.collect::<Result<_, _>>()?;
        Ok::<_, rusqlite::Error>((source, id, entries))
    };
    match read() {
        Ok((_, id, _)) if id.to_be_bytes() == anabranch_store::backend::APPLICATION_ID => {
            Err(refuse("is an Anabranch database already; open it, or copy it with `backup`"))
        }
        Ok((source, _, entries)) => Ok((source, entries)),
        Err(error) if error.sqlite_error_code() == Some(rusqlite::ErrorCode::NotADatabase) => {
            Err(refuse("is not a SQLite database"))
        }
        Err(error) => Err(unreadable(error).context(shown)),
    }
}

/// Copies a file that can be imported, as it is at one moment.
pub(crate) fn copy_source(path: &Path, copy: &Path) -> Result<()> {
    let (source, _) = open_source(path)?;
    source.backup(rusqlite::MAIN_DB, copy, None::<fn(_)>).map_err(unreadable)
}

/// Damage in the source is not damage in the database, and must not read as if it were.
fn unreadable(error: rusqlite::Error) -> Error {
    Error::new(ErrorKind::Format, format!("cannot read the source: {error}"))
}

impl Session {
    pub fn import_sqlite(&mut self, path: &Path) -> Result<Vec<ImportedTable>> {
        let rights = self.rights()?;
        rights.require_granted(Privilege::Schema, Object::Everything)?;
        rights.require_granted(Privilege::Write, Object::Everything)?;
        let (source, entries) = open_source(path)?;
        // The rows are copied by no statement of the session's.
        self.target.recorder = Recorder::None;
        self.with_own_connection(|target| {
            // Rows arrive in no particular order, and search indexes are copied as they are.
            target.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, false)?;
            Ok(target.pragma_update(None, "foreign_keys", false)?)
        })?;
        self.begin()?;
        let mut imported = Vec::new();
        for entry in &entries {
            let rows = self.import_entry(&source, entry);
            let rows = rows
                .map_err(|error| error.context(format_args!("cannot import {:?}", entry.name)))?;
            imported.extend(rows.map(|rows| ImportedTable { name: entry.name.clone(), rows }));
        }
        self.with_own_connection(|target| {
            for name in ["user_version", "application_id"] {
                let read =
                    |db: &Connection| db.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
                if read(target)? == 0 {
                    target.pragma_update(None, name, read(&source).map_err(unreadable)?)?;
                }
            }
            Ok(())
        })?;
        self.commit()?;
        Ok(imported)
    }

    /// Returns the number of rows if the entry is one of the user's tables.
    fn import_entry(&mut self, source: &Connection, entry: &Entry) -> Result<Option<u64>> {
        let table = quote_identifier(&entry.name);
        let (made_by_module, taken) = self.with_own_connection(|target| {
            let select = "SELECT count(*) FROM sqlite_schema WHERE name = ?1 COLLATE NOCASE AND (type = 'trigger') = ?2";
            let exists: bool = target.query_row(select, (&entry.name, entry.kind == "trigger"), |row| row.get(0))?;
            Ok((exists && entry.kind == "shadow", exists && entry.kind != "shadow"))
        })?;
        if taken {
            let message = "the branch already has something of that name; import into another branch or database";
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        let sql = if made_by_module { &format!("DELETE FROM {table}") } else { &entry.sql };
        self.execute(sql, &().into())?;
        match entry.kind.as_str() {
            "table" => {
                self.with_own_connection(|target| copy_rows(source, target, entry)).map(Some)
            }
            "shadow" => {
                self.with_own_connection(|target| copy_rows(source, target, entry)).map(|_| None)
            }
            "virtual" => {
                // A contentless index cannot be scanned, so it has no count to report.
                let count = source.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| {
                    row.get::<_, i64>(0)
                });
                Ok(count.ok().map(|count| count as u64))
            }
            _ => Ok(None),
        }
    }
}

fn copy_rows(source: &Connection, target: &Connection, entry: &Entry) -> Result<u64> {
    let mut select = target.prepare("SELECT name, hidden FROM pragma_table_xinfo(?, 'main')")?;
    let all: Vec<(String, i64)> = select
        .query_map([&entry.name], |row| Ok((row.get(0)?, row.get(1)?)))?
        .collect::<Result<_, _>>()?;
    let id_table = IdTable::of(target, &entry.name)?;
    // Search indexes and applications may refer to rows by a rowid that is no column.
    let rowid = ["rowid", "_rowid_", "oid"].into_iter().find(|alias| {
        entry.has_rowid
            && id_table.is_none()
            && !all.iter().any(|(name, _)| name.eq_ignore_ascii_case(alias))
    });
    let stored =
        all.iter().filter(|(_, generated)| *generated == 0).map(|(name, _)| quote_identifier(name));
    let columns: Vec<_> = rowid.map(str::to_owned).into_iter().chain(stored).collect();
    let (table, list, marks) =
        (quote_identifier(&entry.name), columns.join(", "), vec!["?"; columns.len()].join(", "));

    let mut insert =
        target.prepare(&format!("INSERT OR ABORT INTO main.{table} ({list}) VALUES ({marks})"))?;
    let mut select = source.prepare(&format!("SELECT {list} FROM {table}")).map_err(unreadable)?;
    let (mut rows, mut count) = (select.raw_query(), 0);
    while let Some(row) = rows.next().map_err(unreadable)? {
        for index in 0..columns.len() {
            insert.raw_bind_parameter(index + 1, row.get_ref(index)?)?;
        }
        count += insert.raw_execute()? as u64;
        interrupt::check()?;
    }
    // The source has this table only if it declared some key `AUTOINCREMENT` itself.
    let sequence =
        source.query_row("SELECT seq FROM sqlite_sequence WHERE name = ?", [&entry.name], |row| {
            row.get(0)
        });
    if let (Some(id_table), Ok(sequence)) = (id_table, sequence) {
        id_table.set_sequence(target, sequence)?;
    }
    Ok(count)
}
