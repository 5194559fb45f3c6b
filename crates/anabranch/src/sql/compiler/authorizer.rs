//! SQLite's authorizer. It refuses what would escape or break the storage, and notes what a
//! statement does while SQLite compiles it, triggers included.

use rusqlite::hooks::{AuthAction, AuthContext, Authorization};

use crate::sql::syntax::Pragma;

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

/// Pragmas that are off by default, and change what a statement gives or does.
const SWITCHES: &[&str] = &[
    "case_sensitive_like",
    "count_changes",
    "defer_foreign_keys",
    "ignore_check_constraints",
    "legacy_alter_table",
    "recursive_triggers",
    "reverse_unordered_selects",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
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
pub(crate) struct TableAccess {
    pub action: Action,
    pub table: String,
    /// Empty if it is about no column in particular.
    pub column: String,
    pub is_temporary: bool,
    /// Whether a trigger, a view or a common table expression does it.
    pub is_nested: bool,
}

impl TableAccess {
    pub fn read(table: &str, column: &str) -> Self {
        let (table, column) = (table.to_owned(), column.to_owned());
        Self { action: Action::Read, table, column, is_temporary: false, is_nested: true }
    }

    fn of(context: &AuthContext<'_>) -> Option<Self> {
        let mut schema = context.database_name;
        let (action, table, column) = match context.action {
            AuthAction::Read { table_name, column_name } => (Action::Read, table_name, column_name),
            AuthAction::Update { table_name, column_name } => {
                (Action::Update, table_name, column_name)
            }
            AuthAction::Insert { table_name } => (Action::Insert, table_name, ""),
            AuthAction::Delete { table_name } => (Action::Delete, table_name, ""),
            AuthAction::CreateTable { table_name }
            | AuthAction::CreateTempTable { table_name }
            | AuthAction::CreateView { view_name: table_name } => (Action::Create, table_name, ""),
            AuthAction::CreateVtable { table_name, .. } => (Action::CreateVirtual, table_name, ""),
            AuthAction::AlterTable { database_name, table_name } => {
                schema = Some(database_name);
                (Action::Alter, table_name, "")
            }
            AuthAction::CreateTrigger { table_name, .. } => (Action::AddTrigger, table_name, ""),
            AuthAction::CreateIndex { table_name, .. }
            | AuthAction::DropIndex { table_name, .. }
            | AuthAction::DropTable { table_name }
            | AuthAction::DropTrigger { table_name, .. }
            | AuthAction::DropView { view_name: table_name }
            | AuthAction::DropVtable { table_name, .. }
            | AuthAction::Analyze { table_name } => (Action::Define, table_name, ""),
            _ => return None,
        };
        Some(Self {
            action,
            table: table.to_ascii_lowercase(),
            column: column.to_ascii_lowercase(),
            is_temporary: schema.is_some_and(|name| name.eq_ignore_ascii_case("temp")),
            is_nested: context.accessor.is_some(),
        })
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Observations {
    /// Whether the caller's statement is being compiled, as opposed to one of a virtual table.
    pub is_compiling: bool,
    pub accesses: Vec<TableAccess>,
    pub anything: bool,
    pub refusal: Option<String>,
    /// Tables of the branch that gain rows.
    pub inserts: Vec<String>,
    /// Tables that lose rows.
    pub deletes: Vec<String>,
    pub dropped: Option<String>,
    pub savepoint: Option<String>,
    pub altered: Option<String>,
    /// The first one, which is the statement's own if it is a pragma.
    pub pragma: Option<Pragma>,
    pub writes_main: bool,
    pub writes_temp: bool,
    /// Leaves a setting or a temporary object on the connection.
    pub leaves_session_state: bool,
    pub calls_own_function: bool,
    /// Outside a trigger, it asks what the connection's last write did.
    pub asks_for_last_write: bool,
    pub session: SessionState,
}

/// It outlasts a statement, even one that fails: some pragmas take effect as they are parsed.
#[derive(Clone, Debug, Default)]
pub(super) struct SessionState {
    pub exists: bool,
    /// Those that the user has added, in lower case.
    pub functions: Vec<String>,
    /// The [`SWITCHES`] that are on.
    pub switches: Vec<String>,
}

impl Observations {
    /// Gives the notes so far, and starts new ones.
    pub fn take(&mut self) -> Self {
        let session = std::mem::take(&mut self.session);
        std::mem::replace(self, Self { session, ..Self::default() })
    }

    pub fn authorize(&mut self, context: AuthContext<'_>) -> Authorization {
        self.anything = true;
        let new = self.is_compiling.then(|| TableAccess::of(&context)).flatten();
        self.accesses.extend(new.filter(|new| !self.accesses.contains(new)));
        let verdict = self.judge(context);
        self.session.exists |= self.leaves_session_state;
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
            AuthAction::Function { function_name } => {
                self.asks_for_last_write |= self.is_compiling
                    && context.accessor.is_none()
                    && matches!(function_name, "last_insert_rowid" | "changes" | "total_changes");
                self.calls_own_function |=
                    self.session.functions.iter().any(|it| it.eq_ignore_ascii_case(function_name));
            }
            AuthAction::AlterTable { table_name, .. } => {
                self.altered.get_or_insert_with(|| table_name.to_ascii_lowercase());
            }
            AuthAction::Pragma { pragma_name, pragma_value } => {
                let (name, value) =
                    (pragma_name.to_ascii_lowercase(), pragma_value.map(str::to_ascii_lowercase));
                return self.judge_pragma(Pragma { name, value });
            }
            AuthAction::Insert { table_name } if !in_temp => {
                self.writes_main = true;
                if !self.inserts.iter().any(|table| table == table_name) {
                    self.inserts.push(table_name.to_owned());
                }
            }
            AuthAction::Insert { table_name } => {
                self.writes_temp = true;
                self.leaves_session_state |= table_name.starts_with("sqlite_");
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

    fn judge_pragma(&mut self, pragma: Pragma) -> Result<(), String> {
        let Pragma { name, value } = &pragma;
        if name == "incremental_vacuum" || (value.is_some() && pragma.is_any(STORAGE_PRAGMAS)) {
            return Err(format!("PRAGMA {name} cannot be set: Anabranch manages the storage"));
        }
        self.leaves_session_state |= pragma.leaves_setting();
        if let Some(is_on) = pragma.turns_on().filter(|_| pragma.is_any(SWITCHES)) {
            self.session.switches.retain(|it| it != name);
            self.session.switches.extend(is_on.then(|| name.clone()));
        }
        self.pragma.get_or_insert(pragma);
        Ok(())
    }
}
