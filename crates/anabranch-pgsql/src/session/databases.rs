//! `CREATE DATABASE` and `DROP DATABASE`, which fork and discard branches.

use anabranch::dialect::SEPARATE_DATABASE;
use anabranch::{Branch, ErrorKind, ForkOptions, quote_identifier};

use super::{Event, Session, startup};
use crate::types::text::plain;
use crate::{Error, Result};

/// Views and virtual tables come first. The latter take their own tables with them.
const RELATIONS: &str = "SELECT type, name FROM main.sqlite_schema
    WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*' ORDER BY rootpage";

fn drop_everything(branch: &Branch) -> anabranch::Result<()> {
    let mut connection = branch.connect()?;
    connection.execute("BEGIN IMMEDIATE", ())?;
    let relations = connection.execute(RELATIONS, ())?.rows;
    connection.without_references(|connection| {
        relations.iter().try_for_each(|row| {
            let (kind, name) = (plain(&row[0]), quote_identifier(&plain(&row[1])));
            connection.execute(&format!("DROP {kind} IF EXISTS {name}"), ()).map(drop)
        })
    })?;
    let marker = quote_identifier(SEPARATE_DATABASE);
    connection.execute(&format!("CREATE VIEW {marker} AS SELECT 'true' AS definition"), ())?;
    connection.commit().map(drop)
}

impl Session {
    /// Without a template, it is a fork of `main` that has dropped all it had.
    pub(super) fn create_database(&mut self, name: &str, template: Option<&str>) -> Result<()> {
        self.require_no_transaction("CREATE DATABASE")?;
        let is_empty = |name: &str| {
            matches!(name, "template0" | "template1") && startup::lacks(&self.db, name)
        };
        let template = template.filter(|name| !is_empty(name));
        let (parent, at) = startup::split_name(template.unwrap_or("main"));
        let options = ForkOptions { name: Some(name.into()), at, ttl: None };
        let fork = self.db.branch(parent)?.fork_with(options)?;
        if template.is_none() {
            drop_everything(&fork).or_else(|error| fork.discard().and(Err(error)))?;
        }
        Ok(())
    }

    pub(super) fn drop_database(&mut self, name: &str, if_exists: bool) -> Result<()> {
        self.require_no_transaction("DROP DATABASE")?;
        if name == startup::split_name(self.settings.database()).0 {
            return Err(Error::new("55006", "cannot drop the currently open database"));
        }
        match self.db.branch(name).and_then(|branch| branch.discard()) {
            Err(error) if if_exists && error.kind() == ErrorKind::NotFound => {
                let message = format!("database \"{name}\" does not exist, skipping");
                self.events.push(Event::Notice(Error::new("00000", message)));
                Ok(())
            }
            outcome => Ok(outcome?),
        }
    }
}
