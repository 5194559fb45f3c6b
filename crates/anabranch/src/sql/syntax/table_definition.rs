//! The one reader of `CREATE TABLE`.
//!
//! It reads tokens and not the tree, which has no positions: a merge and a patch must repeat a
//! definition as it was written. It checks nothing, since SQLite does, and so it reads every table
//! that SQLite has stored.

use super::cursor::Cursor;

const TABLE_CONSTRAINTS: &[&str] = &["constraint", "primary", "unique", "check", "foreign"];
const AFTER_TYPE: &[&str] = &[
    ",",
    "as",
    "check",
    "collate",
    "constraint",
    "default",
    "deferrable",
    "generated always as",
    "not",
    "null",
    "primary",
    "references",
    "unique",
];
const ACTIONS: &[&str] = &["SET NULL", "SET DEFAULT", "CASCADE", "RESTRICT", "NO ACTION"];

#[derive(Debug, Default)]
pub struct TableDefinition<'a> {
    pub columns: Vec<ColumnDefinition<'a>>,
    /// Those that follow the columns.
    pub constraints: Vec<Constraint<'a>>,
    /// The same as they were written, split at their commas.
    pub constraint_texts: Vec<&'a str>,
    /// What follows the parentheses, as it was written.
    pub options: &'a str,
    pub is_strict: bool,
    pub is_without_rowid: bool,
}

#[derive(Debug, Default)]
pub struct ColumnDefinition<'a> {
    pub name: String,
    /// All that follows the name, as it was written.
    pub text: &'a str,
    pub type_name: &'a str,
    /// The spaces and comments that follow the type.
    pub after_type: &'a str,
    pub constraints: Vec<Constraint<'a>>,
}

#[derive(Debug)]
pub struct Constraint<'a> {
    pub name: Option<String>,
    pub kind: ConstraintKind<'a>,
    /// The word after `ON CONFLICT`, in lower case.
    pub on_conflict: Option<String>,
}

#[derive(Debug)]
pub enum ConstraintKind<'a> {
    PrimaryKey(Key),
    Unique(Key),
    ForeignKey(ForeignKey),
    Check(&'a str),
    NotNull,
    Null,
    /// An expression, without the parentheses around it.
    Default(String),
    Collate(String),
    Generated {
        expression: &'a str,
        is_stored: bool,
    },
    /// Part of a clause that has no effect, such as `NOT DEFERRABLE`.
    Other,
}

#[derive(Debug, Default)]
pub struct Key {
    pub columns: Vec<String>,
    /// Whether a column has more than `ASC`, such as a collation.
    pub has_modifiers: bool,
    pub is_autoincrement: bool,
    /// Where in the statement a primary key can say `AUTOINCREMENT`.
    pub autoincrement_at: usize,
}

#[derive(Debug, Default)]
pub struct ForeignKey {
    pub columns: Vec<String>,
    pub parent: String,
    pub parent_columns: Vec<String>,
    /// In upper case. `None` stands for `NO ACTION`.
    pub on_update: Option<&'static str>,
    pub on_delete: Option<&'static str>,
    pub is_deferrable: bool,
    pub is_deferred: bool,
    /// Whether it has a clause that SQLite ignores, such as `MATCH`.
    pub has_ignored_clause: bool,
}

impl<'a> TableDefinition<'a> {
    /// `None` unless `sql` starts with `CREATE TABLE` and lists columns, as SQLite stores a table.
    pub fn read(sql: &'a str) -> Option<Self> {
        let cursor = &mut Cursor::new(sql);
        cursor.eat("create table").then(|| cursor.until(&["(", "as"]))?;
        let mut table = cursor.sees("(").then(Self::default)?;
        cursor.list(|cursor| {
            if cursor.sees_any(TABLE_CONSTRAINTS) {
                let start = cursor.start();
                table.constraints.extend(read_constraints(cursor, None));
                table.constraint_texts.push(&sql[start..cursor.end()]);
            } else {
                table.columns.push(ColumnDefinition::read(sql, cursor));
            }
        });
        table.options = sql[cursor.end()..].trim();
        while let Some(option) = cursor.take() {
            table.is_strict |= option.is("strict");
            table.is_without_rowid |= option.is("without");
        }
        Some(table)
    }

    /// Those of its columns too.
    pub(crate) fn all_constraints(&self) -> impl Iterator<Item = &Constraint<'a>> {
        self.columns.iter().flat_map(|column| &column.constraints).chain(&self.constraints)
    }

    pub fn primary_key(&self) -> Option<&Key> {
        self.all_constraints().find_map(|constraint| match &constraint.kind {
            ConstraintKind::PrimaryKey(key) => Some(key),
            _ => None,
        })
    }
}

impl<'a> ColumnDefinition<'a> {
    /// Those that a statement defines: for a table, which may be temporary, or in `ADD COLUMN`.
    pub(super) fn all_in(sql: &'a str) -> Vec<Self> {
        let (cursor, mut columns) = (&mut Cursor::new(sql), Vec::new());
        let mut read = |cursor: &mut Cursor<'a>| {
            if cursor.peek().is_some() && !cursor.sees_any(TABLE_CONSTRAINTS) {
                columns.push(Self::read(sql, cursor));
            }
        };
        if cursor
            .eat_any(&["create table", "create temp table", "create temporary table"])
            .is_some()
        {
            cursor.until(&["(", "as"]);
            cursor.list(read);
        } else if cursor.eat("alter table") {
            cursor.until(&["add"]);
            if cursor.eat_any(&["add column", "add"]).is_some() {
                read(cursor);
            }
        }
        columns
    }

    fn read(sql: &'a str, cursor: &mut Cursor<'a>) -> Self {
        let (name, start) = (cursor.name(), cursor.end());
        let type_name = cursor.until(AFTER_TYPE);
        let after_type = &sql[cursor.end()..cursor.start()];
        let constraints = read_constraints(cursor, Some(&name));
        Self { name, text: sql[start..cursor.end()].trim(), type_name, after_type, constraints }
    }

    pub(crate) fn has(&self, is_it: impl Fn(&ConstraintKind<'a>) -> bool) -> bool {
        self.constraints.iter().any(|constraint| is_it(&constraint.kind))
    }
}

/// Up to the next comma. `column` is the one that they follow, if any.
fn read_constraints<'a>(cursor: &mut Cursor<'a>, column: Option<&str>) -> Vec<Constraint<'a>> {
    let (mut constraints, mut name) = (Vec::new(), None);
    while cursor.peek().is_some() && !cursor.sees_any(&[",", ")"]) {
        if cursor.eat("constraint") {
            name = Some(cursor.name());
            continue;
        }
        let mut kind = read_kind(cursor, column);
        let on_conflict = cursor.eat("on conflict").then(|| cursor.name().to_ascii_lowercase());
        if let (ConstraintKind::PrimaryKey(key), Some(_)) = (&mut kind, column) {
            key.autoincrement_at = cursor.end();
            key.is_autoincrement = cursor.eat("autoincrement");
        }
        constraints.push(Constraint { name: name.take(), kind, on_conflict });
    }
    constraints
}

fn read_kind<'a>(cursor: &mut Cursor<'a>, column: Option<&str>) -> ConstraintKind<'a> {
    if cursor.eat("primary key") {
        ConstraintKind::PrimaryKey(read_key(cursor, column))
    } else if cursor.eat("unique") {
        ConstraintKind::Unique(read_key(cursor, column))
    } else if cursor.eat("foreign key") || cursor.sees("references") {
        let columns = read_key(cursor, column).columns;
        ConstraintKind::ForeignKey(read_references(cursor, columns))
    } else if cursor.eat("check") {
        ConstraintKind::Check(cursor.parenthesized())
    } else if cursor.eat("not null") {
        ConstraintKind::NotNull
    } else if cursor.eat("null") {
        ConstraintKind::Null
    } else if cursor.eat("default") {
        ConstraintKind::Default(read_default(cursor))
    } else if cursor.eat("collate") {
        ConstraintKind::Collate(cursor.name())
    } else if cursor.eat_any(&["generated always as", "as"]).is_some() {
        let expression = cursor.parenthesized();
        let is_stored = cursor.eat_any(&["stored", "virtual"]) == Some("stored");
        ConstraintKind::Generated { expression, is_stored }
    } else {
        cursor.take();
        ConstraintKind::Other
    }
}

/// The list that comes next, or else `column`.
fn read_key(cursor: &mut Cursor<'_>, column: Option<&str>) -> Key {
    let mut key = Key::default();
    if let Some(column) = column {
        key.columns.push(column.to_owned());
        key.has_modifiers = cursor.eat_any(&["asc", "desc"]) == Some("desc");
        return key;
    }
    cursor.list(|cursor| {
        // An item is an expression, so its name can be in parentheses.
        let item = &mut Cursor::new(cursor.until(&[",", "autoincrement"]));
        while item.eat("(") {}
        key.columns.push(item.name());
        item.eat("asc");
        key.has_modifiers |= item.peek().is_some();
        key.autoincrement_at = cursor.start();
        key.is_autoincrement = cursor.eat("autoincrement");
    });
    key
}

fn read_default(cursor: &mut Cursor<'_>) -> String {
    if cursor.sees("(") {
        return cursor.parenthesized().to_owned();
    }
    let sign = cursor.eat_any(&["-", "+"]).unwrap_or_default();
    let Some(value) = cursor.take() else { return String::new() };
    // Here SQLite reads a quoted name as text.
    match value.is_quoted() {
        true => format!("{sign}'{}'", value.name().replace('\'', "''")),
        false => format!("{sign}{}", value.text),
    }
}

fn read_references(cursor: &mut Cursor<'_>, columns: Vec<String>) -> ForeignKey {
    cursor.eat("references");
    let (parent, parent_columns) = (cursor.name(), read_key(cursor, None).columns);
    let mut key = ForeignKey { columns, parent, parent_columns, ..ForeignKey::default() };
    let action = |cursor: &mut Cursor<'_>| cursor.eat_any(ACTIONS).filter(|it| *it != "NO ACTION");
    while let Some(clause) = cursor.eat_any(&["on update", "on delete", "on insert", "match"]) {
        match clause {
            "on update" => key.on_update = action(cursor),
            "on delete" => key.on_delete = action(cursor),
            "on insert" => _ = action(cursor),
            _ => _ = cursor.take(),
        }
        key.has_ignored_clause |= matches!(clause, "on insert" | "match");
    }
    key.is_deferrable = cursor.eat("deferrable");
    key.is_deferred = key.is_deferrable
        && cursor.eat_any(&["initially deferred", "initially immediate"])
            == Some("initially deferred");
    key
}
