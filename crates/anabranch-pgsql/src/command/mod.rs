//! The statements that are about the session, the transaction or the branches, and are not
//! translated. Whatever follows the clauses that are read here is refused.

mod copy;
mod database;
mod set;

use anabranch::dialect::is_administration;

use self::set::{modes, set, setting, value};
use crate::lexer::{Kind, Reader, Syntax};
use crate::{Copy, Error, Result};

/// Settings and their values. `None` is the default.
pub(crate) type Assignments = Vec<(String, Option<String>)>;

#[derive(Debug)]
pub(crate) enum Command {
    /// With its tag, and the settings that its modes stand for.
    Begin(&'static str, Assignments),
    Commit {
        chain: bool,
    },
    Rollback {
        chain: bool,
    },
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    Set {
        tag: &'static str,
        assignments: Assignments,
        is_local: bool,
    },
    /// No names stand for `ALL`.
    SetConstraints {
        names: Vec<Vec<String>>,
        is_immediate: bool,
    },
    ResetAll,
    /// `None` is `ALL`, here and below.
    Show(Option<String>),
    Deallocate(Option<String>),
    Discard(&'static str),
    Unlisten,
    CreateDatabase {
        name: String,
        template: Option<String>,
    },
    DropDatabase {
        name: String,
        if_exists: bool,
    },
    Declare {
        name: String,
        query: String,
        holds: bool,
    },
    Fetch {
        name: String,
        motion: Motion,
        is_move: bool,
    },
    Close(Option<String>),
    Lock(Vec<Vec<String>>),
    /// `VACUUM` or `ANALYZE`.
    Tidy {
        tag: &'static str,
        analyzes: bool,
        tables: Vec<Vec<String>>,
    },
    /// Its columns are not known yet.
    Copy(Copy, CopySubject),
    /// `GRANT` and the like, which the engine reads itself. With its tag.
    Administer(String, String),
    /// A change of the schema, or a `TRUNCATE`. It is translated once it has the lock.
    Define(String),
}

#[derive(Debug)]
pub(crate) enum CopySubject {
    Query(String),
    Table(Vec<String>, Vec<String>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Motion {
    /// So many rows, backward if negative.
    Rows(i64),
    Absolute(i64),
    Relative(i64),
}

const QUERIES: &[&str] =
    &["select", "insert", "update", "delete", "with", "values", "table", "explain"];
const UNSUPPORTED: &[&str] = &[
    "call",
    "checkpoint",
    "cluster",
    "do",
    "execute",
    "import",
    "listen",
    "load",
    "merge",
    "notify",
    "prepare",
    "reassign",
    "refresh",
    "reindex",
    "security",
];

impl Command {
    /// `None` for a query or a change of rows.
    pub fn parse(sql: &str) -> Result<Option<Self>> {
        let word = &sql[..sql.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(sql.len())];
        if sql.starts_with('(') || QUERIES.iter().any(|verb| word.eq_ignore_ascii_case(verb)) {
            return Ok(None);
        }
        let (verb, words) = (word.to_ascii_lowercase(), &mut Reader::new(sql, Syntax::Postgres));
        if is_administration(sql) {
            let noun = if matches!(&*verb, "create" | "drop") { " ROLE" } else { "" };
            return Ok(Some(Self::Administer(verb.to_ascii_uppercase() + noun, sql.to_owned())));
        }
        let unexpected = words.unexpected();
        if !words.eat(&verb) {
            return Err(unexpected);
        }
        let command = match verb.as_str() {
            "begin" => {
                words.eat_any(&["work", "transaction"]);
                Self::Begin("BEGIN", modes(words, "")?)
            }
            "start" if words.eat("transaction") => {
                Self::Begin("START TRANSACTION", modes(words, "")?)
            }
            "commit" | "end" | "rollback" | "abort" => ending(words, &verb)?,
            "savepoint" => Self::Savepoint(words.name()?),
            "release" => Self::Release(savepoint(words)?),
            "set" => set(words)?,
            "reset" if words.eat("all") => Self::ResetAll,
            "reset" => Self::Set {
                tag: "RESET",
                assignments: vec![(setting(words)?, None)],
                is_local: false,
            },
            "show" => Self::Show((!words.eat("all")).then(|| setting(words)).transpose()?),
            "deallocate" => {
                words.eat("prepare");
                Self::Deallocate(name_or_all(words)?)
            }
            "discard" => {
                let what = words.eat_any(&["ALL", "PLANS", "SEQUENCES", "TEMP", "TEMPORARY"]);
                let what = what.ok_or_else(|| words.unexpected())?;
                Self::Discard(what.strip_suffix("ORARY").unwrap_or(what))
            }
            "unlisten" => words.take().map(|_| Self::Unlisten)?,
            "create" if words.eat("database") => database::create(words)?,
            "drop" if words.eat("database") => {
                let (if_exists, name) = (words.eat("if exists"), words.name()?);
                // A branch is discarded whoever is connected to it.
                words.eat_any(&["with ( force )", "( force )"]);
                Self::DropDatabase { name, if_exists }
            }
            "declare" => declare(words)?,
            "fetch" | "move" => {
                let motion = motion(words)?;
                words.eat_any(&["from", "in"]);
                Self::Fetch { name: words.name()?, motion, is_move: verb == "move" }
            }
            "close" => Self::Close(name_or_all(words)?),
            "lock" => {
                words.eat("table");
                let tables = words.list(",", Reader::path)?;
                // The branch's one lock is at least as strong as any mode.
                if words.eat("in") {
                    words.until(|token| token.is("mode"));
                    words.expect("mode")?;
                }
                Self::Lock(tables)
            }
            "vacuum" | "analyze" | "analyse" => {
                let analyzes = verb != "vacuum" || words.eat("analyze");
                let is_named = words.peek().is_some_and(|it| it.kind != Kind::Sign)
                    && !["full", "freeze", "verbose"].iter().any(|option| words.sees(option));
                let tables = if is_named { words.list(",", Reader::path)? } else { Vec::new() };
                Self::Tidy {
                    tag: if verb == "vacuum" { "VACUUM" } else { "ANALYZE" },
                    analyzes,
                    tables,
                }
            }
            "copy" => copy::parse(words)?,
            "create" | "alter" | "drop" | "truncate" | "comment" => {
                return Ok(Some(Self::Define(sql.to_owned())));
            }
            _ if UNSUPPORTED.contains(&verb.as_str()) => {
                return Err(Error::unsupported(verb.to_ascii_uppercase()));
            }
            _ => return Err(unexpected),
        };
        match words.rest() {
            "" => Ok(Some(command)),
            rest => Err(Error::unsupported(format!("{} ... {rest}", verb.to_ascii_uppercase()))),
        }
    }

    /// Whether a failed transaction takes it.
    pub fn ends_failure(&self) -> bool {
        matches!(self, Self::Commit { .. } | Self::Rollback { .. } | Self::RollbackTo(_))
    }
}

fn name_or_all(words: &mut Reader<'_>) -> Result<Option<String>> {
    (!words.eat("all")).then(|| words.name()).transpose()
}

fn savepoint(words: &mut Reader<'_>) -> Result<String> {
    words.eat("savepoint");
    words.name()
}

fn ending(words: &mut Reader<'_>, verb: &str) -> Result<Command> {
    words.eat_any(&["work", "transaction"]);
    if verb == "rollback" && words.eat("to") {
        return Ok(Command::RollbackTo(savepoint(words)?));
    }
    let chain = words.eat_any(&["and chain", "and no chain"]) == Some("and chain");
    Ok(match verb {
        "commit" | "end" => Command::Commit { chain },
        _ => Command::Rollback { chain },
    })
}

fn declare(words: &mut Reader<'_>) -> Result<Command> {
    let name = words.name()?;
    if words.sees("binary") {
        return Err(Error::unsupported("DECLARE BINARY"));
    }
    while words.eat_any(&["asensitive", "insensitive", "no scroll", "scroll"]).is_some() {}
    words.expect("cursor")?;
    let holds = words.eat_any(&["with hold", "without hold"]) == Some("with hold");
    words.expect("for")?;
    Ok(Command::Declare { name, query: words.rest().to_owned(), holds })
}

fn motion(words: &mut Reader<'_>) -> Result<Motion> {
    let ways = ["next", "prior", "first", "last", "absolute", "relative", "forward", "backward"];
    let way = words.eat_any(&ways);
    let count = if words.eat("all") {
        i64::MAX
    } else if words.peek().is_some_and(|token| matches!(token.kind, Kind::Number | Kind::Sign)) {
        crate::Type::Int8.integer(&value(words)?.into())?
    } else {
        1
    };
    Ok(match way {
        Some("first") => Motion::Absolute(1),
        Some("last") => Motion::Absolute(-1),
        Some("absolute") => Motion::Absolute(count),
        Some("relative") => Motion::Relative(count),
        Some("prior" | "backward") => Motion::Rows(count.saturating_neg()),
        _ => Motion::Rows(count),
    })
}
