//! Which column a name means, and what each clause of a query may hold.

use std::rc::Rc;

use sqlparser::ast::{Expr, NamedWindowDefinition};

use super::Translator;
use super::locking::Lockable;
use super::sets::SetCall;
use super::term::{Form, Term};
use crate::lexer::quote_text;
use crate::{Error, Result, Type};

/// A column of something in `FROM`.
#[derive(Clone)]
pub(super) struct Field {
    /// Empty for one that `USING` has made of two.
    pub relation: String,
    pub name: String,
    pub term: Term,
    /// Left out of `*`.
    pub is_hidden: bool,
    /// One of the two that `USING` has merged, so it needs its relation's name.
    pub is_merged: bool,
    /// The SQL of its table's primary key. Grouping by that fixes the value of this.
    pub primary_key: Rc<[String]>,
    pub since_view: Change,
}

/// What has become of a column since the view that is being translated was made.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Change {
    None,
    /// Only a whole row has it.
    Added,
    Dropped,
}

impl Field {
    pub fn new(name: &str, term: Term) -> Self {
        let (relation, name, primary_key) = (String::new(), name.to_owned(), Rc::default());
        Self {
            relation,
            name,
            term,
            is_hidden: false,
            is_merged: false,
            primary_key,
            since_view: Change::None,
        }
    }

    pub fn require_present(&self) -> Result<()> {
        match self.since_view == Change::Dropped {
            true => Err(Error::new("42703", format!("column \"{}\" no longer exists", self.name))),
            false => Ok(()),
        }
    }
}

/// One query, among those that enclose an expression.
#[derive(Default)]
pub(super) struct Level {
    pub fields: Vec<Field>,
    pub has_one_source: bool,
    /// The clause that is being translated.
    pub clause: &'static str,
    pub group_keys: Vec<(Option<Expr>, String)>,
    /// The volatile keys of `GROUP BY`, as columns of a subquery.
    pub computed: Vec<(Expr, Term)>,
    /// The columns that were used outside an aggregate, and are not part of a group's key.
    pub ungrouped: Vec<Field>,
    pub aggregates: usize,
    pub has_windows: bool,
    pub named_windows: Vec<NamedWindowDefinition>,
    /// The set-returning functions of the select list, and the alias of their rows.
    pub sets: Vec<SetCall>,
    pub sets_alias: String,
    pub has_several_sets: bool,
    pub lockable: Vec<Lockable>,
}

pub(super) const SELECT_LIST: &str = "the select list";
pub(super) const SET_ARGUMENTS: &str = "the arguments of a set-returning function";

impl Level {
    /// Whether the clause is computed after grouping.
    pub fn allows_aggregates(&self) -> bool {
        matches!(self.clause, SELECT_LIST | SET_ARGUMENTS | "HAVING" | "ORDER BY" | "a window")
    }
}

/// A table in SQLite's dialect can have capitals that nobody quotes, so case only breaks ties.
pub(super) fn find<'f>(
    fields: impl Iterator<Item = &'f Field>,
    name: &str,
) -> Result<Option<&'f Field>> {
    let fields = fields.filter(|field| field.since_view != Change::Added);
    let mut found: Vec<_> = fields.filter(|field| field.name.eq_ignore_ascii_case(name)).collect();
    if found.iter().any(|field| field.name == name) {
        found.retain(|field| field.name == name);
    }
    if found.iter().any(|field| !field.is_hidden) {
        found.retain(|field| !field.is_hidden);
    }
    if found.len() > 1 {
        return Err(Error::new("42702", format!("column reference \"{name}\" is ambiguous")));
    }
    Ok(found.pop())
}

fn missing_relation(name: &str) -> Error {
    Error::new("42P01", format!("missing FROM-clause entry for table \"{name}\""))
}

impl Translator<'_> {
    pub(super) fn level(&mut self) -> &mut Level {
        if self.levels.is_empty() {
            self.levels.push(Level::default());
        }
        let last = self.levels.len() - 1;
        &mut self.levels[last]
    }

    /// Runs `work` in a query of its own, which has these columns.
    pub(super) fn inside<T>(&mut self, fields: Vec<Field>, work: impl FnOnce(&mut Self) -> T) -> T {
        self.levels.push(Level { fields, ..Level::default() });
        let result = work(self);
        self.levels.pop();
        result
    }

    pub(super) fn in_clause<T>(
        &mut self,
        clause: &'static str,
        work: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let before = std::mem::replace(&mut self.level().clause, clause);
        let result = work(self);
        self.level().clause = before;
        result
    }

    /// A column or, failing that, a whole row.
    pub(super) fn column(&mut self, path: &[String]) -> Result<Term> {
        let (name, relation) = (&path[path.len() - 1], path.iter().nth_back(1));
        for depth in (0..self.levels.len()).rev() {
            let is_in_reach =
                |field: &&Field| relation.map_or(!field.is_merged, |it| field.relation == *it);
            let mut fields = self.levels[depth].fields.iter().filter(is_in_reach).peekable();
            let has_relation = relation.is_some() && fields.peek().is_some();
            match find(fields, name)?.cloned() {
                Some(field) => return self.read(depth, field),
                None if has_relation => {
                    return Err(Error::new(
                        "42703",
                        format!("column {} does not exist", path.join(".")),
                    ));
                }
                None => {}
            }
        }
        match relation {
            Some(relation) => Err(missing_relation(relation)),
            None if self.depth_of(name).is_some() => self.record(name),
            None => Err(Error::new("42703", format!("column \"{name}\" does not exist"))),
        }
    }

    fn read(&mut self, depth: usize, field: Field) -> Result<Term> {
        field.require_present()?;
        let (level, term) = (&mut self.levels[depth], field.term.clone());
        if level.allows_aggregates() && !level.group_keys.iter().any(|key| key.1 == term.sql) {
            level.ungrouped.push(field);
        }
        Ok(term)
    }

    fn depth_of(&self, relation: &str) -> Option<usize> {
        self.levels.iter().rposition(|level| level.fields.iter().any(|it| it.relation == relation))
    }

    /// The columns of `*`, or of `relation.*`.
    pub(super) fn star(&mut self, relation: Option<&str>) -> Result<Vec<(String, Term)>> {
        let depth = match relation {
            Some(name) => self.depth_of(name).ok_or_else(|| missing_relation(name))?,
            None if self.level().fields.is_empty() => {
                return Err(Error::syntax("SELECT * with no tables specified is not valid"));
            }
            None => self.levels.len() - 1,
        };
        let is_listed = |it: &&Field| {
            !it.is_hidden && relation.map_or(!it.is_merged, |name| it.relation == name)
        };
        let fields: Vec<_> = self.levels[depth].fields.iter().filter(is_listed).cloned().collect();
        fields.into_iter().map(|field| Ok((field.name.clone(), self.read(depth, field)?))).collect()
    }

    pub(super) fn record(&mut self, relation: &str) -> Result<Term> {
        let mut arguments = Vec::new();
        let depth = self.depth_of(relation).ok_or_else(|| missing_relation(relation))?;
        let is_in_row = |it: &&Field| match it.since_view {
            Change::None => !it.is_hidden,
            change => change == Change::Added,
        };
        let fields = self.levels[depth].fields.iter().filter(|it| it.relation == relation);
        for field in fields.filter(is_in_row).cloned().collect::<Vec<_>>() {
            let (name, term) = (field.name.clone(), self.read(depth, field)?);
            arguments
                .extend([quote_text(&crate::types::json::quote(&name)), self.json_of(term)?.sql]);
        }
        Ok(Term::new(self.internal("#row", Type::Json, &arguments)?, Type::Json)
            .with_form(Form::Record))
    }

    /// For a query that groups, once all its clauses are translated.
    pub(super) fn require_grouped(&mut self) -> Result<()> {
        let level = self.level();
        let is_key = |sql: &String| level.group_keys.iter().any(|key| key.1 == *sql);
        let is_fixed =
            |field: &&Field| !field.primary_key.is_empty() && field.primary_key.iter().all(is_key);
        let Some(Field { relation, name, .. }) = level.ungrouped.iter().find(|it| !is_fixed(it))
        else {
            return Ok(());
        };
        let rule = "must appear in the GROUP BY clause or be used in an aggregate function";
        Err(Error::new("42803", format!("column \"{relation}.{name}\" {rule}")))
    }
}
