//! The shell's own commands, which start with a dot.

use std::ops::ControlFlow;

use anabranch::{Error, Result, Value};

use super::Shell;
use crate::commands::branches;
use crate::output::text;

const HELP: &str = "\
.tables          List the tables and views
.schema [TABLE]  Show the CREATE statements of everything, or of one table
.branches        Show the branches as a tree
.branch [NAME]   Show the branch, or switch to another
.help            Show this
.quit            Leave, as Ctrl-D does

A * in the prompt marks an open transaction. Ctrl-C stops a statement, or drops the one being typed.
Checkpoints are in agent.threads, agent.checkpoints, agent.messages and agent.writes.
History is in system.branches, system.commits and system.tags.";

const SELECT_TABLES: &str = r"
    SELECT name, type FROM pragma_table_list
    WHERE type != 'shadow' AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY name";

const SELECT_SCHEMA: &str = r"
    SELECT sql FROM sqlite_schema
    WHERE sql NOT NULL AND name NOT LIKE 'sqlite\_%' ESCAPE '\'
        AND tbl_name NOT IN (SELECT name FROM pragma_table_list WHERE type = 'shadow')
        AND (?1 IS NULL OR ?1 COLLATE NOCASE IN (name, tbl_name))
    ORDER BY rowid";

pub fn is_command(entry: &str) -> bool {
    entry.trim_start().starts_with('.')
}

impl Shell<'_> {
    pub(super) fn dot_command(&mut self, entry: &str) -> Result<ControlFlow<()>> {
        // A semicolon is a habit by now.
        let entry = entry.trim_end_matches([';', ' ']);
        let parts = entry.split_once(char::is_whitespace);
        match parts.map_or((entry, None), |(command, rest)| (command, Some(rest.trim()))) {
            (".quit" | ".exit", None) => return Ok(ControlFlow::Break(())),
            (".help", None) => self.out.line(HELP),
            (".tables", None) => {
                self.out.rows(self.session.connection.execute(SELECT_TABLES, ())?, self.format)
            }
            (".schema", table) => self.print_schema(table),
            (".branches", None) => branches::print(self.db, self.format, self.out),
            (".branch", None) => self.out.line(&self.session.place),
            (".branch", Some(name)) => self.session.switch_to(self.db.branch(name)?),
            _ => Err(Error::invalid(format!("{entry:?} is not a command; .help lists them"))),
        }?;
        Ok(ControlFlow::Continue(()))
    }

    fn print_schema(&mut self, table: Option<&str>) -> Result<()> {
        let found = self.session.connection.execute(SELECT_SCHEMA, [table])?.rows;
        if let Some(table) = table.filter(|_| found.is_empty()) {
            return Err(Error::not_found(format!("there is no table {table:?}")));
        }
        for value in found.iter().flatten() {
            if let Value::Text(sql) = value {
                let sql = format!("{sql};").replace('\t', "    ");
                sql.lines().try_for_each(|line| self.out.line(text::escape(line)))?;
            }
        }
        Ok(())
    }
}
