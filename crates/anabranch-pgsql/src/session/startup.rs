//! What a client asks for as it connects: a branch, and settings.

use anabranch::{Connection, Database, ErrorKind, Point};

use super::Event;
use crate::settings::Settings;
use crate::{Error, Result, functions};

/// A database's name as a branch and a point in its history.
pub(super) fn split_name(database: &str) -> (&str, Option<Point>) {
    database.split_once('@').map_or((database, None), |(name, point)| (name, Some(point.into())))
}

pub(super) fn lacks(db: &Database, branch: &str) -> bool {
    db.branch(branch).is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

pub(super) fn connect(db: &Database, database: &str) -> Result<Connection> {
    let (name, point) = match split_name(database) {
        // Tools connect there to create and drop databases. They get a view that cannot be written.
        ("postgres", None) if lacks(db, "postgres") => ("main", Some("main".into())),
        named => named,
    };
    let branch = db.branch(name)?;
    let mut connection = match point {
        Some(point) => branch.at(point)?.connect()?,
        None => branch.connect()?,
    };
    connection.extend(functions::extension())?;
    Ok(connection)
}

pub(super) fn settings(
    mut settings: Settings,
    parameters: &[(String, String)],
) -> Result<(Settings, Vec<Event>)> {
    let (mut assignments, mut events) = (Vec::new(), Vec::new());
    for (name, value) in parameters {
        match name.as_str() {
            "user" | "database" | "replication" => {}
            "options" => assignments.extend(options(value)?),
            _ => assignments.push((name.clone(), value.clone())),
        }
    }
    for (name, value) in assignments {
        match settings.set(&name, Some(&value), false) {
            // Some drivers always send their machine's zone, and then use the one they are told.
            Err(error) if name.eq_ignore_ascii_case("timezone") => {
                events.push(Event::Warning(error))
            }
            outcome => outcome?,
        }
    }
    settings.finish_startup();
    Ok((settings, events))
}

/// Reads `-c name=value` and `--name=value`. A backslash keeps the space that follows it.
fn options(text: &str) -> Result<Vec<(String, String)>> {
    let text = text.replace("\\ ", "\0");
    let (mut words, mut assignments) = (text.split_whitespace(), Vec::new());
    while let Some(word) = words.next() {
        let assignment = match word {
            "-c" => words.next(),
            _ => word.strip_prefix("--").or(word.strip_prefix("-c")),
        };
        let (name, value) = (assignment.and_then(|it| it.split_once('=')))
            .ok_or_else(|| Error::unsupported(format!("the startup option {word}")))?;
        assignments.push((name.replace('-', "_"), value.replace('\0', " ")));
    }
    Ok(assignments)
}
