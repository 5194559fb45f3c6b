//! SQLite's authorizer. It refuses what would escape or break the storage, and notes what a
//! statement does while SQLite compiles it, triggers included.

use rusqlite::hooks::{AuthAction, AuthContext, Authorization};

/// Pragmas that configure the file or the whole process.
const STORAGE_PRAGMAS: &[&str] = &[
    "auto_vacuum",
    "data_store_directory",
    "default_cache_size",
    "encoding",
    "hard_heap_limit",
    "journal_mode",
    "journal_size_limit",
    "locking_mode",
    "max_page_count",
    "mmap_size",
    "page_size",
    "schema_version",
    "secure_delete",
    "soft_heap_limit",
    "synchronous",
    "temp_store_directory",
    "wal_autocheckpoint",
    "writable_schema",
];

/// Pragmas whose argument leaves no setting behind on the connection.
const STATELESS_PRAGMAS: &[&str] = &[
    "application_id",
    "foreign_key_check",
    "foreign_key_list",
    "index_info",
    "index_list",
    "index_xinfo",
    "integrity_check",
    "optimize",
    "quick_check",
    "table_info",
    "table_list",
    "table_xinfo",
    "user_version",
    "wal_checkpoint",
];

#[derive(Clone, Debug, Default)]
pub(super) struct Observed {
    pub anything: bool,
    pub refusal: Option<String>,
    /// Tables of the branch that gain rows.
    pub inserts: Vec<String>,
    /// Tables that lose rows.
    pub deletes: Vec<String>,
    pub dropped: Option<String>,
    pub savepoint: Option<String>,
    pub altered: Option<String>,
    pub sets_foreign_keys: Option<bool>,
    pub writes_main: bool,
    pub writes_temp: bool,
    /// Leaves a setting or a temporary object on the connection.
    pub personalises: bool,
    /// Outlasts the statement, even one that fails: some pragmas take effect as they are parsed.
    pub personalised: bool,
}

impl Observed {
    /// Gives the notes so far, and starts new ones.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self { personalised: self.personalised, ..Self::default() })
    }

    pub fn authorize(&mut self, context: AuthContext<'_>) -> Authorization {
        self.anything = true;
        let verdict = self.judge(context);
        self.personalised |= self.personalises;
        match verdict {
            Ok(()) => Authorization::Allow,
            Err(refusal) => {
                self.refusal = Some(refusal);
                Authorization::Deny
            }
        }
    }

    fn judge(&mut self, context: AuthContext<'_>) -> Result<(), String> {
        let in_temp = context.database_name == Some("temp");
        match context.action {
            // An expression as the file name arrives as an action without its argument.
            AuthAction::Attach { .. }
            | AuthAction::Unknown { code: rusqlite::ffi::SQLITE_ATTACH, .. } => {
                return Err(
                    "ATTACH is not available; bring the file in with `anabranch import`".into()
                );
            }
            AuthAction::Function { function_name: "load_extension" } => {
                return Err("loading extensions is not available".into());
            }
            AuthAction::AlterTable { table_name, .. } => {
                self.altered.get_or_insert_with(|| table_name.to_ascii_lowercase());
            }
            AuthAction::Pragma { pragma_name, pragma_value } => {
                return self.judge_pragma(&pragma_name.to_ascii_lowercase(), pragma_value);
            }
            AuthAction::Insert { table_name } if !in_temp => {
                self.writes_main = true;
                if !self.inserts.iter().any(|table| table == table_name) {
                    self.inserts.push(table_name.to_owned());
                }
            }
            AuthAction::Insert { table_name } => {
                self.writes_temp = true;
                self.personalises |= table_name.starts_with("sqlite_");
            }
            AuthAction::Delete { table_name } if !in_temp => {
                self.writes_main = true;
                self.deletes.push(table_name.to_owned());
            }
            AuthAction::DropTable { table_name } => self.dropped = Some(table_name.to_owned()),
            AuthAction::Savepoint { savepoint_name, .. } => {
                self.savepoint = Some(savepoint_name.to_ascii_lowercase());
            }
            AuthAction::Update { .. } | AuthAction::Delete { .. } => {
                *(if in_temp { &mut self.writes_temp } else { &mut self.writes_main }) = true;
            }
            _ => {}
        }
        Ok(())
    }

    fn judge_pragma(&mut self, name: &str, value: Option<&str>) -> Result<(), String> {
        if name == "incremental_vacuum" || (value.is_some() && STORAGE_PRAGMAS.contains(&name)) {
            return Err(format!("PRAGMA {name} cannot be set: Anabranch manages the storage"));
        }
        let Some(value) = value else { return Ok(()) };
        let is_on = ["1", "on", "true", "yes"].iter().any(|on| value.eq_ignore_ascii_case(on));
        self.sets_foreign_keys = (name == "foreign_keys").then_some(is_on);
        self.personalises |=
            !(STATELESS_PRAGMAS.contains(&name) || (name == "foreign_keys" && is_on));
        Ok(())
    }
}
