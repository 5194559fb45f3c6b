//! `SET CONSTRAINTS`. SQLite checks a deferred key only at the commit, so we look earlier when asked.

use super::{Session, Status};
use crate::schema::{ForeignKey, Rule, Table};
use crate::{Error, Result};

/// Whether a row breaks the table's foreign key that starts with this column and has this parent.
const IS_BROKEN: &str = "SELECT 1 FROM pragma_foreign_key_check(?1) WHERE fkid IN
    (SELECT id FROM pragma_foreign_key_list(?1)
     WHERE seq = 0 AND \"from\" = ?2 COLLATE NOCASE AND \"table\" = ?3 COLLATE NOCASE) LIMIT 1";

fn deferred_keys(table: &Table) -> impl Iterator<Item = (&str, &ForeignKey)> {
    table.constraints.iter().filter_map(|constraint| match &constraint.rule {
        Rule::ForeignKey(key) if key.is_deferred => Some((&*constraint.name, key)),
        _ => None,
    })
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
                if !is_immediate && deferred_keys(table).all(|key| key.0 != name) {
                    let message = format!("constraint \"{name}\" is not deferrable");
                    return Err(
                        Error::new("42809", message).with_hint("Declare it INITIALLY DEFERRED.")
                    );
                }
                names.push(table.beside(name));
            }
        }
        self.settings.set_constraints(names, is_immediate);
        self.check_immediate_keys()
    }

    pub(super) fn check_immediate_keys(&mut self) -> Result<()> {
        if !self.settings.has_immediate_keys() || !self.connection.has_broken_keys()? {
            return Ok(());
        }
        for table in self.schema()?.tables() {
            for (name, key) in deferred_keys(table) {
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
