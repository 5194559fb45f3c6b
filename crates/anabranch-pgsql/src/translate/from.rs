//! `FROM` and its joins.

use sqlparser::ast::{
    Join, JoinConstraint, JoinOperator, Query, TableAlias, TableFactor, TableWithJoins,
};

use super::locking::Lockable;
use super::parse::{name, path};
use super::rows::Rows;
use super::scope::{Field, find};
use super::term::Term;
use super::volatile::{after_item, is_volatile};
use super::{Translator, refuse};
use crate::schema::TableKind;
use crate::types::Declared;
use crate::{Error, Result};

/// Something in `FROM`.
pub(super) struct Source {
    pub sql: String,
    pub fields: Vec<Field>,
}

impl Source {
    /// Gives it its alias, or else `own_name`.
    pub fn named(mut self, own_name: &str, alias: Option<&TableAlias>) -> Result<Self> {
        let relation = alias.map_or_else(|| own_name.to_owned(), |alias| name(&alias.name));
        self.fields.retain(|field| !field.is_merged);
        self.fields.iter_mut().for_each(|field| field.relation = relation.clone());
        let names =
            self.fields.iter_mut().filter(|field| !field.is_hidden).map(|field| &mut field.name);
        alias.map(|alias| rename(names, alias)).transpose()?;
        Ok(self)
    }

    pub fn of_rows(sql: &str, alias: &str, rows: &Rows) -> Self {
        let fields = rows.outputs_under(alias).into_iter().map(|it| Field::new(&it.name, it.term));
        Self { sql: format!("{sql} AS {alias}"), fields: fields.collect() }
    }
}

pub(super) fn rename<'n>(
    mut names: impl Iterator<Item = &'n mut String>,
    alias: &TableAlias,
) -> Result<()> {
    refuse(&[(alias.at.is_some(), "AT in an alias")])?;
    for column in &alias.columns {
        refuse(&[(column.data_type.is_some(), "a type in a list of column names")])?;
        let too_many = || {
            Error::new(
                "42P10",
                format!("\"{}\" has fewer columns than are named", name(&alias.name)),
            )
        };
        *names.next().ok_or_else(too_many)? = name(&column.name);
    }
    Ok(())
}

pub(super) fn require_new_names(old: &[Field], new: &[Field]) -> Result<()> {
    let mut names: Vec<_> =
        new.iter().map(|field| &field.relation).filter(|name| !name.is_empty()).collect();
    names.dedup();
    match old.iter().find(|field| names.contains(&&field.relation)) {
        Some(Field { relation, .. }) => {
            Err(Error::new("42712", format!("table name \"{relation}\" specified more than once")))
        }
        None => Ok(()),
    }
}

impl Translator<'_> {
    /// The text of each item. Their columns are added to those of the query.
    pub(super) fn sources(&mut self, items: &[TableWithJoins]) -> Result<Vec<String>> {
        let mut texts = Vec::new();
        for item in items {
            let Source { sql, fields } = self.joins(item)?;
            require_new_names(&self.level().fields, &fields)?;
            self.level().fields.extend(fields);
            // In SQLite a comma is a join like any other, which matters to the joins that keep their right side.
            let keeps_right = |join: &Join| {
                matches!(
                    join.join_operator,
                    JoinOperator::Right(_)
                        | JoinOperator::RightOuter(_)
                        | JoinOperator::FullOuter(_)
                )
            };
            texts.push(if !texts.is_empty() && item.joins.iter().any(keeps_right) {
                format!("({sql})")
            } else {
                sql
            });
        }
        Ok(texts)
    }

    fn joins(&mut self, item: &TableWithJoins) -> Result<Source> {
        let mut first = self.deeper(|this| this.factor(&item.relation))?;
        first.sql += after_item(&item.relation, &first.sql);
        item.joins.iter().try_fold(first, |left, join| self.join(left, join))
    }

    /// Runs `work` with these as the query's columns.
    fn seeing<T>(&mut self, fields: &mut Vec<Field>, work: impl FnOnce(&mut Self) -> T) -> T {
        std::mem::swap(&mut self.level().fields, fields);
        let result = work(self);
        std::mem::swap(&mut self.level().fields, fields);
        result
    }

    fn join(&mut self, mut left: Source, join: &Join) -> Result<Source> {
        let (word, constraint) = match &join.join_operator {
            _ if join.global => return Err(Error::unsupported("GLOBAL JOIN")),
            JoinOperator::CrossJoin(JoinConstraint::None) => ("", None),
            JoinOperator::Join(on) | JoinOperator::Inner(on) => ("", Some(on)),
            JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => ("LEFT ", Some(on)),
            JoinOperator::Right(on) | JoinOperator::RightOuter(on) => ("RIGHT ", Some(on)),
            JoinOperator::FullOuter(on) => ("FULL ", Some(on)),
            _ => return Err(Error::unsupported(join.to_string().trim())),
        };
        let mut before = [&self.level().fields[..], &left.fields].concat();
        let mut right =
            self.seeing(&mut before, |this| this.deeper(|this| this.factor(&join.relation)))?;
        require_new_names(&left.fields, &right.fields)?;
        left.fields.iter_mut().for_each(|it| it.term.is_never_null &= matches!(word, "" | "LEFT "));
        right
            .fields
            .iter_mut()
            .for_each(|it| it.term.is_never_null &= matches!(word, "" | "RIGHT "));
        let is_listed = |field: &&Field| !field.is_merged && !field.is_hidden;
        let shared = match constraint {
            None | Some(JoinConstraint::On(_)) => Vec::new(),
            Some(JoinConstraint::Using(names)) => {
                names.iter().map(|it| path(it).join(".")).collect()
            }
            Some(JoinConstraint::Natural) => {
                let names = left.fields.iter().filter(is_listed).map(|field| field.name.clone());
                names
                    .filter(|name| right.fields.iter().filter(is_listed).any(|it| it.name == *name))
                    .collect()
            }
            Some(JoinConstraint::UsingAlias(..)) => return Err(Error::unsupported("USING ... AS")),
            Some(JoinConstraint::None) => {
                return Err(Error::syntax("syntax error: JOIN needs ON or USING"));
            }
        };
        let (mut fields, mut conditions) = (Vec::new(), Vec::new());
        for name in shared {
            let pair = vec![
                take_for_using(&mut left.fields, &name)?,
                take_for_using(&mut right.fields, &name)?,
            ];
            conditions.push(self.comparable(pair.clone(), "=")?.join(" = "));
            let (mut pair, Declared(kind, modifier)) = self.unify(pair, "JOIN/USING")?;
            let term = match word {
                "FULL " => Term {
                    modifier,
                    ..Term::new(format!("coalesce({}, {})", pair[0].sql, pair[1].sql), kind)
                },
                _ => pair.remove(usize::from(word == "RIGHT ")),
            };
            fields.push(Field::new(&name, term));
        }
        fields.extend(left.fields.into_iter().chain(right.fields));
        if let Some(JoinConstraint::On(condition)) = constraint {
            conditions.push(self.seeing(&mut fields, |this| this.condition(condition, "JOIN/ON"))?);
        }
        let on = if conditions.is_empty() {
            String::new()
        } else {
            format!(" ON {}", conditions.join(" AND "))
        };
        let after = after_item(&join.relation, &right.sql);
        Ok(Source { sql: format!("{} {word}JOIN {}{on}{after}", left.sql, right.sql), fields })
    }

    fn factor(&mut self, factor: &TableFactor) -> Result<Source> {
        match factor {
            TableFactor::Table { name, alias, args: Some(list), with_ordinality, .. } => {
                self.function_in_from(name, &list.args, *with_ordinality, alias.as_ref())
            }
            TableFactor::Function { name, args, with_ordinality, alias, .. } => {
                self.function_in_from(name, args, *with_ordinality, alias.as_ref())
            }
            TableFactor::UNNEST {
                alias, array_exprs, with_offset: false, with_ordinality, ..
            } => self.unnest_in_from(array_exprs, *with_ordinality, alias.as_ref()),
            TableFactor::Table { .. } => {
                let (path, alias) = super::relation::plain_table(factor)?;
                self.table_in_from(&path, alias)
            }
            TableFactor::Derived { lateral, subquery, alias, sample: None } => {
                let (tables, is_joined) = (self.tables_read.len(), !self.level().has_one_source);
                let source = match lateral {
                    true => self.lateral(subquery)?,
                    false => {
                        self.seeing(&mut Vec::new(), |this| this.derived(subquery, is_joined))?
                    }
                };
                if self.tables_read.len() > tables {
                    let relation = alias.as_ref().map(|it| name(&it.name)).unwrap_or_default();
                    self.level().lockable.push(Lockable { relation, table: None });
                }
                source.named("", alias.as_ref())
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let Source { sql, fields } = self.joins(table_with_joins)?;
                let source = Source { sql: format!("({sql})"), fields };
                if alias.is_some() { source.named("", alias.as_ref()) } else { Ok(source) }
            }
            other => Err(Error::unsupported(other)),
        }
    }

    fn table_in_from(&mut self, path: &[String], alias: Option<&TableAlias>) -> Result<Source> {
        let (first_read, own_name) = (self.tables_read.len(), &path[path.len() - 1]);
        let mut source = self.relation(path)?;
        let schema = self.schema()?;
        if let Some(table) = self.tables_read.get(first_read).and_then(|name| schema.get(name)) {
            let relation = alias.map_or_else(|| own_name.clone(), |alias| name(&alias.name));
            let mut lockable = Lockable { relation, table: None };
            if let Some((_, own)) =
                source.sql.rsplit_once(" AS ").filter(|_| table.kind == TableKind::Table)
            {
                lockable = Lockable::of(&lockable.relation, table, own);
                self.aliases.push((own.to_owned(), table.name.clone()));
                if let Some(query) = self.as_it_was(table)? {
                    source.sql = format!("({query}) AS {own}");
                }
            }
            self.level().lockable.push(lockable);
        }
        source.named(own_name, alias)
    }

    pub(super) fn derived(&mut self, query: &Query, is_joined: bool) -> Result<Source> {
        let (rows, alias) = (self.settled_query(query)?, self.new_alias()?);
        let mut sql = rows.ordered_sql();
        // SQLite may run the inner side of a join again for each row. And it leaves out a column that
        // nothing reads, except in a `WITH` query.
        if is_volatile(&sql) {
            let hint = if is_joined { "MATERIALIZED " } else { "" };
            sql = format!("WITH _with{alias} AS {hint}({sql}) SELECT * FROM _with{alias}");
        }
        Ok(Source::of_rows(&format!("({sql})"), &alias, &rows))
    }
}

fn take_for_using(fields: &mut [Field], name: &str) -> Result<Term> {
    let missing = || {
        Error::new(
            "42703",
            format!("column \"{name}\" specified in USING clause does not exist on both sides"),
        )
    };
    let field = find(fields.iter().filter(|it| !it.is_merged), name)?.ok_or_else(missing)?;
    field.require_present()?;
    let Field { name, term, .. } = field.clone();
    fields.iter_mut().for_each(|field| field.is_merged |= field.name == name);
    Ok(term)
}
