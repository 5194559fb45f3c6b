//! `SET CONSTRAINTS`. SQLite checks a deferred key only at the commit, so we look earlier when asked.

use super::{Session, Status};
use crate::schema::{ForeignKey, Rule, Table};
use crate::{Error, Result};

/// Whether a row breaks the table's foreign key that starts with this column and has this parent.
const IS_BROKEN: &str = "SELECT 1 FROM pragma_foreign_key_check(?1) WHERE fkid IN
    (SELECT id FROM pragma_foreign_key_list(?1)
     WHERE seq = 0 AND \"from\" = ?2 COLLATE NOCASE AND \"table\" = ?3 COLLATE NOCASE) LIMIT 1";

fn deferrable_keys(table: &Table) -> impl Iterator<Item = (&str, &ForeignKey)> {
    table.constraints.iter().filter_map(|constraint| match &constraint.rule {
        Rule::ForeignKey(key) if key.is_deferrable => Some((&*constraint.name, key)),
        _ => None,
    })
}

/// SQLite fixes the time of a key's check when the table is made.
fn cannot_defer(name: &str) -> Error {
    Error::unsupported(format!("deferring constraint \"{name}\", which is INITIALLY IMMEDIATE,"))
        .with_hint("Declare it INITIALLY DEFERRED.")
}

impl Session {
    /// No paths stand for `ALL`.
    pub(super) fn set_constraints(
        &mut self,
        paths: &[Vec<String>],
        is_immediate: bool,
    ) -> Result<()> {
        if self.status() == Status::Idle {
            self.warn("25P01", "SET CONSTRAINTS can only be used in transaction blocks");
        }
        let (schema, mut names) = (self.schema()?, Vec::new());
        for path in paths {
            let name = &path[path.len() - 1];
            let owners = |stored: &str| {
                let has_it = |it: &&Table| {
                    it.beside(name) == stored && it.constraints.iter().any(|it| it.name == *name)
                };
                Some(schema.tables().filter(has_it).collect::<Vec<_>>()).filter(|it| !it.is_empty())
            };
            let missing = || Error::new("42704", format!("constraint \"{name}\" does not exist"));
            for table in schema.search(path, owners).ok_or_else(missing)? {
                match deferrable_keys(table).find(|key| key.0 == name) {
                    None if !is_immediate => {
                        let message = format!("constraint \"{name}\" is not deferrable");
                        return Err(Error::new("42809", message));
                    }
                    Some((_, key)) if !is_immediate && !key.is_deferred => {
                        return Err(cannot_defer(name));
                    }
                    _ => names.push(table.beside(name)),
                }
            }
        }
        // Only a warning, since the transaction may never touch such a key.
        if paths.is_empty()
            && !is_immediate
            && let Some((name, _)) =
                schema.tables().flat_map(deferrable_keys).find(|key| !key.1.is_deferred)
        {
            self.warn("01000", &cannot_defer(name).message);
        }
        self.settings.set_constraints(names, is_immediate);
        self.check_immediate_keys()
    }

    pub(super) fn check_immediate_keys(&mut self) -> Result<()> {
        if !self.settings.has_immediate_keys() || !self.connection.has_broken_keys()? {
            return Ok(());
        }
        for table in self.schema()?.tables() {
            for (name, key) in deferrable_keys(table).filter(|key| key.1.is_deferred) {
                let arguments = [&*table.name, &key.columns[0], &key.table];
                if self.settings.is_immediate(&table.beside(name))
                    && !self.connection.execute(IS_BROKEN, arguments)?.rows.is_empty()
                {
                    let table = table.own_name();
                    let message = format!(
                        "a row of table \"{table}\" violates foreign key constraint \"{name}\""
                    );
                    let place = (Some(table.to_owned()), Some(name.to_owned()));
                    return Err(
                        Error::new("23503", message).edit(|it| (it.table, it.constraint) = place)
                    );
                }
            }
        }
        Ok(())
    }
}
