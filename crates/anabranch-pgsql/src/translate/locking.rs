//! `FOR UPDATE` and its like. The query names each row that it returns to the engine, which locks them.

use anabranch::dialect::{LockMode, WhenLocked};
use sqlparser::ast::{LockClause, LockType, NonBlock};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::Translator;
use super::parse::path;
use super::rows::{Output, Rows};
use super::term::Term;
use crate::functions::{ROW_LOCK_MODES, ROW_LOCK_OPTIONS};
use crate::lexer::{quote_name, quote_text};
use crate::schema::Table;
use crate::{Error, Result, Type};

/// In a lock's list of tables, it stands for `NO KEY` or `KEY`.
const WEAKER: &str = "\u{1}weaker";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Locking {
    #[default]
    None,
    Rows,
    /// For rows that cannot be told from the result, such as those under a view or an aggregate.
    Branch,
}

/// Something in `FROM` that a lock applies to.
pub(super) struct Lockable {
    pub relation: String,
    /// An ordinary table's name, and the SQL of what identifies its row.
    pub table: Option<(String, Vec<String>)>,
}

/// A table whose rows are locked. Their identities are at the end of the select list.
pub(super) struct Locked {
    table: String,
    identity: Vec<String>,
    mode: LockMode,
    when_locked: WhenLocked,
}

/// The columns that the engine knows a row by.
pub(super) fn identity(table: &Table) -> Vec<usize> {
    match table.primary_key() {
        [] => {
            (0..table.columns.len()).filter(|at| table.columns[*at].generated.is_none()).collect()
        }
        key => key.iter().filter_map(|name| table.position(name)).collect(),
    }
}

impl Lockable {
    pub fn of(relation: &str, table: &Table, alias: &str) -> Self {
        let column = |at: usize| format!("{alias}.{}", quote_name(&table.columns[at].name));
        let identity = identity(table).into_iter().map(column).collect();
        Self { relation: relation.to_owned(), table: Some((table.name.clone(), identity)) }
    }
}

/// The parser knows two strengths, and one table after `OF`. So the rest goes into that table's name.
pub(super) fn respell(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let keyword = |token: &TokenWithSpan| match &token.token {
        Token::Word(word) => word.keyword,
        _ => Keyword::NoKeyword,
    };
    if !tokens.iter().any(|token| keyword(token) == Keyword::FOR) {
        return tokens;
    }
    let tokens: Vec<_> =
        tokens.into_iter().filter(|it| !matches!(it.token, Token::Whitespace(_))).collect();
    let (mut result, mut rest) = (Vec::with_capacity(tokens.len()), &tokens[..]);
    while let Some((first, after)) = rest.split_first() {
        result.push(first.clone());
        rest = after;
        let words: Vec<_> = after.iter().take(3).map(keyword).collect();
        let skipped = match (keyword(first), &words[..]) {
            (Keyword::FOR, [Keyword::NO, Keyword::KEY, Keyword::UPDATE]) => 2,
            (Keyword::FOR, [Keyword::KEY, Keyword::SHARE, ..]) => 1,
            (Keyword::FOR, [Keyword::UPDATE | Keyword::SHARE, ..]) => 0,
            _ => continue,
        };
        result.push(rest[skipped].clone());
        rest = &rest[skipped + 1..];
        let mut names = Vec::from_iter((skipped > 0).then(|| Token::make_word(WEAKER, Some('"'))));
        let mut has_more = rest.first().is_some_and(|it| keyword(it) == Keyword::OF);
        while has_more && let [_, name, after @ ..] = rest {
            names.push(name.token.clone());
            (rest, has_more) = (after, after.first().is_some_and(|it| it.token == Token::Comma));
        }
        for (index, name) in names.into_iter().enumerate() {
            let before = if index == 0 { Token::make_keyword("OF") } else { Token::Period };
            result.extend([before, name].map(TokenWithSpan::wrap));
        }
    }
    result
}

fn place_of<T: PartialEq>(all: &[T], item: &T) -> String {
    all.iter().position(|it| it == item).unwrap_or(0).to_string()
}

impl Translator<'_> {
    /// For the `SELECT` whose `FROM` has just been translated. Its rows may be locked one by one
    /// unless it `is_folded`.
    pub(super) fn locked_tables(
        &mut self,
        clauses: &[LockClause],
        is_folded: bool,
    ) -> Result<Vec<Locked>> {
        let (lockable, mut locked) = (std::mem::take(&mut self.level().lockable), Vec::new());
        for clause in clauses {
            let mut names = clause.of.as_ref().map(path).unwrap_or_default();
            let is_weaker = names.first().is_some_and(|it| it == WEAKER);
            names.drain(..usize::from(is_weaker));
            let mode = match (&clause.lock_type, is_weaker) {
                (LockType::Update, false) => LockMode::Update,
                (LockType::Update, true) => LockMode::NoKeyUpdate,
                (LockType::Share, false) => LockMode::Share,
                (LockType::Share, true) => LockMode::KeyShare,
            };
            let when_locked = match clause.nonblock {
                None => WhenLocked::Wait,
                Some(NonBlock::Nowait) => WhenLocked::Fail,
                Some(NonBlock::SkipLocked) => WhenLocked::Skip,
            };
            if let Some(name) =
                names.iter().find(|name| lockable.iter().all(|it| it.relation != **name))
            {
                let message =
                    format!("relation \"{name}\" in FOR UPDATE clause not found in FROM clause");
                return Err(Error::new("42P01", message));
            }
            for item in
                lockable.iter().filter(|it| names.is_empty() || names.contains(&it.relation))
            {
                match item.table.clone().filter(|_| !is_folded) {
                    Some((table, identity)) => {
                        locked.push(Locked { table, identity, mode, when_locked })
                    }
                    None => self.lock_branch(std::slice::from_ref(clause))?,
                }
            }
        }
        self.locking =
            self.locking.max(if locked.is_empty() { Locking::None } else { Locking::Rows });
        Ok(locked)
    }

    pub(super) fn lock_branch(&mut self, clauses: &[LockClause]) -> Result<()> {
        self.locking = if clauses.is_empty() { self.locking } else { Locking::Branch };
        clauses.iter().find_map(|it| it.nonblock.as_ref()).map_or(Ok(()), |option| {
            Err(Error::unsupported(format!(
                "{option} on a view, a subquery, a set operation or grouped rows"
            ))
            .with_hint("Put the locking clause in the query that reads the table."))
        })
    }

    fn lock_call(&self, function: &str, locked: &Locked, identity: &[String]) -> Result<String> {
        let (mode, option) = (
            place_of(ROW_LOCK_MODES, &locked.mode),
            place_of(ROW_LOCK_OPTIONS, &locked.when_locked),
        );
        self.internal(
            function,
            Type::Bool,
            &[&[quote_text(&locked.table), mode, option], identity].concat(),
        )
    }

    /// Adds to a `WHERE` what `SKIP LOCKED` asks, which comes before any `LIMIT`.
    pub(super) fn skipping(
        &self,
        filter: Option<String>,
        locked: &[Locked],
    ) -> Result<Option<String>> {
        let skipping = locked.iter().filter(|it| it.when_locked == WhenLocked::Skip);
        let tests = skipping.map(|it| self.lock_call("#is_row_free", it, &it.identity));
        let all: Vec<_> = filter.map(Ok).into_iter().chain(tests).collect::<Result<_>>()?;
        Ok((!all.is_empty()).then(|| all.join(" AND ")))
    }

    pub(super) fn list_identities(rows: &mut Rows, locked: &[Locked]) {
        let output =
            |sql: &String| Output { name: String::new(), term: Term::new(sql, Type::Text) };
        rows.outputs.extend(locked.iter().flat_map(|it| &it.identity).map(output));
    }

    /// `rows` is the whole query, with its limit.
    pub(super) fn lock_rows(&mut self, mut rows: Rows, locked: &[Locked]) -> Result<Rows> {
        if locked.is_empty() {
            return Ok(rows);
        }
        // It keeps SQLite from moving the calls inside, to rows that are not returned.
        if !std::mem::replace(&mut rows.is_limited, true) {
            rows.tail += " LIMIT -1";
        }
        let (mut rows, mut calls) = (self.wrap(&rows)?, Vec::new());
        for table in locked.iter().rev() {
            let outputs = rows.outputs.split_off(rows.outputs.len() - table.identity.len());
            let identity: Vec<_> = outputs.into_iter().map(|it| it.term.sql).collect();
            calls.insert(0, self.lock_call("#lock_row", table, &identity)?);
        }
        // A query around this one must not filter or join the rows before they are named.
        rows.tail += &format!(" WHERE {} LIMIT -1 OFFSET 0", calls.join(" AND "));
        Ok(Rows { is_limited: true, ..rows })
    }
}
