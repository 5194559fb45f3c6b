//! Reading a stored `CREATE TRIGGER` for a merge or an erasure. They must work for every trigger that
//! SQLite has stored, so this reads tokens and not the tree.

use super::cursor::Cursor;
use super::tokens::tokens;

/// `BEGIN` can also be a name, but then none of these words follows it.
const BODY_STARTS: &[&str] = &[
    "begin delete",
    "begin insert",
    "begin replace",
    "begin select",
    "begin update",
    "begin values",
    "begin with",
];

/// One statement of a trigger's body. Names are in lower case.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct TriggerStep {
    /// The table that it writes. `None` for a query.
    pub table: Option<String>,
    /// Those that an `INSERT` lists.
    pub columns: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TriggerEvent {
    Insert,
    Update,
    Delete,
}

/// None of the three words can be a name unless it is quoted, so the first is the event.
pub(crate) fn trigger_event(sql: &str) -> TriggerEvent {
    match tokens(sql).find(|token| token.is_any(&["insert", "update", "delete"])) {
        Some(word) if word.is("insert") => TriggerEvent::Insert,
        Some(word) if word.is("update") => TriggerEvent::Update,
        _ => TriggerEvent::Delete,
    }
}

pub(crate) fn trigger_steps(sql: &str) -> Vec<TriggerStep> {
    let (cursor, mut steps) = (&mut Cursor::new(sql), Vec::new());
    cursor.until(&["on"]);
    cursor.until(BODY_STARTS);
    while cursor.take().is_some() && !cursor.sees("end") {
        let mut step = TriggerStep::default();
        if cursor.eat_any(&["insert", "replace", "update", "delete"]).is_some() {
            cursor.eat("or").then(|| cursor.take());
            cursor.eat_any(&["into", "from"]);
            let name = cursor.name();
            let name = if cursor.eat(".") { cursor.name() } else { name };
            step.table = Some(name.to_ascii_lowercase());
            cursor.eat("as").then(|| cursor.take());
            cursor.list(|cursor| step.columns.push(cursor.name().to_ascii_lowercase()));
        }
        steps.push(step);
        cursor.until(&[";"]);
    }
    steps
}

/// The statement that makes a temporary copy of a stored trigger.
pub(crate) fn temporary_trigger(sql: &str) -> String {
    let after_create = tokens(sql).next().map_or(0, |create| create.end());
    format!("CREATE TEMP {}", &sql[after_create..])
}

/// What follows `CREATE TRIGGER name`. SQLite stores no `IF NOT EXISTS` and no schema there.
pub(crate) fn trigger_after_name(sql: &str) -> &str {
    &sql[tokens(sql).nth(2).map_or(0, |name| name.end())..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_are_found_among_names_that_are_keywords() {
        let sql = "CREATE TRIGGER begin update of begin on begin when new.begin begin
            update or replace replace set a = ';'; select case when 1 then 2 end;
            insert into \"A\"\"b\" (rowid, [x y], rowid) values (1, 2, 3); delete from ignore; end";
        rusqlite::Connection::open_in_memory()
            .and_then(|db| db.execute_batch(&format!("create table begin (begin); {sql}")))
            .unwrap();
        let steps = trigger_steps(sql);
        let tables: Vec<_> = steps.iter().map(|step| step.table.as_deref()).collect();
        assert_eq!(tables, [Some("replace"), None, Some("a\"b"), Some("ignore")]);
        assert_eq!(steps[2].columns, ["rowid", "x y", "rowid"]);
    }
}
