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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Act {
    Read,
    Insert,
    Update,
    Delete,
    /// A table or a view.
    Create,
    CreateVirtual,
    Alter,
    AddTrigger,
    /// Any other change of its schema.
    Define,
}

/// One thing that a statement does to a table. The names are in lower case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Use {
    pub act: Act,
    pub table: String,
    /// Empty if it is about no column in particular.
    pub column: String,
    pub is_temporary: bool,
    /// Whether a trigger, a view or a common table expression does it.
    pub is_nested: bool,
}

impl Use {
    pub fn read(table: &str, column: &str) -> Self {
        let (table, column) = (table.to_owned(), column.to_owned());
        Self { act: Act::Read, table, column, is_temporary: false, is_nested: true }
    }

    fn of(context: &AuthContext<'_>) -> Option<Self> {
        use AuthAction as Action;
        let mut schema = context.database_name;
        let (act, table, column) = match context.action {
            Action::Read { table_name, column_name } => (Act::Read, table_name, column_name),
            Action::Update { table_name, column_name } => (Act::Update, table_name, column_name),
            Action::Insert { table_name } => (Act::Insert, table_name, ""),
            Action::Delete { table_name } => (Act::Delete, table_name, ""),
            Action::CreateTable { table_name }
            | Action::CreateTempTable { table_name }
            | Action::CreateView { view_name: table_name } => (Act::Create, table_name, ""),
            Action::CreateVtable { table_name, .. } => (Act::CreateVirtual, table_name, ""),
            Action::AlterTable { database_name, table_name } => {
                schema = Some(database_name);
                (Act::Alter, table_name, "")
            }
            Action::CreateTrigger { table_name, .. } => (Act::AddTrigger, table_name, ""),
            Action::CreateIndex { table_name, .. }
            | Action::DropIndex { table_name, .. }
            | Action::DropTable { table_name }
            | Action::DropTrigger { table_name, .. }
            | Action::DropView { view_name: table_name }
            | Action::DropVtable { table_name, .. }
            | Action::Analyze { table_name } => (Act::Define, table_name, ""),
            _ => return None,
        };
        Some(Self {
            act,
            table: table.to_ascii_lowercase(),
            column: column.to_ascii_lowercase(),
            is_temporary: schema.is_some_and(|name| name.eq_ignore_ascii_case("temp")),
            is_nested: context.accessor.is_some(),
        })
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Observed {
    /// Whether the caller's statement is being compiled, as opposed to one of a virtual table.
    pub is_compiling: bool,
    pub uses: Vec<Use>,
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
        let new = self.is_compiling.then(|| Use::of(&context)).flatten();
        self.uses.extend(new.filter(|new| !self.uses.contains(new)));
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
