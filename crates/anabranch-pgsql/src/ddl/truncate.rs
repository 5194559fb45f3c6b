//! `TRUNCATE`.

use sqlparser::ast::{CascadeOption, TruncateIdentityOption};

use super::sequence_options::Options;
use super::words::refuse;
use super::{Definer, Words};
use crate::lexer::quote_name;
use crate::schema::Table;
use crate::translate::parse::path;
use crate::{Error, Result};

impl Definer<'_> {
    pub(super) fn truncate(&mut self, words: &mut Words<'_>) -> Result<()> {
        let written = words.parse_truncate()?;
        words.require_end("TRUNCATE")?;
        let is_foreign =
            written.if_exists || written.partitions.is_some() || written.on_cluster.is_some();
        refuse(&[(is_foreign, "IF EXISTS, PARTITION or ON CLUSTER in TRUNCATE")])?;
        let tables = written.table_names.iter().map(|target| self.table(&path(&target.name)));
        let mut tables = tables.collect::<Result<Vec<_>>>()?;
        let restarts = written.identity == Some(TruncateIdentityOption::Restart);
        let cascade = written.cascade == Some(CascadeOption::Cascade);
        let (schema, mut statements) = (self.schema.clone(), Vec::new());
        let mut next = 0;
        while let Some(table) = tables.get(next).cloned() {
            next += 1;
            for (child, ..) in schema.references_to(&table.name) {
                if tables.iter().any(|listed| listed.name == child.name) {
                    continue;
                }
                if !cascade {
                    let message = "cannot truncate a table referenced in a foreign key constraint";
                    return Err(Error::new("0A000", message).with_detail(format!(
                        "Table \"{}\" references \"{}\".",
                        child.own_name(),
                        table.own_name()
                    )));
                }
                self.notice(format!("truncate cascades to table \"{}\"", child.own_name()));
                tables.push(child.clone());
            }
            statements.extend(emptying(&table, restarts));
        }
        self.without_references(statements)?;
        let restart = Options { restart: Some(None), ..Options::default() };
        let stored = schema.sequences().filter(|sequence| restarts && !sequence.is_key);
        let mut owned = stored.filter(|it| tables.iter().any(|table| it.belongs_to(&table.name)));
        owned.try_for_each(|sequence| self.change_sequence(sequence, &restart))
    }
}

pub(super) fn emptying(table: &Table, restarts: bool) -> Vec<String> {
    let name = quote_name(&table.name);
    let has_ids = table.generated_key().is_some();
    if !(restarts && has_ids) {
        return vec![format!("DELETE FROM {name}")];
    }
    // Only a new table gets a new counter.
    let again = [format!("DROP TABLE {name}"), table.recreation()];
    again.into_iter().chain(table.dependents()).collect()
}
