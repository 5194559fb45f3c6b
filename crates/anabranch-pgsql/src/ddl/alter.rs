//! `ALTER TABLE`. Its actions are carried out one after another.

use sqlparser::ast::{AlterTableOperation as Operation, DropBehavior, RenameTableNameKind};

use super::constraints::{self, Draft};
use super::{Definer, Words, wrong_kind};
use crate::lexer::{Kind, Syntax, quote_name, tokens};
use crate::schema::{Attribute, Part, Rule, Subject, Table, TableKind, no_relation};
use crate::translate::parse::{name, path};
use crate::{Error, Result};

/// Those that `sqlparser` reads. Its error for any other would be about syntax.
const ACTIONS: &[&str] = &["drop", "rename", "validate", "set logged", "set unlogged"];

impl Definer<'_> {
    /// `what` is `TABLE`, `VIEW`, `INDEX` or `SEQUENCE`. The first can stand for any of them.
    pub(super) fn alter_relation(&mut self, words: &mut Words<'_>, what: &str) -> Result<()> {
        let may_lack = words.eat("if exists");
        words.eat("only");
        let (path, schema) = (words.path()?, self.schema.clone());
        let Some(name) = schema.find_name(&path) else {
            while !words.is_done() {
                words.advance_token();
            }
            return self.skip_if(may_lack, no_relation(&path.join(".")));
        };
        if words.eat_owner()? {
            return Ok(());
        }
        let object = schema.objects().relation(&name);
        match (what, object.map(|it| (&it.part, schema.table_of(it))), schema.sequence(&name)) {
            ("TABLE" | "SEQUENCE", None, Some(sequence)) => self.alter_sequence(words, sequence),
            ("TABLE" | "INDEX", Some((Part::Index(index, constraint), table)), _) => {
                self.alter_index(words, table, &name, constraint.is_none().then_some(index))
            }
            ("VIEW", Some((_, table)), _) if table.kind == TableKind::View => {
                Err(words.refusal("ALTER VIEW"))
            }
            ("TABLE", ..) if words.sees("rename") => self.act(words, &self.table(&path)?),
            ("TABLE", ..) => words.list(|words| self.act(words, &self.table(&path)?)).map(drop),
            ("INDEX", ..) => Err(wrong_kind(schema.split(&name).1, "an index")),
            _ => Err(wrong_kind(schema.split(&name).1, &format!("a {}", what.to_lowercase()))),
        }
    }

    fn act(&mut self, words: &mut Words<'_>, table: &Table) -> Result<()> {
        if words.eat("add") {
            return self.add(words, table);
        }
        if !words.sees("alter constraint") && words.sees("alter") {
            return self.alter_column(words, table);
        }
        if words.eat_owner()? {
            return Ok(());
        }
        let (refusal, cascades) =
            (words.refusal("ALTER TABLE"), |it| it == Some(DropBehavior::Cascade));
        if !ACTIONS.iter().any(|action| words.sees(action)) {
            return Err(refusal);
        }
        match words.parse_alter_table_operation()? {
            Operation::RenameTable { table_name: RenameTableNameKind::To(new) } => {
                match &path(&new)[..] {
                    [new] => self.rename_table(table, new),
                    _ => Err(Error::syntax("syntax error at or near \".\"")),
                }
            }
            Operation::RenameColumn { old_column_name: old, new_column_name: new } => {
                self.rename_column(table, &name(&old), &name(&new))
            }
            Operation::RenameConstraint { old_name, new_name } => {
                self.rename_constraint(table, &name(&old_name), name(&new_name))
            }
            Operation::DropConstraint { if_exists, name: own, drop_behavior } => {
                match find_constraint(table, &name(&own)) {
                    Ok(at) => self.drop_constraint(table, at, cascades(drop_behavior)),
                    Err(error) => self.skip_if(if_exists, error),
                }
            }
            Operation::DropColumn { column_names, if_exists, drop_behavior, .. } => {
                match table.require(&name(&column_names[0])) {
                    Ok(at) => self.drop_column(table, at, cascades(drop_behavior)),
                    Err(error) => self.skip_if(if_exists, error),
                }
            }
            // Every constraint was checked when it was added.
            Operation::ValidateConstraint { name: own } => {
                find_constraint(table, &name(&own)).map(drop)
            }
            Operation::SetLogged | Operation::SetUnlogged => Ok(()),
            _ => Err(refusal),
        }
    }

    pub(super) fn alter(&mut self, table: &Table, action: String) -> Result<()> {
        self.execute(&format!("ALTER TABLE {} {action}", quote_name(&table.name)))?;
        self.refresh()
    }

    fn rename_table(&mut self, table: &Table, new: &str) -> Result<()> {
        let name = match table.is_temporary {
            true => self.require_free(new).map(|()| new.to_owned())?,
            false => self.new_name_of(&table.name, new)?,
        };
        self.require_no_capture(&Table::new(table.namespace(), name.clone()))?;
        let (action, what) =
            (format!("RENAME TO {}", quote_name(&name)), format!("table {}", table.own_name()));
        self.rename_under_views((table, &name), (action, &what))?;
        self.move_sequences(&table.name, |owner| owner.0.clone_from(&name))?;
        self.move_comments_of(&table.name, &name)?;
        self.settle_dependents(&name, false)
    }

    fn rename_column(&mut self, table: &Table, old: &str, new: &str) -> Result<()> {
        table.require(old)?;
        require_new_column(table, new)?;
        let action = format!("RENAME COLUMN {} TO {}", quote_name(old), quote_name(new));
        let what = format!("column {old} of table {}", table.own_name());
        self.rename_under_views((table, &table.name), (action, &what))?;
        self.move_sequences(&table.name, |(_, column)| {
            if column.eq_ignore_ascii_case(old) {
                new.clone_into(column);
            }
        })?;
        let [old, new] = [old, new].map(|name| Subject::Column(table.name.clone(), name.into()));
        self.move_comment(&old, new)?;
        self.settle_dependents(&table.name, false)
    }

    pub(super) fn rename_constraint(
        &mut self,
        table: &Table,
        old: &str,
        new: String,
    ) -> Result<()> {
        if find_constraint(table, &new).is_ok() {
            return Err(Error::new("42710", format!("constraint \"{new}\" already exists")));
        }
        let (at, mut changed) = (find_constraint(table, old)?, table.clone());
        let constraint = |name: &str| Subject::Constraint(table.name.clone(), name.into());
        self.move_comment(&constraint(old), constraint(&new))?;
        if table.constraints[at].rule.key().is_some() {
            self.move_comment(
                &Subject::Relation(table.beside(old)),
                Subject::Relation(table.beside(&new)),
            )?;
        }
        changed.constraints[at].name = new;
        self.rebuild(table, &changed, &[])
    }

    fn add(&mut self, words: &mut Words<'_>, table: &Table) -> Result<()> {
        let (mut changed, mut draft) = (table.clone(), Draft::default());
        let is_constraint = constraints::read(words, &mut draft)?;
        let is_unchecked = is_constraint && words.eat("not valid");
        if !is_constraint {
            words.eat("column");
            let (may_exist, name) = (words.eat("if not exists"), words.name()?);
            words.prev_token();
            if let Err(error) = require_new_column(table, &name) {
                self.read_column(words, &mut Table::default(), &mut draft)?;
                return self.skip_if(may_exist, error);
            }
            self.read_column(words, &mut changed, &mut draft)?;
        }
        let has_rules = !draft.rules.is_empty();
        self.complete(&mut changed, draft)?;
        if let Some(column) = changed.columns.get(table.columns.len())
            && !has_rules
            && is_appendable(column)
        {
            return self.alter(table, format!("ADD COLUMN {}", column.to_sql()));
        }
        let added =
            self.rebuild(table, &changed, &[]).and_then(|()| self.check_references(&changed));
        added.map_err(|error| match is_unchecked && error.code.starts_with("23") {
            true => error.with_hint("NOT VALID does not put the check off. Mend the rows first."),
            false => error,
        })
    }

    fn drop_constraint(&mut self, table: &Table, at: usize, cascade: bool) -> Result<()> {
        let is_primary = matches!(table.constraints[at].rule, Rule::PrimaryKey(_));
        let name = table.constraints[at].name.clone();
        if let Some(column) = table.generated_key().filter(|_| is_primary) {
            let sequence = self.schema.sequence_of(table, column).cloned();
            self.stored(
                &sequence.ok_or_else(|| Error::unsupported(format!("dropping \"{name}\"")))?,
            )?;
        }
        let table = &self.again(table)?;
        let mut changed = table.clone();
        changed.constraints.retain(|constraint| constraint.name != name);
        self.rebuild(table, &changed, &[])?;
        self.settle_dependents(&table.name, cascade)
    }

    pub(super) fn drop_column(&mut self, table: &Table, at: usize, cascade: bool) -> Result<()> {
        let name = &table.columns[at].name;
        if table.columns.len() == 1 {
            return Err(Error::unsupported("a table without columns"));
        }
        if let Some(other) = table.columns.iter().find(|column| column.is_made_from(name)) {
            let message =
                format!("cannot drop column {name} because column {} depends on it", other.name);
            return Err(Error::new("2BP01", message));
        }
        let mut changed = table.clone();
        changed.columns.remove(at);
        changed.constraints.retain(|constraint| !constraint.rule.uses(name));
        changed.indexes.retain(|index| !index.uses(name));
        let is_used = changed.constraints.len() < table.constraints.len()
            || self.schema.tables().any(|view| view.reads(&table.name));
        if is_used {
            self.rebuild(table, &changed, &[])?;
            return self.settle_dependents(&table.name, cascade);
        }
        for index in table.indexes.iter().filter(|index| index.uses(name)) {
            self.execute(&format!("DROP INDEX {}", quote_name(&index.name)))?;
        }
        self.alter(table, format!("DROP COLUMN {}", quote_name(name)))?;
        self.settle_dependents(&table.name, cascade)
    }
}

/// Whether SQLite can add it without touching a row: every row reads the same constant.
fn is_appendable(column: &Attribute) -> bool {
    let is_constant = |sql: &String| {
        let mut parts = tokens(sql.trim_start_matches('-'), Syntax::Sqlite);
        parts.next().is_some_and(|it| matches!(it.kind, Kind::Number | Kind::String))
            && parts.next().is_none()
    };
    column.identity.is_none()
        && column.generated.is_none()
        && column.default.as_ref().map_or(!column.not_null, is_constant)
}

fn require_new_column(table: &Table, name: &str) -> Result<()> {
    if table.position(name).is_none() {
        return Ok(());
    }
    let message = format!("column \"{name}\" of relation \"{}\" already exists", table.own_name());
    Err(Error::new("42701", message))
}

pub(super) fn find_constraint(table: &Table, name: &str) -> Result<usize> {
    table.constraints.iter().position(|constraint| constraint.name == name).ok_or_else(|| {
        let message =
            format!("constraint \"{name}\" of relation \"{}\" does not exist", table.own_name());
        Error::new("42704", message)
    })
}
