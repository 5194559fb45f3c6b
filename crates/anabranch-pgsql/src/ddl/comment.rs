//! `COMMENT ON`, and keeping comments with what they are on.

use super::alter::find_constraint;
use super::{Definer, Words, wrong_kind};
use crate::schema::{Comment, Part, Record, Subject, TableKind, enum_of, no_relation, no_schema};
use crate::{Error, Result};

const SUBJECTS: &[&str] =
    &["table", "view", "index", "sequence", "column", "constraint", "type", "schema"];

impl Definer<'_> {
    pub(super) fn comment(&mut self, words: &mut Words<'_>) -> Result<()> {
        let Some(what) = words.eat_any(SUBJECTS) else {
            return Err(Error::unsupported(format!("COMMENT ON {}", words.name()?.to_uppercase())));
        };
        let on = self.subject(words, what)?;
        words.expect("is")?;
        let text = if words.eat("null") { String::new() } else { words.string()? };
        words.require_end("COMMENT")?;
        if let Subject::Relation(name) | Subject::Column(name, _) | Subject::Constraint(name, _) =
            &on
            && self
                .schema
                .objects()
                .relation(name)
                .is_some_and(|it| self.schema.table_of(it).is_temporary)
        {
            return Err(Error::unsupported("a comment on a temporary relation"));
        }
        let record = Record::comment(&on);
        if text.is_empty() {
            self.execute(&record.removal())
        } else {
            self.put(&record, &Comment { on, text })
        }
    }

    fn subject(&self, words: &mut Words<'_>, what: &str) -> Result<Subject> {
        let (path, schema) = (words.path()?, &self.schema);
        Ok(match (what, &path[..]) {
            ("schema", [name]) => {
                Subject::Schema(schema.namespace(name).ok_or_else(|| no_schema(name))?.into())
            }
            ("type", _) => Subject::Type(enum_of(schema.find_enum(&path)?).unwrap_or_default().0),
            ("column", [table @ .., column]) if !table.is_empty() => {
                let table = schema.find(table)?;
                Subject::Column(
                    table.name.clone(),
                    table.columns[table.require(column)?].name.clone(),
                )
            }
            ("constraint", [name]) => {
                let table = schema.find(&words.expect("on").and_then(|()| words.path())?)?;
                find_constraint(table, name)?;
                Subject::Constraint(table.name.clone(), name.clone())
            }
            ("schema" | "column" | "constraint", _) => {
                return Err(Error::syntax(format!("improper {what} name: {}", path.join("."))));
            }
            _ => {
                let name = schema.find_name(&path).ok_or_else(|| no_relation(&path.join(".")))?;
                let found = match schema.objects().relation(&name) {
                    None => "sequence",
                    Some(object) if matches!(object.part, Part::Index(..)) => "index",
                    Some(object) if schema.table_of(object).kind == TableKind::View => "view",
                    Some(_) => "table",
                };
                if found != what {
                    return Err(wrong_kind(
                        schema.split(&name).1,
                        &super::drop::with_article(what),
                    ));
                }
                Subject::Relation(name)
            }
        })
    }

    /// For something that is renamed.
    pub(super) fn move_comment(&mut self, old: &Subject, on: Subject) -> Result<()> {
        let Some(text) = self.schema.comment(old).map(str::to_owned) else { return Ok(()) };
        self.execute(&Record::comment(old).removal())?;
        self.put(&Record::comment(&on), &Comment { on, text })
    }

    /// Those on a table that is renamed, and on its parts.
    pub(super) fn move_comments_of(&mut self, old: &str, new: &str) -> Result<()> {
        for Comment { on, .. } in self.schema.clone().comments() {
            let mut moved = on.clone();
            if let Subject::Relation(name) | Subject::Column(name, _) | Subject::Constraint(name, _) =
                &mut moved
                && name.eq_ignore_ascii_case(old)
            {
                new.clone_into(name);
                self.move_comment(on, moved)?;
            }
        }
        Ok(())
    }

    /// Removes those on things that are gone.
    pub(super) fn drop_stray_comments(&mut self) -> Result<()> {
        if self.schema.comments().next().is_none() {
            return Ok(());
        }
        self.refresh()?;
        let schema = self.schema.clone();
        let mut strays = schema.comments().filter(|it| schema.address(&it.on).is_none());
        strays.try_for_each(|it| self.execute(&Record::comment(&it.on).removal()))
    }
}
