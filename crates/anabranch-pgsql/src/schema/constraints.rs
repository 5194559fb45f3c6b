//! SQLite's words for a broken constraint, turned into PostgreSQL's.

use super::{Rule, Schema, Table};
use crate::{Error, catalog};

impl Schema {
    /// `target` is the table that the statement writes.
    pub fn explain(&self, error: Error, target: Option<&str>) -> Error {
        let Some((_, subject)) = error.message.split_once(" constraint failed") else {
            return error;
        };
        let subject = subject.trim_start_matches([':', ' ']).to_owned();
        if subject == super::column::ID_RANGE {
            let message = "the table has used the largest id of its key's type";
            return Error::new("2200H", message).with_hint("Alter the key's type to bigint.");
        }
        let target = target.and_then(|name| self.get(name));
        let tables = || target.into_iter().chain(self.tables());
        let qualified = |table: &Table, column: &str| format!("{}.{column}", table.name);
        let found = match error.code {
            "23505" => tables().find_map(|table| {
                let (name, columns) = unique_key(table, &subject)?;
                let message = format!("duplicate key value violates unique constraint \"{name}\"");
                Some((
                    table,
                    message,
                    Some(name),
                    None,
                    Some(format!("Key ({columns}) already exists.")),
                ))
            }),
            "23502" => tables().find_map(|table| {
                let column =
                    table.columns.iter().find(|it| qualified(table, &it.name) == subject)?;
                let message = format!(
                    "null value in column \"{}\" of relation \"{}\" violates not-null constraint",
                    column.name,
                    table.own_name()
                );
                Some((table, message, None, Some(column.name.clone()), None))
            }),
            "23514" => tables().find_map(|table| {
                let check = table.constraints.iter().find(|it| {
                    matches!(&it.rule, Rule::Check(sql) if *sql == subject || it.name == subject)
                })?;
                let message = format!(
                    "new row for relation \"{}\" violates check constraint \"{}\"",
                    table.own_name(),
                    check.name
                );
                Some((table, message, Some(check.name.clone()), None, None))
            }),
            // SQLite does not say which key it was.
            "23503" => target.map(|table| {
                let message = format!(
                    "the change of table \"{}\" violates a foreign key constraint",
                    table.own_name()
                );
                (table, message, None, None, None)
            }),
            _ => None,
        };
        let Some((table, message, constraint, column, detail)) = found else { return error };
        error.edit(|report| {
            (report.table, report.message) = (Some(table.own_name().to_owned()), message);
            (report.constraint, report.column, report.detail) = (constraint, column, detail);
        })
    }
}

/// The name and the columns of the key that SQLite describes as `t.a, t.b` or `index 'name'`.
fn unique_key(table: &Table, subject: &str) -> Option<(String, String)> {
    let keys = table.constraints.iter().filter_map(|it| Some((&it.name, it.rule.key()?.to_vec())));
    let shown = |(sql, _): &(String, bool)| match table.key_position(sql) {
        Some(at) => table.columns[at].name.clone(),
        None => catalog::operand(table, sql),
    };
    let indexes = table.indexes.iter().filter(|index| index.is_unique);
    let indexes = indexes.map(|index| (&index.name, index.keys.iter().map(shown).collect()));
    keys.chain(indexes).find_map(|(name, columns): (_, Vec<String>)| {
        let qualified: Vec<_> = columns.iter().map(|it| format!("{}.{it}", table.name)).collect();
        (qualified.join(", ").eq_ignore_ascii_case(subject) || subject == format!("index '{name}'"))
            .then(|| (table.own_part(name).to_owned(), columns.join(", ")))
    })
}
