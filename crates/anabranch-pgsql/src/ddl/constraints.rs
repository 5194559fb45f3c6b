//! Reading constraints, and checking them against the schema.

use super::{Definer, refusal, storage_options};
use crate::lexer::Reader;
use crate::schema::{ForeignKey, Identity, Rule, Table, TableKind, no_relation, own_name};
use crate::types::Declared;
use crate::{Error, Result, Type, translate};

/// What has been read but not translated, since it may name columns that come later.
#[derive(Default)]
pub(super) struct Draft<'a> {
    /// A check is still in PostgreSQL's dialect.
    pub rules: Vec<(Option<String>, Rule)>,
    /// Each with its column's position.
    pub generated: Vec<(usize, &'a str)>,
}

pub(super) fn comes_next(words: &Reader<'_>) -> bool {
    let openings =
        ["constraint", "primary", "unique", "check", "foreign", "exclude using", "exclude ("];
    openings.iter().any(|opening| words.sees(opening))
}

pub(super) fn read(words: &mut Reader<'_>, draft: &mut Draft<'_>) -> Result<()> {
    let name = words.eat("constraint").then(|| words.name()).transpose()?;
    draft.rules.push((name, read_rule(words, None)?));
    Ok(())
}

/// `column` is the one in whose definition it stands.
pub(super) fn read_rule(words: &mut Reader<'_>, column: Option<&str>) -> Result<Rule> {
    let columns = |words: &mut Reader<'_>| match column {
        Some(column) => Ok(vec![column.to_owned()]),
        None if words.sees("(") => words.names(),
        None => Err(refusal(words, "a constraint with")),
    };
    let rule = if words.eat("primary key") {
        Rule::PrimaryKey(columns(words)?)
    } else if words.eat_any(&["unique nulls distinct", "unique"]).is_some() {
        Rule::Unique(columns(words)?)
    } else if words.eat("check") {
        Rule::Check(words.group()?.to_owned())
    } else if if column.is_some() { words.sees("references") } else { words.eat("foreign key") } {
        let columns = columns(words)?;
        return read_references(words, columns).map(Rule::ForeignKey);
    } else {
        return Err(refusal(
            words,
            if column.is_some() { "a column with" } else { "a table with" },
        ));
    };
    storage_options(words)?;
    while words.eat_any(&["not deferrable", "initially immediate"]).is_some() {}
    Ok(rule)
}

fn read_references(words: &mut Reader<'_>, columns: Vec<String>) -> Result<ForeignKey> {
    words.expect("references")?;
    let table = own_name(&words.path()?)?.to_owned();
    let mut key = ForeignKey { columns, table, ..ForeignKey::default() };
    if words.sees("(") {
        key.referred = words.names()?;
    }
    words.eat("match simple");
    while let Some(event) = words.eat_any(&["on update", "on delete"]) {
        let action =
            words.eat_any(&["SET NULL", "SET DEFAULT", "CASCADE", "RESTRICT", "NO ACTION"]);
        let action = action.ok_or_else(|| words.unexpected())?;
        let slot = if event == "on update" { &mut key.on_update } else { &mut key.on_delete };
        *slot = (action != "NO ACTION").then(|| action.to_owned());
    }
    // Without SET CONSTRAINTS, only the initial timing matters.
    let timings = ["deferrable", "not deferrable", "initially deferred", "initially immediate"];
    while let Some(timing) = words.eat_any(&timings) {
        key.is_deferred |= timing == "initially deferred";
    }
    Ok(key)
}

impl Definer<'_> {
    /// Adds the draft to the table, which has all its columns.
    pub(super) fn complete(&mut self, table: &mut Table, draft: Draft<'_>) -> Result<()> {
        for (at, text) in draft.generated {
            let expression = translate::stored_expression(text, table, table.columns[at].declared)?;
            table.columns[at].generated = Some((expression, true));
        }
        // A foreign key can refer to its own table, so that table's keys come first.
        let (references, others): (Vec<_>, Vec<_>) =
            draft.rules.into_iter().partition(|(_, rule)| matches!(rule, Rule::ForeignKey(_)));
        others.into_iter().try_for_each(|(name, rule)| self.add_rule(table, name, rule))?;
        self.key_identity(table)?;
        references.into_iter().try_for_each(|(name, rule)| self.add_rule(table, name, rule))
    }

    /// SQLite generates values for a primary key alone.
    fn key_identity(&mut self, table: &mut Table) -> Result<()> {
        let generated = table.columns.iter().filter(|column| column.identity.is_some());
        for name in generated.map(|column| column.name.clone()).collect::<Vec<_>>() {
            if table.primary_key().is_empty() {
                self.notice(format!(
                    "column \"{name}\" is generated, so it becomes the primary key"
                ));
                self.add_rule(table, None, Rule::PrimaryKey(vec![name]))?;
            } else if !table.is_key(&name) {
                return Err(only_as_key(&name));
            }
        }
        Ok(())
    }

    fn add_rule(&self, table: &mut Table, name: Option<String>, mut rule: Rule) -> Result<()> {
        match &mut rule {
            Rule::Check(text) => {
                *text = translate::stored_expression(text, table, Some(Declared(Type::Bool, -1)))?;
            }
            Rule::Unique(key) => require_columns(table, key)?,
            Rule::ForeignKey(key) => self.resolve(table, key)?,
            Rule::PrimaryKey(key) => make_primary(table, key)?,
        }
        if let Some(name) = &name {
            if table.constraints.iter().any(|other| other.name == *name) {
                let message =
                    format!("constraint \"{name}\" for relation \"{}\" already exists", table.name);
                return Err(Error::new("42710", message));
            }
            let is_own = self.schema.objects().relation(name).is_some_and(|found| {
                self.schema.table_of(found).name == table.name && self.schema.index(name).is_none()
            });
            if rule.key().is_some() && !is_own {
                self.require_free(name)?;
            }
        }
        table.add_constraint(name, rule);
        Ok(())
    }

    fn resolve(&self, table: &Table, key: &mut ForeignKey) -> Result<()> {
        let invalid = |message: String| Err(Error::new("42830", message));
        let is_own = key.table.eq_ignore_ascii_case(&table.name);
        let parent = if is_own { Some(table) } else { self.schema.get(&key.table) };
        let parent = parent.ok_or_else(|| no_relation(&key.table))?;
        if parent.kind != TableKind::Table || parent.is_temporary != table.is_temporary {
            let message = format!("\"{}\" cannot refer to \"{}\"", table.name, parent.name);
            return Err(Error::new("42P16", message));
        }
        if key.referred.is_empty() {
            key.referred = parent.primary_key().to_vec();
        }
        require_columns(table, &key.columns)?;
        require_columns(parent, &key.referred)?;
        if !parent.is_unique(&key.referred) {
            let name = &parent.name;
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

pub(super) fn only_as_key(column: &str) -> Error {
    Error::unsupported(format!(
        "SERIAL or IDENTITY on \"{column}\", other than as the whole primary key,"
    ))
}

fn require_columns(table: &Table, names: &[String]) -> Result<()> {
    names.iter().try_for_each(|name| table.require(name).map(drop))
}

fn make_primary(table: &mut Table, key: &[String]) -> Result<()> {
    if let [name] = key
        && table.is_key(name)
        && table.columns[table.require(name)?].identity.is_some_and(|it| it != Identity::Rowid)
    {
        // It became the key by being generated, and now the key is asked for.
        table.constraints.retain(|it| !matches!(it.rule, Rule::PrimaryKey(_)));
    }
    if !table.primary_key().is_empty() {
        let message = format!("multiple primary keys for table \"{}\" are not allowed", table.name);
        return Err(Error::new("42P16", message));
    }
    for name in key {
        let at = table.require(name)?;
        let column = &mut table.columns[at];
        column.not_null = true;
        // As `INTEGER` it would turn into a generated key.
        if column.type_name.eq_ignore_ascii_case("integer") && column.identity.is_none() {
            column.type_name = "INT8".into();
        }
    }
    Ok(())
}
