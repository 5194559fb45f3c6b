//! An ordinary SQLite database with the data of a snapshot, for patches to be applied to.

use anabranch::{Dialect, Diff, Result, Snapshot, Value, quote_identifier as quote};
use rusqlite::types::Value as Cell;
use rusqlite::{Connection, params_from_iter};

type Query<'a> = &'a dyn Fn(&str) -> Vec<Vec<Value>>;

const OBJECTS: &str = "select type, name, sql from sqlite_schema
    where sql not null and name not like 'sqlite%'
    and name not in (select name from pragma_table_list where type = 'shadow')";

pub struct Plain(pub Connection);

fn text(value: &Value) -> &str {
    let Value::Text(text) = value else { panic!("{value} is no text") };
    text
}

/// The columns to copy, which in a search index include the rowid.
fn columns(query: Query<'_>, table: &str, sql: &str) -> Vec<String> {
    let select =
        format!("select name from pragma_table_xinfo({}) where not hidden", Value::from(table));
    let rowid = sql.contains("fts5").then(|| "rowid".to_owned());
    query(&select).iter().map(|row| quote(text(&row[0]))).chain(rowid).collect()
}

/// Every object and row, in an order that does not depend on the history.
fn contents(query: Query<'_>) -> Vec<String> {
    let mut lines = Vec::new();
    for object in query(OBJECTS) {
        let [kind, name, sql] = [0, 1, 2].map(|index| text(&object[index]));
        if kind == "table" {
            let columns = columns(query, name, sql).join(", ");
            let rows = query(&format!("select {columns} from {}", quote(name)));
            lines.extend(rows.iter().map(|row| format!("{name} {row:?}")));
            lines.push(format!("{name} ({columns})"));
        } else {
            lines.push(sql.replace('"', ""));
        }
    }
    lines.sort();
    lines
}

pub fn patch_of(diff: &Diff) -> Result<String> {
    let mut patch = String::new();
    diff.write_patch(Dialect::Sqlite, |piece| {
        patch.extend([piece, "\n"]);
        Ok(())
    })?;
    Ok(patch)
}

impl Plain {
    pub fn of(snapshot: &Snapshot) -> Self {
        let query = |sql: &str| snapshot.execute(sql, ()).unwrap().rows;
        let db = Connection::open_in_memory().unwrap();
        db.execute_batch("pragma foreign_keys = off; begin").unwrap();
        for object in query(&format!("{OBJECTS} order by type != 'table', rowid")) {
            let [kind, name, sql] = [0, 1, 2].map(|index| text(&object[index]));
            db.execute_batch(sql).unwrap();
            if kind == "table" {
                let columns = columns(&query, name, sql);
                let (marks, columns) = (vec!["?"; columns.len()].join(", "), columns.join(", "));
                let insert = format!("insert into {} ({columns}) values ({marks})", quote(name));
                for row in query(&format!("select {columns} from {}", quote(name))) {
                    db.prepare_cached(&insert).unwrap().execute(params_from_iter(row)).unwrap();
                }
            }
        }
        db.execute_batch("commit; pragma foreign_keys = on").unwrap();
        Self(db)
    }

    pub fn query(&self, sql: &str) -> Vec<Vec<Value>> {
        let mut statement = self.0.prepare(sql).unwrap();
        let width = statement.column_count();
        let value = |cell| match cell {
            Cell::Null => Value::Null,
            Cell::Integer(number) => number.into(),
            Cell::Real(number) => number.into(),
            Cell::Text(text) => text.into(),
            Cell::Blob(bytes) => bytes.into(),
        };
        let rows =
            statement.query_map([], |row| (0..width).map(|i| row.get(i).map(value)).collect());
        rows.unwrap().map(Result::unwrap).collect()
    }

    pub fn contents(&self) -> Vec<String> {
        contents(&|sql| self.query(sql))
    }

    /// Goes on after an error, as the `sqlite3` shell does, and returns the errors.
    pub fn apply(&self, patch: &str) -> Vec<String> {
        let run = |sql: &str| {
            let mut statement = self.0.prepare(sql)?;
            let mut rows = statement.raw_query();
            while rows.next()?.is_some() {}
            Ok::<_, rusqlite::Error>(())
        };
        let errors = anabranch::statements(patch).filter_map(|sql| run(sql).err());
        let errors = errors.map(|error| error.to_string()).collect();
        assert!(self.0.is_autocommit());
        errors
    }

    #[track_caller]
    pub fn assert_equals(&self, snapshot: &Snapshot) {
        let expected = contents(&|sql| snapshot.execute(sql, ()).unwrap().rows);
        assert_same_lines(self.contents(), expected);
    }
}

#[track_caller]
pub fn assert_same_lines(mut found: Vec<String>, mut expected: Vec<String>) {
    found.sort();
    expected.sort();
    let same = found.iter().zip(&expected).take_while(|(a, b)| a == b).count();
    let next =
        |lines: &[String]| format!("{:.400} of {}", lines.get(same).map_or("", |l| l), lines.len());
    assert!(found == expected, "found    {}\nexpected {}", next(&found), next(&expected));
}
