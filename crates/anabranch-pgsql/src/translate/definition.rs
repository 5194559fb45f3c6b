//! The expressions in a table's definition: defaults, checks, generated columns and indexes.
//!
//! Each computes what it would in a query. If that takes none of our functions or collations, it is
//! stored in SQLite's own spelling. Otherwise it is stored as a [`Portable`] call.

use sqlparser::ast::{Expr, Ident};
use sqlparser::tokenizer::{Location, Span};

use super::from::Source;
use super::portable::Portable;
use super::stock::lacks;
use super::term::Term;
use super::{Translator, parse, stock};
use crate::functions::key_collation;
use crate::lexer::{Kind, Syntax, quote_name, tokens};
use crate::schema::{Attribute, Table};
use crate::types::Declared;
use crate::{Error, Result, Type};

const TRUTH: Option<Declared> = Some(Declared(Type::Bool, -1));

/// What the translator knows and learns of such an expression.
#[derive(Default)]
pub(super) struct Definition {
    /// What `$1` and so on stand for.
    pub inputs: Vec<Term>,
    pub reads_clock: bool,
    /// The types that a cast can name beside PostgreSQL's own, and those that one has named.
    pub enums: Vec<Type>,
    named_enums: Vec<Type>,
    /// Where each column is named.
    columns: Vec<(Span, String)>,
}

impl Definition {
    pub fn note_column(&mut self, path: &[&Ident]) {
        if let (Some(first), Some(last)) = (path.first(), path.last()) {
            self.columns.push((first.span.union(&last.span), parse::name(last)));
        }
    }

    pub fn find_type(&mut self, written: &str) -> Result<Declared> {
        Declared::parse(written).or_else(|unknown| {
            let is_name = |kind| matches!(kind, Kind::Word | Kind::QuotedName);
            let names = tokens(written, Syntax::Postgres).filter(|token| is_name(token.kind));
            let path: Vec<_> = names
                .map(|it| {
                    if it.kind == Kind::Word { it.text.to_ascii_lowercase() } else { it.content() }
                })
                .collect();
            let mut definitions = self.enums.iter().filter_map(|kind| kind.definition());
            let found =
                definitions.find(|it| path == [&*it.name] || path == [&*it.schema, &*it.name]);
            let kind = Type::Enum(found.ok_or(unknown)?);
            self.named_enums.push(kind);
            Ok(Declared(if written.ends_with(']') { kind.array() } else { kind }, -1))
        })
    }
}

/// An expression that has been translated, and what was learned on the way.
struct Translated {
    term: Term,
    is_volatile: bool,
    definition: Definition,
}

fn over_table(
    expr: &Expr,
    table: &Table,
    is_stock: bool,
    wanted: Option<Declared>,
) -> Result<Translated> {
    let mut translator = Translator { is_stock, ..Translator::default() };
    translator.slots.inlines = true;
    let types = table.columns.iter().map(|column| column.declared).chain([wanted]).flatten();
    translator.definition.enums = types.map(|declared| declared.0).collect();
    let Source { fields, .. } =
        Source { sql: String::new(), fields: translator.fields(table, "")? }
            .named(&table.name, None)?;
    let term = translator.inside(fields, |this| this.defined(expr, wanted))?;
    let is_volatile = translator.volatile_calls > 0 || translator.definition.reads_clock;
    Ok(Translated { term, is_volatile, definition: translator.definition })
}

fn needs_dialect(sql: &str) -> bool {
    tokens(sql, Syntax::Sqlite)
        .any(|token| token.kind == Kind::Word && token.text.starts_with("pg_"))
}

fn without_parentheses(sql: &str) -> String {
    sql.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).unwrap_or(sql).to_owned()
}

/// The parser counts lines and characters from 1.
fn offsets(text: &str) -> impl Iterator<Item = (Location, usize)> {
    let mut next = Location::new(1, 1);
    text.char_indices().chain([(text.len(), ' ')]).map(move |(offset, character)| {
        let Location { line, column } = next;
        next = if character == '\n' {
            Location::new(line + 1, 1)
        } else {
            Location::new(line, column + 1)
        };
        (Location::new(line, column), offset)
    })
}

fn portable(
    text: &str,
    table: &Table,
    result: Option<Declared>,
    found: Translated,
) -> Result<Portable> {
    let Definition { mut columns, named_enums, .. } = found.definition;
    columns.sort_by_key(|(span, _)| span.start);
    columns.dedup();
    let (mut call, mut copied) =
        (Portable { result, is_volatile: found.is_volatile, ..Portable::default() }, 0);
    let mut offsets = offsets(text);
    for (span, name) in columns {
        let column = &table.columns[table.position(&name).ok_or_else(|| lacks("a whole row"))?];
        let argument = quote_name(&column.name);
        let index = call.arguments.iter().position(|it| *it == argument).unwrap_or_else(|| {
            call.arguments.push(argument);
            call.types.push(column.declared);
            call.arguments.len() - 1
        });
        let mut offset = |place| offsets.find(|it| it.0 == place).map(|it| it.1);
        let (start, end) = offset(span.start).zip(offset(span.end)).ok_or_else(|| lacks(text))?;
        // A quoted name can touch the word before it.
        let gap = if text[..start].ends_with(char::is_alphanumeric) { " " } else { "" };
        let after = if text[end..].starts_with(char::is_alphanumeric) { " " } else { "" };
        call.text += &format!("{}{gap}${}{after}", &text[copied..start], index + 1);
        copied = end;
    }
    call.text += &text[copied..];
    call.types.extend(named_enums.into_iter().map(|kind| Some(Declared(kind, -1))));
    // What cannot be computed from the columns alone is refused now, and not at the first row.
    call.to_query().map(|_| call)
}

/// Whether the catalog's text for a default that is stored as `plain` would equal the written one.
/// Migration tools compare the two, without the conversion to the column's type.
fn reads_back(text: &str, expr: &Expr, plain: &str, wanted: Declared) -> bool {
    let own = || over_table(expr, &Table::default(), false, None).ok().map(|it| it.term.kind);
    if stock::original_default(plain) != plain {
        return match stock::kind_of_now(plain) {
            None => own() == Some(Type::Uuid),
            Some(kind @ (Type::Date | Type::Time)) => own() == Some(kind),
            Some(_) => true,
        };
    }
    let number = |text: &str| text.trim_matches(['\'', '(', ')']).parse::<f64>().ok();
    wanted.0 != Type::Numeric || number(text).is_none_or(|it| number(plain) == Some(it))
}

fn stored(text: &str, table: &Table, wanted: Option<Declared>, is_default: bool) -> Result<String> {
    let expr = parse::expression(text)?;
    let found = over_table(&expr, table, false, wanted)?;
    if found.is_volatile && !is_default {
        let message = "functions in a check, a generated column or an index must be immutable";
        return Err(
            Error::new("42P17", message).with_detail(format!("The result of {text} can change."))
        );
    }
    let collation = key_collation(found.term.kind).filter(|_| wanted.is_none());
    let is_exact = |sql: &String| {
        (!needs_dialect(&found.term.sql) || stock::original_default(sql) != sql)
            && wanted.is_none_or(|wanted| !is_default || reads_back(text, &expr, sql, wanted))
    };
    let sql =
        match over_table(&expr, table, true, wanted).map(|it| it.term.sql).ok().filter(is_exact) {
            Some(plain) if collation.is_some() => plain,
            Some(plain) => without_parentheses(&plain),
            None => portable(text, table, wanted, found)?.to_sql(),
        };
    Ok(sql + &collation.map(|name| format!(" COLLATE {name}")).unwrap_or_default())
}

/// An expression over the table's columns. `wanted` is `None` for the key of an index.
pub(crate) fn stored_expression(
    text: &str,
    table: &Table,
    wanted: Option<Declared>,
) -> Result<String> {
    stored(text, table, wanted, false)
}

pub(crate) fn stored_default(text: &str, declared: Declared) -> Result<String> {
    stored(text, &Table::default(), Some(declared), true)
}

/// A stored expression in PostgreSQL's dialect. One in SQLite's own spelling comes back as it is.
pub(crate) fn original_expression(stored: &str) -> String {
    let stored = anabranch::dialect::unrounded(stored);
    Portable::read(stored)
        .map_or_else(|| stock::original_default(stored).to_owned(), |call| call.original())
}

/// For a table whose columns' types have changed. A default has a table without columns.
pub(crate) fn translated_again(
    old: &str,
    table: &Table,
    wanted: Option<Declared>,
) -> Result<String> {
    let again = stored(&original_expression(old), table, wanted, table.columns.is_empty());
    // SQLite's own spelling is not always PostgreSQL's too.
    again.or_else(
        |error| if Portable::read(old).is_some() { Err(error) } else { Ok(old.to_owned()) },
    )
}

/// An expression over the table's columns that is computed once.
pub(crate) fn assigned_expression(text: &str, table: &Table, wanted: Declared) -> Result<String> {
    Ok(over_table(&parse::expression(text)?, table, false, Some(wanted))?.term.sql)
}

/// The predicate of `ON CONFLICT`. SQLite finds a partial index by its text, so it is spelled as that was.
pub(super) fn predicate(expr: &Expr, table: &Table) -> Result<String> {
    let exact = over_table(expr, table, false, TRUTH)?.term.sql;
    let means_the_same = |stored: &&String| {
        let original =
            Portable::read(stored).and_then(|call| parse::expression(&call.original()).ok());
        original.is_some_and(|it| {
            over_table(&it, table, false, TRUTH).is_ok_and(|it| it.term.sql == exact)
        })
    };
    match table.indexes.iter().filter_map(|index| index.predicate.as_ref()).find(means_the_same) {
        Some(stored) => Ok(stored.clone()),
        None => Ok(over_table(expr, table, true, TRUTH).map_or(exact, |it| it.term.sql)),
    }
}

/// Whether an `INSERT` must write this default out, so that it has the transaction's time.
pub(super) fn is_written_out(default: &str) -> bool {
    stock::kind_of_now(default).is_some()
        || Portable::read(default).is_some_and(|call| call.is_volatile)
}

impl Translator<'_> {
    /// As a column of the wanted type holds it or, without one, as an index does.
    pub(super) fn defined(&mut self, expr: &Expr, wanted: Option<Declared>) -> Result<Term> {
        let term = self.in_clause("a table's definition", |this| this.expression(expr))?;
        match wanted {
            None if term.known() == Some(Type::Numeric) && !self.is_stock => {
                Ok(Term::new(self.numeric_key("#equal", term)?, Type::Numeric))
            }
            _ => self.assign(term, wanted, "the result"),
        }
    }

    pub(super) fn default_of(&mut self, column: &Attribute) -> Result<String> {
        let Some(stored) = &column.default else { return Ok("NULL".into()) };
        if let Some(kind) = stock::kind_of_now(stored) {
            return Ok(self.now(kind).sql);
        }
        match Portable::read(stored).filter(|call| call.is_volatile) {
            Some(call) => Ok(self.portable(&call, &[])?.sql),
            None => Ok(format!("({stored})")),
        }
    }
}
