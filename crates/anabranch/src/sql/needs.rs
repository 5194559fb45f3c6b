//! From what a statement touches to the rights that it needs.
//!
//! SQLite reports the tables and columns that it compiles, those of views and triggers included, so
//! these all run with their caller's rights. What it does not report is added here.

use std::collections::HashMap;

use anabranch_store::{Error, Result};

use super::authorizer::{Act, Use};
use super::catalog::column_names;
use super::joins::joined_columns;
use super::lexer::{Word, words};
use super::plan::UserConnection;
use super::quote_identifier;
use super::vectors::is_shadow_ending;
use crate::rights::{Columns, Object, Privilege, Within};

/// A search index can take its content from another.
const MAX_INDEX_DEPTH: usize = 8;
/// Modules whose tables show nothing but their own rows, or those of their `content`.
const PLAIN_MODULES: &[&str] = &["fts3", "fts4", "fts5", "vec0", "rtree", "rtree_i32"];
/// They show something of every table.
const REVEALING: &[&str] =
    &["dbstat", "pragma_integrity_check", "pragma_quick_check", "pragma_optimize"];
/// What the Postgres dialect calls a table while it makes that anew.
const SET_ASIDE: &str = "anabranch_old";

#[derive(Debug, PartialEq)]
pub(super) enum Reach {
    Everything,
    Whole(String),
    Part(String),
    Column(String, String),
}

#[derive(Debug, PartialEq)]
pub(super) struct Need(pub Privilege, pub Reach);

impl Reach {
    pub fn table(&self) -> Option<&str> {
        match self {
            Self::Everything => None,
            Self::Whole(table) | Self::Part(table) | Self::Column(table, _) => Some(table),
        }
    }

    pub fn object(&self) -> Object<'_> {
        match self {
            Self::Everything => Object::Everything,
            Self::Whole(table) => Object::table(table),
            Self::Part(table) => Object::Table(table, Columns::Any, Within::AllRows),
            Self::Column(table, column) => Object::column(table, column),
        }
    }
}

struct Entry {
    kind: String,
    table: String,
    sql: String,
}

/// A connection's schema, by whether an entry is temporary and its name in lower case.
pub(super) struct Definitions(HashMap<(bool, String), Entry>, Vec<Entry>);

impl Definitions {
    pub fn read(db: &UserConnection) -> Result<Self> {
        type Stored = (bool, String, String, String, String);
        let select = |schema: &str| {
            format!(
                "SELECT '{schema}' = 'temp', lower(name), lower(tbl_name), sql,
                    iif(type = 'table' AND rootpage = 0, 'virtual', type)
                 FROM {schema}.sqlite_schema WHERE type != 'index' AND sql NOT NULL"
            )
        };
        // Looking at the temporary schema would create it.
        let schemas = if db.is_personalised() { &["main", "temp"][..] } else { &["main"] };
        let (mut named, mut triggers) = (HashMap::new(), Vec::<Entry>::new());
        for schema in schemas {
            for row in db.prepare(&select(schema))?.query_map([], |row| Stored::try_from(row))? {
                let (is_temporary, name, table, sql, kind) = row?;
                let entry = Entry { kind, table, sql };
                match entry.kind.as_str() {
                    "trigger" => triggers.push(entry),
                    _ => _ = named.insert((is_temporary, name), entry),
                }
            }
        }
        Ok(Self(named, triggers))
    }

    fn get(&self, is_temporary: bool, name: &str) -> Option<&Entry> {
        self.0.get(&(is_temporary, name.to_owned()))
    }

    /// `sql`, and the views and triggers that it can reach.
    fn texts<'a>(&'a self, sql: &'a str, uses: &[Use]) -> Vec<&'a str> {
        let is_written =
            |table: &str| uses.iter().any(|it| it.act != Act::Read && it.table == table);
        let fired = self.1.iter().filter(|trigger| is_written(&trigger.table));
        let mut texts: Vec<_> = [sql].into_iter().chain(fired.map(|it| it.sql.as_str())).collect();
        let mut next = 0;
        while let Some(text) = texts.get(next) {
            for word in words(text) {
                let named = [false, true].into_iter().filter_map(|it| self.get(it, &word.name));
                for view in named.filter(|entry| entry.kind == "view") {
                    texts.extend((!texts.contains(&&*view.sql)).then_some(&*view.sql));
                }
            }
            next += 1;
        }
        texts
    }

    /// The virtual table that `name` is, or keeps the data of.
    fn virtual_owner<'a>(&'a self, db: &UserConnection, it: &Use) -> Result<Option<&'a Entry>> {
        let is_shadow = "SELECT 1 FROM pragma_table_list(?) WHERE type = 'shadow'";
        let candidates = self
            .0
            .iter()
            .filter(|(key, entry)| key.0 == it.is_temporary && entry.kind == "virtual");
        let mut owners: Vec<_> = candidates
            .filter_map(|(key, entry)| Some((it.table.strip_prefix(&key.1)?, entry)))
            .collect();
        owners.sort_by_key(|(rest, _)| rest.len());
        for (rest, owner) in owners {
            let Some(ending) = rest.strip_prefix('_').or(rest.is_empty().then_some("")) else {
                continue;
            };
            if rest.is_empty()
                || is_shadow_ending(ending)
                || db.prepare_cached(is_shadow)?.exists([&it.table])?
            {
                return Ok(Some(owner));
            }
        }
        Ok(None)
    }
}

pub(super) struct Analysis<'a> {
    pub db: &'a UserConnection,
    pub definitions: &'a Definitions,
    pub is_rebuilding: bool,
    pub needs: Vec<Need>,
}

/// The name that follows these words.
fn after<'a>(all: &'a [Word], leading: &[&str]) -> impl Iterator<Item = &'a str> {
    let follows = |window: &&[Word]| window.iter().zip(leading).all(|(word, text)| word.is(text));
    let found: Vec<_> = all.windows(leading.len() + 1).filter(follows).collect();
    found.into_iter().filter_map(|window| Some(window.last()?.name.as_str()))
}

impl Analysis<'_> {
    fn need(&mut self, privilege: Privilege, reach: Reach) {
        let is_aside =
            self.is_rebuilding && reach.table().is_some_and(|it| it.starts_with(SET_ASIDE));
        let need = Need(privilege, reach);
        self.needs.extend((!is_aside && !self.needs.contains(&need)).then_some(need));
    }

    /// `lent` are the names of the external tables in it, which check their own rights.
    pub fn statement(
        &mut self,
        sql: &str,
        uses: &[Use],
        lent: &[&str],
        depth: usize,
    ) -> Result<()> {
        let (texts, own) = (self.definitions.texts(sql, uses), words(sql));
        let all: Vec<_> = texts.iter().flat_map(|text| words(text)).collect();
        let is_bare = |name: &str| {
            let is_ours = |it: &Word| it.name == "agent" || it.name == "system";
            all.array_windows().any(|[a, dot, b]| b.name == name && !(is_ours(a) && dot.is(".")))
        };
        let starts =
            |verbs: &[&str]| own.first().is_some_and(|word| verbs.iter().any(|it| word.is(it)));
        let created = uses.iter().find(|it| matches!(it.act, Act::Create | Act::CreateVirtual));
        let replaces = all.array_windows().any(|[a, b]| a.is("or") && b.is("replace"));
        for it in uses.iter().chain(&joined_columns(self.db, &texts)?) {
            let is_new = created
                .is_some_and(|new| (new.is_temporary, &new.table) == (it.is_temporary, &it.table));
            let is_schema = ["sqlite_master", "sqlite_temp_master"].contains(&it.table.as_str());
            match it.act {
                Act::Create | Act::CreateVirtual => self.creation(it, sql, depth)?,
                _ if is_schema
                    || (is_new && self.definitions.get(it.is_temporary, &it.table).is_none()) => {}
                Act::Read if lent.contains(&it.table.as_str()) && !is_bare(&it.table) => {}
                // SQLite keeps its own tables up to date with the schema.
                _ if it.table.starts_with("sqlite_") && starts(&["drop", "alter", "analyze"]) => {}
                _ if it.table.starts_with("sqlite_") || REVEALING.contains(&it.table.as_str()) => {
                    let privilege =
                        if it.act == Act::Read { Privilege::Read } else { Privilege::Write };
                    self.need(privilege, Reach::Everything)
                }
                _ => self.table_use(it, replaces, depth)?,
            }
        }
        if uses.iter().any(|it| !it.is_temporary && matches!(it.act, Act::Create | Act::Alter)) {
            // A foreign key tells whether a value is in its parent.
            for parent in
                after(&own, &["references"]).filter(|it| self.definitions.get(false, it).is_some())
            {
                self.need(Privilege::Read, Reach::Whole(parent.to_owned()));
            }
            after(&own, &["rename", "to"])
                .for_each(|new| self.need(Privilege::Schema, Reach::Whole(new.to_owned())));
        }
        Ok(())
    }

    fn creation(&mut self, it: &Use, sql: &str, depth: usize) -> Result<()> {
        if !it.is_temporary && !it.table.starts_with("sqlite_") {
            self.need(Privilege::Schema, Reach::Whole(it.table.clone()));
        }
        (it.act == Act::CreateVirtual)
            .then(|| self.sources_of(sql, it.is_temporary, None, depth))
            .transpose()
            .map(drop)
    }

    fn table_use(&mut self, it: &Use, replaces: bool, depth: usize) -> Result<()> {
        use Privilege::{Read, Schema, Write};
        let owner = self.definitions.virtual_owner(self.db, it)?;
        if let Some(owner) = owner.filter(|_| it.act != Act::Define) {
            self.sources_of(&owner.sql, it.is_temporary, Some(&owner.table), depth)?;
        }
        // What is not in the schema is a common table expression, or a function such as `json_each`.
        let Some(entry) = self.definitions.get(false, &it.table).filter(|_| !it.is_temporary)
        else {
            return Ok(());
        };
        let table = owner.map_or(&it.table, |owner| &owner.table).clone();
        let (whole, column) =
            (Reach::Whole(table.clone()), Reach::Column(table.clone(), it.column.clone()));
        let is_rowid =
            it.column == "rowid" && !column_names(self.db, &it.table)?.contains(&it.column);
        match it.act {
            Act::Read | Act::Insert | Act::Update | Act::Delete if entry.kind == "view" => {}
            // A search looks at all columns, whichever it returns.
            Act::Read if owner.is_some() => self.need(Read, whole),
            Act::Read if it.column.is_empty() || is_rowid => self.need(Read, Reach::Part(table)),
            Act::Read => self.need(Read, column),
            Act::Update if owner.is_none() && !replaces && !is_rowid => self.need(Write, column),
            Act::Insert | Act::Update | Act::Delete => self.need(Write, whole),
            Act::Alter => {
                self.need(Schema, whole);
                self.need(Read, Reach::Whole(table));
            }
            // It will run with the rights of whoever fires it.
            Act::AddTrigger => {
                self.need(Schema, whole);
                [Read, Write].into_iter().for_each(|it| self.need(it, Reach::Everything));
            }
            Act::Define | Act::Create | Act::CreateVirtual => self.need(Schema, whole),
        }
        Ok(())
    }

    /// A virtual table reads other tables while it runs, when nothing is checked any more.
    /// `name` is `None` if it does not exist yet.
    fn sources_of(
        &mut self,
        sql: &str,
        is_temporary: bool,
        name: Option<&str>,
        depth: usize,
    ) -> Result<()> {
        let all = words(sql);
        if !after(&all, &["using"]).next().is_some_and(|it| PLAIN_MODULES.contains(&it)) {
            self.need(Privilege::Read, Reach::Everything);
            return Ok(());
        }
        // An option's name can be quoted or cut short.
        let options = all.array_windows().filter(|[_, sign, _]| sign.is("="));
        let value_of = |option: &'static str| {
            let is_it = move |[name, _, _]: &&[Word; 3]| option.starts_with(&name.name);
            options
                .clone()
                .filter(is_it)
                .map(|[_, _, value]| &value.name)
                .filter(|it| !it.is_empty())
        };
        let schema = if is_temporary { "temp" } else { "main" };
        for content in
            value_of("content").filter(|it| self.definitions.get(is_temporary, it).is_some())
        {
            if depth == MAX_INDEX_DEPTH {
                return Err(Error::limit(
                    "search indexes take their content from each other in a circle",
                ));
            }
            let declared = "SELECT name FROM pragma_table_info(?, ?)";
            let mut select = self.db.prepare_cached(declared)?;
            let mut columns: Vec<String> =
                select.query_map((name, schema), |row| row.get(0))?.collect::<Result<_, _>>()?;
            drop(select);
            let others = value_of("content_rowid").chain(value_of("languageid"));
            columns.extend(others.filter(|it| *it != content).cloned());
            let list: Vec<_> = columns.iter().map(|it| quote_identifier(it)).collect();
            let list = if name.is_some() { list.join(", ") } else { "*".to_owned() };
            let read = format!("SELECT {list} FROM {schema}.{}", quote_identifier(content));
            match self.db.uses_of(&read) {
                Ok(uses) => self.statement(&read, &uses, &[], depth + 1)?,
                Err(_) => self.need(Privilege::Read, Reach::Everything),
            }
        }
        Ok(())
    }
}
