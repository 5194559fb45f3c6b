//! A statement as a client sent it, and as it is ready to run.
//!
//! Its *shape* is its text without its literals. Statements of one shape share a translation.

use std::sync::Arc;

use anabranch::budget::{self, Purpose};

use crate::command::Command;
use crate::lexer::{Kind, Syntax, Token, tokens};
use crate::translate::Translation;
use crate::{Error, Result, Type};

/// A longer statement is data spelled out, and will not come again.
const MAX_SHAPE_BYTES: usize = 16 << 10;
/// A chain of operators makes a tree as deep as it is long, and trees are dropped by recursion.
const MAX_CHAINED_TOKENS: usize = 10_000;

/// What it takes to split a script, for each statement and for each byte.
const BYTES_PER_STATEMENT: usize = 384;
const COPIES_OF_TEXT: usize = 3;

/// Splits a script. It is empty if there is only white space and comments.
pub fn parse(sql: &str) -> Result<Vec<Statement>> {
    if sql.contains('\0') {
        return Err(crate::types::text::holds_nul());
    }
    let mut literals = 0;
    let (mut statements, mut rest) = (Vec::new(), tokens(sql, Syntax::Postgres).peekable());
    while let Some(first) = rest.find(|token| !token.is(";")) {
        let bytes = COPIES_OF_TEXT * sql.len() + BYTES_PER_STATEMENT * statements.len();
        budget::require(Purpose::Work, bytes + literals * size_of::<[String; 2]>())?;
        let mut source = Source { shape: String::with_capacity(128), ..Source::default() };
        let (mut end, mut chains) = (first.start, Chains::default());
        for token in std::iter::once(first).chain(rest.by_ref().take_while(|it| !it.is(";"))) {
            chains.count(&token)?;
            source.add(&sql[end..token.start], &token)?;
            end = token.end();
        }
        source.text = sql[first.start..end].to_owned();
        if source.text.len() > MAX_SHAPE_BYTES {
            (source.shape, source.literals) = Default::default();
        }
        literals += source.literals.len();
        statements.push(Statement(Arc::new(source)));
    }
    Ok(statements)
}

/// Call it before parsing a statement, whose tokens and tree take far more than its text.
pub(crate) fn require_room_to_read(sql: &str) -> Result<()> {
    const BYTES_PER_TOKEN: usize = 512;
    /// `sqlparser` makes a token of each.
    const BYTES_PER_SPACE: usize = 256;
    if sql.len() <= MAX_SHAPE_BYTES {
        return Ok(());
    }
    let (count, length) = tokens(sql, Syntax::Postgres)
        .fold((0, 0), |(count, length), token| (count + 1, length + token.text.len()));
    let bytes = count * BYTES_PER_TOKEN + (sql.len() - length) * BYTES_PER_SPACE + 8 * length;
    Ok(budget::require(Purpose::Work, bytes)?)
}

/// How many tokens are chained in each open parenthesis.
#[derive(Default)]
struct Chains {
    starts: Vec<usize>,
    length: usize,
    set_operations: usize,
}

impl Chains {
    fn count(&mut self, token: &Token<'_>) -> Result<()> {
        match token.text {
            "(" | "[" => self.starts.push(self.length),
            ")" | "]" => self.length = self.starts.pop().unwrap_or(self.length) + 1,
            "," => self.length = self.starts.last().copied().unwrap_or(0),
            _ => self.length += 1,
        }
        let joins_queries = ["union", "except", "intersect", "minus"].iter().any(|it| token.is(it));
        self.set_operations += usize::from(joins_queries);
        if self.length + self.set_operations + self.starts.len() > MAX_CHAINED_TOKENS {
            return Err(Error::too_complex());
        }
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub struct Statement(pub(crate) Arc<Source>);

#[derive(Debug, Default)]
pub(crate) struct Source {
    pub text: String,
    /// What a conflict shows, if the user's text had other placeholders.
    pub written: Option<String>,
    /// Empty if it is not worth remembering.
    pub shape: String,
    pub literals: Vec<String>,
}

impl Source {
    /// For a query inside another statement.
    pub fn of(text: &str) -> Self {
        Self { text: text.to_owned(), ..Self::default() }
    }

    fn add(&mut self, gap: &str, token: &Token<'_>) -> Result<()> {
        if self.shape.len() > MAX_SHAPE_BYTES && token.kind != Kind::Unfinished {
            return Ok(());
        }
        self.shape += gap;
        let mark = match token.kind {
            Kind::Unfinished => return Err(Error::syntax("unterminated quote or comment")),
            Kind::String => 's',
            Kind::Number => match type_of_number(token.text) {
                Type::Int4 => '4',
                Type::Int8 => '8',
                _ => 'n',
            },
            _ => {
                self.shape += token.text;
                return Ok(());
            }
        };
        self.shape.extend(['\0', mark]);
        self.literals.push(token.content());
        Ok(())
    }
}

pub(crate) fn type_of_number(text: &str) -> Type {
    match text.parse::<i64>().map(i32::try_from) {
        Ok(Ok(_)) => Type::Int4,
        Ok(Err(_)) => Type::Int8,
        Err(_) => Type::Numeric,
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Column {
    pub name: String,
    pub kind: Type,
    /// PostgreSQL's `atttypmod`: -1, or the length or precision that was declared.
    pub modifier: i32,
    pub origin: Origin,
}

/// The OID of the table that a column is read straight from, and its number there. Otherwise zeros.
#[derive(Clone, Copy, Debug, Default, Eq)]
pub struct Origin(pub u32, pub i16);

/// A result has the same type wherever its columns come from.
impl PartialEq for Origin {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Column {
    pub(crate) fn text(name: &str) -> Self {
        Self { name: name.to_owned(), kind: Type::Text, modifier: -1, origin: Origin::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyFormat {
    Text,
    Csv,
    Binary,
}

/// What a `COPY` asks of the wire. Every option has its format's default filled in.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Copy {
    /// `FROM STDIN`, as opposed to `TO STDOUT`.
    pub is_in: bool,
    pub format: CopyFormat,
    pub delimiter: u8,
    pub null: String,
    pub header: bool,
    pub quote: u8,
    pub escape: u8,
    pub columns: Vec<Column>,
}

/// Cheap to clone.
#[derive(Clone, Debug)]
pub struct Prepared(pub(crate) Arc<Action>);

#[derive(Debug)]
pub(crate) enum Action {
    Run(Query),
    /// With the table's name.
    CopyIn(Vec<String>, Copy),
    CopyOut(Query, Copy),
    Declare {
        name: String,
        query: Query,
        holds: bool,
    },
    Explain(Explain),
    Command {
        command: Command,
        columns: Option<Vec<Column>>,
    },
}

#[derive(Debug)]
pub(crate) struct Explain {
    pub query: Query,
    pub analyzes: bool,
    pub columns: [Column; 1],
}

/// A query or a change of rows, translated for one schema.
#[derive(Clone, Debug)]
pub(crate) struct Query {
    pub source: Arc<Source>,
    /// The types that the client chose for its parameters.
    pub given: Arc<[Option<Type>]>,
    /// The schema's serial number.
    pub schema: u64,
    pub translation: Arc<Translation>,
    /// Whether it forks, merges or discards.
    pub changes_branches: bool,
}

impl Prepared {
    pub fn parameters(&self) -> &[Type] {
        match &*self.0 {
            Action::Run(query)
            | Action::Declare { query, .. }
            | Action::Explain(Explain { query, .. }) => &query.translation.parameters,
            _ => &[],
        }
    }

    /// `None` if it returns no rows, and for a `COPY`.
    pub fn columns(&self) -> Option<&[Column]> {
        match &*self.0 {
            Action::Run(query) => query.translation.columns.as_deref(),
            Action::Explain(explain) => Some(&explain.columns),
            Action::Command { columns, .. } => columns.as_deref(),
            _ => None,
        }
    }

    pub fn copy(&self) -> Option<&Copy> {
        match &*self.0 {
            Action::CopyIn(_, copy) | Action::CopyOut(_, copy) => Some(copy),
            _ => None,
        }
    }
}
