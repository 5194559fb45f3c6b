//! `CREATE INDEX` and `ALTER INDEX`.

use super::{Definer, columns, refusal, require_end, storage_options, wrong_kind};
use crate::lexer::{Reader, quote_name};
use crate::schema::{Index, Part, Table, free_name, no_relation, own_name};
use crate::types::Declared;
use crate::{Error, Result, Type, translate};

impl Definer<'_> {
    pub(super) fn create_index(&mut self, words: &mut Reader<'_>, is_unique: bool) -> Result<()> {
        if words.sees("concurrently") {
            return Err(Error::unsupported("CREATE INDEX CONCURRENTLY")
                .with_hint("Leave the word out. Readers never wait for an index to be built."));
        }
        let may_exist = words.eat("if not exists");
        let name = (!words.sees("on")).then(|| words.name()).transpose()?;
        words.expect("on")?;
        words.eat("only");
        let table = self.table(&words.path()?)?;
        if words.eat("using") && !words.eat("btree") {
            return Err(Error::unsupported(format!("an index USING {}", words.name()?)));
        }
        words.expect("(")?;
        let (labels, keys): (Vec<_>, _) =
            words.list(",", |it| read_key(it, &table))?.into_iter().unzip();
        if !words.eat(")") {
            return Err(refusal(words, "an index key with"));
        }
        words.eat("nulls distinct");
        storage_options(words)?;
        let truth = Some(Declared(Type::Bool, -1));
        let predicate =
            words.eat("where").then(|| translate::stored_expression(words.rest(), &table, truth));
        require_end(words, "CREATE INDEX")?;
        let stem = format!("{}_{}_idx", table.name, labels.join("_"));
        let name = name.unwrap_or_else(|| free_name(&stem, |name| self.schema.is_taken(name)));
        if let Err(error) = self.require_free(&name) {
            return self.skip_if(may_exist, error);
        }
        let index =
            Index { name, is_unique, keys, predicate: predicate.transpose()?, ..Index::default() };
        self.execute(&index.to_sql(&table.name))
    }

    pub(super) fn alter_index(&mut self, words: &mut Reader<'_>) -> Result<()> {
        let (may_lack, path) = (words.eat("if exists"), words.path()?);
        if !words.eat("rename to") {
            return Err(refusal(words, "ALTER INDEX"));
        }
        let (old, new, schema) = (own_name(&path)?, words.name()?, self.schema.clone());
        require_end(words, "ALTER INDEX")?;
        let Some(object) = schema.objects().relation(old) else {
            return self.skip_if(may_lack, no_relation(old));
        };
        self.require_free(&new)?;
        match (&object.part, schema.table_of(object)) {
            (Part::Index(_, Some(_)), table) => self.rename_constraint(table, old, new),
            (Part::Index(index, None), table) => {
                self.execute(&format!("DROP INDEX {}", quote_name(old)))?;
                self.execute(&Index { name: new, ..index.clone() }.to_sql(&table.name))
            }
            _ => Err(wrong_kind(old, "an index")),
        }
    }
}

/// A word for the index's name, the key in SQLite's dialect, and whether it descends.
fn read_key(words: &mut Reader<'_>, table: &Table) -> Result<(String, (String, bool))> {
    let (mut label, mut text) = ("expr".to_owned(), String::new());
    if !words.sees("(") {
        label = words.path()?.pop().unwrap_or_default();
        text.clone_from(&label);
    }
    let key = if words.sees("(") {
        translate::stored_expression(&format!("{text}({})", words.group()?), table, None)?
    } else {
        quote_name(&table.columns[table.require(&label)?].name)
    };
    if words.eat("collate") {
        columns::read_collation(words)?;
    }
    Ok((label, (key, words.eat_any(&["asc", "desc"]) == Some("desc"))))
}
