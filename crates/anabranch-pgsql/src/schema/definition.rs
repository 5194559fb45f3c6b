//! Reading the definitions in SQLite's schema. SQLite has accepted them, so they are well formed.

use super::table::IDENTITIES;
use super::{Attribute, ForeignKey, Identity, Index, Rule, Table, TableKind};
use crate::Result;
use crate::lexer::{Reader, Syntax, Token};
use crate::types::Declared;

const CONSTRAINT_WORDS: &[&str] = &["constraint", "primary", "unique", "check", "foreign"];
const COLUMN_WORDS: &[&str] =
    &["not", "null", "default", "collate", "references", "generated", "as", ","];

/// It has no columns if SQLite must be asked for them.
pub(super) fn table(name: &str, kind: &str, sql: &str) -> Table {
    let words = &mut Reader::new(sql, Syntax::Sqlite);
    let mut table = Table { name: name.to_owned(), sql: sql.to_owned(), ..Table::default() };
    if kind == "view" {
        super::view::read(words, &mut table);
    } else if words.sees("create virtual") {
        table.kind = TableKind::Virtual;
    } else if read_table(words, &mut table).is_err() {
        (table.is_opaque, table.columns) = (true, Vec::new());
    }
    table
}

type Rules = Vec<(Option<String>, Rule)>;

fn read_table(words: &mut Reader<'_>, table: &mut Table) -> Result<()> {
    words.until(|token| token.is("("));
    words.expect("(")?;
    let mut rules = Rules::new();
    while !words.eat(")") {
        let mut column = None;
        if !CONSTRAINT_WORDS.iter().any(|word| words.sees(word)) {
            column = Some(read_column(words)?);
        }
        while !words.eat(",") && !words.sees(")") {
            table.is_opaque |= !read_clause(words, column.as_mut(), &mut rules)?;
        }
        table.columns.extend(column);
    }
    table.options = words.rest().to_owned();
    rules.retain(|(name, _)| name.as_deref() != Some(super::table::ID_RANGE));
    rules.into_iter().for_each(|(name, rule)| table.add_constraint(name, rule));
    let has_rowid = !table.options.to_ascii_lowercase().contains("rowid");
    let key = table.primary_key().to_vec();
    for column in &mut table.columns {
        let is_key = key.iter().any(|name| name.eq_ignore_ascii_case(&column.name));
        if is_key && key.len() == 1 && has_rowid && column.type_name.eq_ignore_ascii_case("integer")
        {
            column.identity.get_or_insert(Identity::Rowid);
        }
        column.not_null |= is_key && (column.identity.is_some() || !has_rowid);
    }
    Ok(())
}

fn read_column(words: &mut Reader<'_>) -> Result<Attribute> {
    let name = words.name()?;
    let ends =
        |token: &Token<'_>| CONSTRAINT_WORDS.iter().chain(COLUMN_WORDS).any(|it| token.is(it));
    let mut column = Attribute::new(&name, words.until(ends));
    let note = words.gap().trim().strip_prefix("/* ").and_then(|it| it.strip_suffix(" */"));
    if let Some((kind, how)) = note.and_then(|note| note.split_once(' '))
        && let Some(&(identity, _)) = IDENTITIES.iter().find(|(_, words)| *words == how)
    {
        (column.identity, column.declared) = (Some(identity), Declared::parse(kind).ok());
    }
    Ok(column)
}

/// False if the clause has a part that is not kept.
fn read_clause(
    words: &mut Reader<'_>,
    column: Option<&mut Attribute>,
    rules: &mut Rules,
) -> Result<bool> {
    let name = words.eat("constraint").then(|| words.name()).transpose()?;
    let mut is_kept = true;
    let mut columns = |words: &mut Reader<'_>| match &column {
        Some(column) => Ok(vec![column.name.clone()]),
        None => read_names(words, &mut is_kept),
    };
    let rule = if words.eat("primary key") {
        Rule::PrimaryKey(columns(words)?)
    } else if words.eat("unique") {
        Rule::Unique(columns(words)?)
    } else if words.eat("check") {
        Rule::Check(words.group()?.to_owned())
    } else if words.eat("foreign key") || words.sees("references") {
        let columns = columns(words)?;
        Rule::ForeignKey(read_references(words, columns)?)
    } else {
        return match column {
            Some(column) => read_property(words, column),
            None => words.take().map(|_| false),
        };
    };
    rules.push((name, rule));
    Ok(is_kept)
}

fn read_property(words: &mut Reader<'_>, column: &mut Attribute) -> Result<bool> {
    if words.eat("not null") {
        column.not_null = true;
    } else if words.eat("default") {
        column.default = Some(if words.sees("(") {
            words.group()?.to_owned()
        } else {
            let sign = words.eat_any(&["-", "+", "x"]).unwrap_or("");
            let token = words.take()?;
            // Here SQLite reads a name as text.
            let is_name = token.kind == crate::lexer::Kind::QuotedName;
            if is_name {
                crate::lexer::quote_text(&token.content())
            } else {
                sign.to_owned() + token.text
            }
        });
    } else if words.eat("collate") {
        column.collation = Some(words.name()?);
    } else if words.eat_any(&["generated always as", "as"]).is_some() {
        let expression = words.group()?.to_owned();
        column.generated =
            Some((expression, words.eat_any(&["stored", "virtual"]) == Some("stored")));
    } else if words.eat_any(&["null", "asc", "autoincrement"]).is_none() {
        return words.take().map(|_| false);
    }
    Ok(true)
}

fn read_names(words: &mut Reader<'_>, is_kept: &mut bool) -> Result<Vec<String>> {
    words.expect("(")?;
    let names = words.list(",", |words| {
        let name = words.name()?;
        while words.eat_any(&["asc", "autoincrement"]).is_some() {}
        *is_kept &= words.until(|token| token.is(",")).is_empty();
        Ok(name)
    })?;
    words.expect(")").map(|()| names)
}

fn read_references(words: &mut Reader<'_>, columns: Vec<String>) -> Result<ForeignKey> {
    words.expect("references")?;
    let mut key = ForeignKey { columns, table: words.name()?, ..ForeignKey::default() };
    if words.sees("(") {
        key.referred = read_names(words, &mut true)?;
    }
    while let Some(event) = words.eat_any(&["on update", "on delete"]) {
        let action =
            words.eat_any(&["SET NULL", "SET DEFAULT", "CASCADE", "RESTRICT", "NO ACTION"]);
        let slot = if event == "on update" { &mut key.on_update } else { &mut key.on_delete };
        *slot = action.filter(|action| *action != "NO ACTION").map(str::to_owned);
    }
    key.is_deferred = words.eat("deferrable initially deferred");
    Ok(key)
}

pub(super) fn index(name: String, sql: String) -> Index {
    let words = &mut Reader::new(&sql, Syntax::Sqlite);
    let is_unique = words.sees("create unique");
    words.until(|token| token.is("("));
    words.eat("(");
    let keys = words.list(",", |words| {
        let key = words.until(|token| [",", "asc", "desc"].iter().any(|word| token.is(word)));
        Ok((key.to_owned(), words.eat_any(&["asc", "desc"]) == Some("desc")))
    });
    let predicate = words.eat(") where").then(|| words.rest().to_owned());
    Index { name, is_unique, keys: keys.unwrap_or_default(), predicate, sql: sql.clone() }
}
