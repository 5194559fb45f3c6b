//! An expression in the schema that SQLite cannot compute by itself.
//!
//! It is stored as `pg_expression('$1 * 1.075', 'numeric(19,2)', '["numeric(8,2)"]', price)`: the text in
//! PostgreSQL's dialect, the type of the result, the types of the columns, and the columns. Being
//! arguments, the columns follow a rename. No function's id is in it, so it outlasts a release.

use std::mem::{replace, take};

use sqlparser::ast::Expr;

use super::term::Term;
use super::{Translator, parse};
use crate::functions::collation_of;
use crate::lexer::{Syntax, quote_text, tokens};
use crate::types::Declared;
use crate::{Error, Result, Type};

const CALLEES: [&str; 2] = anabranch::dialect::EXPRESSION_FUNCTIONS;

#[derive(Default)]
pub(super) struct Portable {
    pub text: String,
    /// `None` for the key of an index.
    pub result: Option<Declared>,
    /// One for each argument, and then the enums that the text names.
    pub types: Vec<Option<Declared>>,
    /// In SQLite's dialect.
    pub arguments: Vec<String>,
    pub is_volatile: bool,
}

fn write_type(declared: Option<Declared>) -> String {
    let Some(declared @ Declared(kind, modifier)) = declared else { return "any".into() };
    let brackets = if kind.element().is_some() { "[]" } else { "" };
    match kind.definition() {
        Some(definition) => format!("{}{brackets}", definition.description),
        // `character` alone has a length of 1.
        None if kind.facts().kind == Type::Bpchar && modifier < 0 => format!("bpchar{brackets}"),
        None => declared.to_string(),
    }
}

fn read_type(text: &str) -> Result<Option<Declared>> {
    match Type::from_argument(&text.into()) {
        Some(kind) => Ok(Some(Declared(kind, -1))),
        None => (text != "any").then(|| Declared::parse(text)).transpose(),
    }
}

/// SQLite's text for a stored call, with `?1` and so on for its columns.
pub(crate) fn stored_query([text, result, types]: [&str; 3]) -> Result<String> {
    Portable::new(text, result, types)?.to_query()
}

impl Portable {
    fn new(text: &str, result: &str, types: &str) -> Result<Self> {
        let types: Vec<String> = serde_json::from_str(types)
            .map_err(|_| Error::invalid("the types of a stored expression must be a JSON array"))?;
        let types = types.iter().map(|it| read_type(it)).collect::<Result<_>>()?;
        Ok(Self { text: text.to_owned(), result: read_type(result)?, types, ..Self::default() })
    }

    /// `None` unless it is one such call, perhaps in parentheses or with a collation.
    pub fn read(stored: &str) -> Option<Self> {
        let mut all = tokens(stored, Syntax::Sqlite).skip_while(|token| token.is("("));
        let callee = all.next().filter(|token| CALLEES.iter().any(|name| token.is(name)))?;
        let inside: Vec<_> = all.by_ref().skip(1).take_while(|token| !token.is(")")).collect();
        let parts: Vec<_> = inside.iter().filter(|token| !token.is(",")).collect();
        let [text, result, types, columns @ ..] = &parts[..] else { return None };
        if all.find(|token| !token.is(")")).is_some_and(|token| !token.is("collate")) {
            return None;
        }
        Some(Self {
            arguments: columns.iter().map(|token| token.text.to_owned()).collect(),
            is_volatile: callee.is(CALLEES[1]),
            ..Self::new(&text.content(), &result.content(), &types.content()).ok()?
        })
    }

    pub fn to_sql(&self) -> String {
        let types = serde_json::Value::from_iter(self.types.iter().copied().map(write_type));
        let head =
            [&self.text, &write_type(self.result), &types.to_string()].map(|it| quote_text(it));
        let arguments = [&head[..], &self.arguments].concat().join(", ");
        format!("{}({arguments})", CALLEES[usize::from(self.is_volatile)])
    }

    /// The text, with the columns in their places.
    pub fn original(&self) -> String {
        let (mut text, mut copied) = (String::new(), 0);
        for token in tokens(&self.text, Syntax::Postgres) {
            let number = token.text.strip_prefix('$').and_then(|it| it.parse::<usize>().ok());
            if let Some(column) = number.and_then(|it| self.arguments.get(it.wrapping_sub(1))) {
                text = text + &self.text[copied..token.start] + column;
                copied = token.end();
            }
        }
        text + &self.text[copied..]
    }

    pub fn to_query(&self) -> Result<String> {
        let parameters: Vec<_> =
            (1..=self.types.len()).map(|number| format!("?{number}")).collect();
        Ok(format!("SELECT {}", Translator::default().portable(self, &parameters)?.sql))
    }
}

impl Translator<'_> {
    /// The call's expression over these columns. It sees nothing of the statement around it.
    pub(super) fn portable(&mut self, call: &Portable, columns: &[String]) -> Result<Term> {
        let expr = parse::expression(&call.text)?;
        let inputs =
            columns.iter().zip(&call.types).map(|(sql, it)| self.column_value(sql.clone(), *it));
        let inputs = inputs.collect::<Result<_>>()?;
        self.definition.enums = call.types.iter().flatten().map(|declared| declared.0).collect();
        let outside = (
            take(&mut self.levels),
            take(&mut self.slots.places),
            replace(&mut self.definition.inputs, inputs),
        );
        let term = self.inlining(true, |this| this.defined(&expr, call.result));
        (self.levels, self.slots.places, self.definition.inputs) = outside;
        term
    }

    /// SQLite uses an index on an expression only if a query spells it alike. So if an index has this
    /// operand of a comparison, the term gets that spelling.
    pub(super) fn as_indexed(&mut self, expr: &Expr, term: Term) -> Result<Term> {
        let is_plain = collation_of(term.kind).is_none() && term.kind.definition().is_none();
        let can_serve = is_plain && term.sql.contains("pg_call(") && !term.sql.contains("SELECT ");
        let (true, Ok(schema)) = (can_serve && self.level().clause == "WHERE", self.schema())
        else {
            return Ok(term);
        };
        let keys = schema.tables().flat_map(|table| &table.indexes).flat_map(|index| &index.keys);
        let mut written_out = None;
        for mut call in keys.filter_map(|key| Portable::read(&key.0)) {
            let Some(columns) = self.columns_in(&term, &call.arguments) else { continue };
            let Ok(indexed) = self.portable(&call, &columns) else { continue };
            // Writing the literals out ties the translation to them, so it waits for a likely match.
            if indexed.sql.split(',').next() != term.sql.split(',').next() {
                continue;
            }
            if written_out.is_none() {
                written_out = Some(self.inlining(true, |this| this.expression(expr))?.sql);
            }
            if written_out.as_ref() == Some(&indexed.sql) {
                call.arguments = columns;
                return Ok(Term { sql: call.to_sql(), ..term });
            }
        }
        Ok(term)
    }

    /// The columns with these names, if the term reads them all.
    fn columns_in(&mut self, term: &Term, names: &[String]) -> Option<Vec<String>> {
        let fields = &self.level().fields;
        let find = |name: &String| {
            let name = tokens(name, Syntax::Sqlite).next()?.content();
            let named = fields.iter().filter(|field| field.name == name);
            let mut columns = named.map(|field| field.term.key.as_ref().unwrap_or(&field.term.sql));
            columns.find(|sql| term.sql.contains(*sql)).cloned()
        };
        names.iter().map(find).collect()
    }
}
