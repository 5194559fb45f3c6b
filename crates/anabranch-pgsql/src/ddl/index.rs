//! `CREATE INDEX` and `ALTER INDEX`.

use sqlparser::ast::{CreateIndex, Expr, IndexColumn, OrderBySort};

use super::words::refuse;
use super::{Definer, Words, columns};
use crate::catalog::operator_class;
use crate::functions::key_collation;
use crate::lexer::quote_name;
use crate::schema::{Attribute, Index, Subject, Table, free_name};
use crate::translate::parse::{name, path, unnested};
use crate::types::Declared;
use crate::{Error, Result, Type, translate};

impl Definer<'_> {
    /// Readers never wait for an index to be built, so `CONCURRENTLY` changes nothing.
    pub(super) fn create_index(&mut self, words: &mut Words<'_>, is_unique: bool) -> Result<()> {
        let written = words.parse_create_index(is_unique)?;
        let table = self.table(&path(&written.table_name))?;
        let method = method(&written)?;
        let (mut index, mut labels) = (Index { is_unique, ..Index::default() }, Vec::new());
        for key in &written.columns {
            labels.push(add_key(&mut index, key, &table, &method)?);
        }
        index.note.method = Some(method).filter(|method| method != "btree");
        if let Some(predicate) = &written.predicate {
            let truth = Some(Declared(Type::Bool, -1));
            index.predicate =
                Some(translate::stored_expression(&predicate.to_string(), &table, truth)?);
        }
        let stem = format!("{}_{}_idx", table.name, labels.join("_"));
        index.name = match written.name.as_ref().map(path).as_deref() {
            None => free_name(&stem, |name| self.schema.is_taken(name)),
            Some([name]) => table.beside(name),
            Some(_) => return Err(Error::syntax("syntax error at or near \".\"")),
        };
        if let Err(error) = self.require_free(&index.name) {
            return self.skip_if(written.if_not_exists, error);
        }
        if index.note.is_empty_index() {
            let name = table.own_part(&index.name);
            self.notice(format!("the gin index \"{name}\" is recorded, but makes no query faster"));
        }
        self.execute(&index.to_sql(&table.name))
    }

    /// `index` is `None` for that of a constraint.
    pub(super) fn alter_index(
        &mut self,
        words: &mut Words<'_>,
        table: &Table,
        old: &str,
        index: Option<&Index>,
    ) -> Result<()> {
        if !words.eat("rename to") {
            return Err(words.refusal("ALTER INDEX"));
        }
        let new = words.name()?;
        let name = table.beside(&new);
        self.require_free(&name)?;
        let Some(index) = index else {
            return self.rename_constraint(table, table.own_part(old), new);
        };
        self.execute(&format!("DROP INDEX {}", quote_name(old)))?;
        self.move_comment(&Subject::Relation(old.into()), Subject::Relation(name.clone()))?;
        self.execute(&Index { name, ..index.clone() }.to_sql(&table.name))
    }
}

/// Refuses the clauses that we cannot honour. A B-tree finds all that a hash or a range index does.
fn method(index: &CreateIndex) -> Result<String> {
    let method = index.using.as_ref().map_or("btree".into(), |it| it.to_string().to_lowercase());
    let is_fill_factor =
        |option: &&Expr| option.to_string().to_lowercase().starts_with("fillfactor");
    if let Some(option) = index.with.iter().find(|it| !is_fill_factor(it)) {
        return Err(Error::unsupported(format!("the storage parameter {option}")));
    }
    refuse(&[
        (
            !matches!(&*method, "btree" | "hash" | "brin" | "gin"),
            &format!("an index USING {method}"),
        ),
        (index.unique && method != "btree", &format!("a unique index USING {method}")),
        (!index.include.is_empty(), "an index with INCLUDE"),
        (index.nulls_distinct == Some(false), "NULLS NOT DISTINCT"),
        (
            index.r#async || !index.index_options.is_empty() || !index.alter_options.is_empty(),
            "an index option of another dialect",
        ),
    ])?;
    Ok(method)
}

/// An index key that is a column.
pub(super) fn column_key(column: &Attribute, is_unique: bool) -> String {
    let collation = key_collation(column.shown().0).filter(|_| is_unique);
    quote_name(&column.name) + &collation.map_or(String::new(), |it| format!(" COLLATE {it}"))
}

/// Gives a word for the index's name.
fn add_key(index: &mut Index, key: &IndexColumn, table: &Table, method: &str) -> Result<String> {
    let (mut expr, at) = (unnested(&key.column.expr), index.keys.len());
    if let Expr::Collate { expr: inner, collation } = expr {
        columns::require_collation(collation)?;
        expr = unnested(inner);
    }
    let computed = || translate::stored_expression(&expr.to_string(), table, None);
    let (label, sql) = match expr {
        Expr::Identifier(own) => {
            (name(own), column_key(&table.columns[table.require(&name(own))?], index.is_unique))
        }
        Expr::Function(call) => (path(&call.name).pop().unwrap_or_default(), computed()?),
        _ => ("expr".into(), computed()?),
    };
    // Text is ordered by its bytes anyway, which is all that the pattern classes ask for.
    if let Some(class) = key.operator_class.as_ref().and_then(|it| path(it).pop()) {
        let is_default = operator_class(method, &class).ok_or_else(|| {
            Error::unsupported(format!("the operator class {class} for an index USING {method}"))
        })?;
        index.note.classes.extend((!is_default).then_some((at, class)));
    }
    let descends = key.column.options.sort == Some(OrderBySort::Desc);
    index
        .note
        .moved_nulls
        .extend((key.column.options.nulls_first == Some(!descends)).then_some(at));
    index.keys.push((sql, descends));
    Ok(label)
}
