//! Reading constraints, and checking them against the schema.

use sqlparser::ast::{
    CheckConstraint, ColumnOption, ConstraintCharacteristics, ConstraintReferenceMatchKind,
    DeferrableInitial, Expr, ForeignKeyConstraint, IndexColumn, NullsDistinctOption,
    ReferentialAction, TableConstraint,
};

use super::identity::Numbering;
use super::words::refuse;
use super::{Definer, Words};
use crate::functions::key_collation;
use crate::schema::{ForeignKey, Rule, Table, TableKind, no_relation};
use crate::translate::parse::{name, path};
use crate::types::Declared;
use crate::{Error, Result, Type, translate};

/// A check is still in PostgreSQL's dialect, and a foreign key comes with the path of its parent.
pub(super) struct Written(Rule, Vec<String>);

/// What has been read but not translated, since it may name columns that come later.
#[derive(Default)]
pub(super) struct Draft {
    pub rules: Vec<(Option<String>, Written)>,
    /// These two come with their column's position.
    pub generated: Vec<(usize, String)>,
    pub numbered: Vec<(usize, Numbering)>,
}

/// False if no constraint comes next.
pub(super) fn read(words: &mut Words<'_>, draft: &mut Draft) -> Result<bool> {
    let label = words.eat("constraint").then(|| words.name()).transpose()?;
    match words.parse_optional_table_constraint()? {
        Some(constraint) => draft.rules.push((label, written(constraint, None)?)),
        None if label.is_some() => return Err(words.unexpected()),
        None => return Ok(false),
    }
    words.storage_options().map(|()| true)
}

pub(super) fn of_column(option: ColumnOption, column: &str) -> Result<Written> {
    let constraint = match option {
        ColumnOption::PrimaryKey(key) => key.into(),
        ColumnOption::Unique(key) => key.into(),
        ColumnOption::ForeignKey(key) => key.into(),
        ColumnOption::Check(check) => check.into(),
        other => return Err(Error::unsupported(format!("a column with {other}"))),
    };
    written(constraint, Some(column))
}

/// `column` is the one in whose definition it stands.
fn written(constraint: TableConstraint, column: Option<&str>) -> Result<Written> {
    let key = |columns: &[IndexColumn], timing: Option<ConstraintCharacteristics>, has_more| {
        refuse(&[
            (is_deferrable(timing)?, "a DEFERRABLE unique constraint"),
            (has_more, "INCLUDE or USING in a unique constraint"),
        ])?;
        let plain = |key: &IndexColumn| match &key.column.expr {
            Expr::Identifier(own) if key.to_string() == own.to_string() => Ok(name(own)),
            _ => Err(Error::syntax(format!("a constraint takes only columns, and not {key}"))),
        };
        column.map_or_else(|| columns.iter().map(plain).collect(), |it| Ok(vec![it.to_owned()]))
    };
    let rule = match constraint {
        TableConstraint::PrimaryKey(it) => {
            let has_more =
                !it.include.is_empty() || it.index_type.is_some() || !it.index_options.is_empty();
            Rule::PrimaryKey(key(&it.columns, it.characteristics, has_more)?)
        }
        TableConstraint::Unique(it) => {
            refuse(&[(
                it.nulls_distinct == NullsDistinctOption::NotDistinct,
                "NULLS NOT DISTINCT",
            )])?;
            let has_more =
                !it.include.is_empty() || it.index_type.is_some() || !it.index_options.is_empty();
            Rule::Unique(key(&it.columns, it.characteristics, has_more)?)
        }
        // No table inherits, so NO INHERIT changes nothing.
        TableConstraint::Check(CheckConstraint { expr, enforced: None, .. }) => {
            Rule::Check(expr.to_string())
        }
        TableConstraint::ForeignKey(key) => return foreign_key(&key, column),
        other => return Err(Error::unsupported(format!("the constraint {other}"))),
    };
    Ok(Written(rule, Vec::new()))
}

fn is_deferred(timing: Option<ConstraintCharacteristics>) -> Result<bool> {
    let timing = timing.unwrap_or_default();
    refuse(&[(timing.enforced.is_some(), "ENFORCED or NOT ENFORCED")])?;
    let is_deferred = timing.initially == Some(DeferrableInitial::Deferred);
    if is_deferred && timing.deferrable == Some(false) {
        return Err(Error::syntax("constraint declared INITIALLY DEFERRED must be DEFERRABLE"));
    }
    Ok(is_deferred)
}

fn is_deferrable(timing: Option<ConstraintCharacteristics>) -> Result<bool> {
    Ok(is_deferred(timing)? || timing.is_some_and(|it| it.deferrable == Some(true)))
}

fn foreign_key(key: &ForeignKeyConstraint, column: Option<&str>) -> Result<Written> {
    let columns =
        column.map_or_else(|| key.columns.iter().map(name).collect(), |it| vec![it.to_owned()]);
    match key.match_kind {
        None | Some(ConstraintReferenceMatchKind::Simple) => {}
        // They differ only where some columns of the key are NULL, and others are not.
        Some(ConstraintReferenceMatchKind::Full) if columns.len() == 1 => {}
        Some(other) => return Err(Error::unsupported(format!("a foreign key with {other}"))),
    }
    let action = |action: Option<ReferentialAction>| {
        action.filter(|it| *it != ReferentialAction::NoAction).map(|it| it.to_string())
    };
    let rule = Rule::ForeignKey(ForeignKey {
        columns,
        table: String::new(),
        referred: key.referred_columns.iter().map(name).collect(),
        on_update: action(key.on_update),
        on_delete: action(key.on_delete),
        is_deferrable: is_deferrable(key.characteristics)?,
        is_deferred: is_deferred(key.characteristics)?,
    });
    Ok(Written(rule, path(&key.foreign_table)))
}

impl Definer<'_> {
    /// Adds the draft to the table, which has all its columns.
    pub(super) fn complete(&mut self, table: &mut Table, draft: Draft) -> Result<()> {
        for (at, text) in draft.generated {
            let expression =
                translate::stored_expression(&text, table, table.columns[at].declared)?;
            table.columns[at].generated = Some((expression, true));
        }
        // A foreign key can refer to its own table, so that table's keys come first.
        let (references, others): (Vec<_>, Vec<_>) =
            draft.rules.into_iter().partition(|(_, it)| matches!(it.0, Rule::ForeignKey(_)));
        others.into_iter().try_for_each(|(name, rule)| self.add_rule(table, name, rule))?;
        draft.numbered.into_iter().try_for_each(|(at, how)| self.number(table, at, how))?;
        references.into_iter().try_for_each(|(name, rule)| self.add_rule(table, name, rule))
    }

    fn add_rule(&self, table: &mut Table, name: Option<String>, written: Written) -> Result<()> {
        let Written(mut rule, parent) = written;
        match &mut rule {
            Rule::Check(text) => {
                *text = translate::stored_expression(text, table, Some(Declared(Type::Bool, -1)))?;
            }
            Rule::Unique(key) => require_columns(table, key)?,
            Rule::ForeignKey(key) => self.resolve(table, key, &parent)?,
            Rule::PrimaryKey(key) => make_primary(table, key)?,
        }
        if let Some(name) = &name {
            if table.constraints.iter().any(|other| other.name == *name) {
                let table = table.own_name();
                let message =
                    format!("constraint \"{name}\" for relation \"{table}\" already exists");
                return Err(Error::new("42710", message));
            }
            let index = &table.beside(name);
            let is_own = self.schema.objects().relation(index).is_some_and(|found| {
                self.schema.table_of(found).name == table.name && self.schema.index(index).is_none()
            });
            if rule.key().is_some() && !is_own {
                self.require_free(index)?;
            }
        }
        for name in rule.key().unwrap_or_default() {
            let at = table.require(name)?;
            collate_as_key(table, at);
        }
        table.add_constraint(name, rule);
        Ok(())
    }

    fn resolve(&self, table: &Table, key: &mut ForeignKey, path: &[String]) -> Result<()> {
        let invalid = |message: String| Err(Error::new("42830", message));
        let get = |name: &str| match name.eq_ignore_ascii_case(&table.name) {
            true => Some(table),
            false => self.schema.get(name),
        };
        let parent = self.schema.search(path, get).ok_or_else(|| no_relation(&path.join(".")))?;
        let name = parent.own_name();
        if parent.kind != TableKind::Table || parent.is_temporary != table.is_temporary {
            let message = format!("\"{}\" cannot refer to \"{name}\"", table.own_name());
            return Err(Error::new("42P16", message));
        }
        key.table.clone_from(&parent.name);
        if key.referred.is_empty() {
            key.referred = parent.primary_key().to_vec();
        }
        require_columns(table, &key.columns)?;
        require_columns(parent, &key.referred)?;
        if !parent.is_unique(&key.referred) {
            return invalid(format!(
                "there is no unique constraint matching given keys for referenced table \"{name}\""
            ));
        }
        if key.columns.len() != key.referred.len() {
            return invalid(
                "number of referencing and referenced columns for foreign key disagree".into(),
            );
        }
        Ok(())
    }
}

/// Equal values of some types, such as `jsonb`, can be stored as different texts.
pub(super) fn collate_as_key(table: &mut Table, at: usize) {
    let column = &mut table.columns[at];
    if let Some(collation) = key_collation(column.shown().0) {
        column.collation = Some(collation.to_owned());
    }
}

fn require_columns(table: &Table, names: &[String]) -> Result<()> {
    names.iter().try_for_each(|name| table.require(name).map(drop))
}

fn make_primary(table: &mut Table, key: &[String]) -> Result<()> {
    if !table.primary_key().is_empty() {
        let name = table.own_name();
        let message = format!("multiple primary keys for table \"{name}\" are not allowed");
        return Err(Error::new("42P16", message));
    }
    for name in key {
        let at = table.require(name)?;
        let column = &mut table.columns[at];
        column.not_null = true;
        // As `INTEGER` it would turn into a generated key.
        if column.type_name.eq_ignore_ascii_case("integer") {
            column.type_name = "INT8".into();
        }
    }
    Ok(())
}
