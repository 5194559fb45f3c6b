//! The statements that a call cannot run, because it has no wire, ends by itself, or is a model's.

use anabranch::dialect::Rules;
use anabranch::workspace::Access;

use crate::command::Command;
use crate::lexer::{Syntax, tokens};
use crate::statement::Action;
use crate::translate::Verb;
use crate::{Error, Prepared, Result, Statement};

fn refused(message: &str) -> Error {
    Error::new("0A000", message)
}

pub(super) fn would_end_with_the_call() -> Error {
    refused(
        "a setting, a cursor or a temporary table would end with this call; use connect() to keep it",
    )
}

pub(super) fn several_statements() -> Error {
    Error::syntax("this call takes one statement; run several as a script")
}

pub(super) fn unfinished_script() -> Error {
    Error::new("25000", "the script ended before its COMMIT, so that transaction was rolled back")
}

pub(super) fn is_query(prepared: &Prepared) -> bool {
    matches!(&*prepared.0, Action::Run(query) if matches!(query.translation.verb, Verb::Select))
}

/// For a statement that is all of its call.
pub(super) fn check_alone(statement: &Statement, rules: Rules) -> Result<()> {
    if !rules.is_one_call || rules.confinement.is_some() {
        return Ok(());
    }
    match Command::parse(&statement.0.text)? {
        Some(Command::Begin { .. } | Command::Commit { .. } | Command::Rollback { .. }) => {
            Err(refused("this call commits by itself; use connect() for a longer transaction"))
        }
        Some(Command::Set { .. } | Command::Declare { .. }) => Err(would_end_with_the_call()),
        _ => Ok(()),
    }
}

pub(super) fn check(statement: &Statement, prepared: &Prepared, rules: Rules) -> Result<()> {
    if prepared.copy().is_some() {
        return Err(refused("COPY needs the Postgres protocol; use executemany or a query"));
    }
    if let Action::Command { command, .. } = &*prepared.0
        && matches!(command, Command::CreateDatabase { .. } | Command::DropDatabase { .. })
        && rules.is_in_workspace
    {
        return Err(refused(
            "a workspace cannot fork or discard a branch, since that could not be undone with its node",
        ));
    }
    let Some(limits) = rules.confinement else { return Ok(()) };
    let words = || tokens(&statement.0.text, Syntax::Postgres);
    let defines = matches!(&*prepared.0, Action::Command { command: Command::Define { .. }, .. })
        && words()
            .next()
            .is_some_and(|it| ["create", "alter", "drop"].iter().any(|verb| it.is(verb)));
    // Its rows would not be counted.
    let writes_inside_with =
        words().zip(words().skip(1)).zip(words().skip(2)).any(|((a, b), c)| {
            (a.is("as") || a.is("materialized"))
                && b.is("(")
                && ["insert", "update", "delete"].iter().any(|verb| c.is(verb))
        });
    let changes_rows = matches!(&*prepared.0, Action::Run(_)) && !is_query(prepared);
    Err(refused(match limits.access {
        Access::Read if changes_rows || writes_inside_with || prepared.columns().is_none() => {
            "only a query can run here, and this statement is not one"
        }
        Access::Read => return Ok(()),
        _ if writes_inside_with => "a write inside WITH cannot run here; make each write by itself",
        _ if changes_rows => return Ok(()),
        Access::Schema if defines => return Ok(()),
        Access::Schema => "only INSERT, UPDATE, DELETE, CREATE, ALTER and DROP can run here",
        _ => "only INSERT, UPDATE and DELETE can run here",
    }))
}
