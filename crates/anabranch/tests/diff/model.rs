//! Random tables and random changes to them, with a record of which table and column is which.

use anabranch::Value;
use fastrand::Rng;

use crate::support::series;

/// In the texts, `$0` and `$1` stand for the first columns and `#` for a row's number.
pub struct Shape {
    /// The definitions of the first columns, and what they are filled with.
    leading: &'static [(&'static str, &'static str)],
    /// How many of them are the key.
    pub key: usize,
    constraint: &'static str,
    options: &'static str,
    pub module: &'static str,
}

const fn shape(
    leading: &'static [(&'static str, &'static str)],
    key: usize,
    constraint: &'static str,
    options: &'static str,
) -> Shape {
    Shape { leading, key, constraint, options, module: "" }
}

pub const NOCASE: &str = "text collate nocase";
const MIXED_CASE: &str = "iif(# % 2, 'k', 'K') || (# / 2)";
const SHAPES: &[Shape] = &[
    shape(&[("integer primary key", "#")], 1, "", ""),
    shape(&[("integer primary key", "(# - 200) * 1000000007")], 1, "", ""),
    shape(&[("integer primary key desc", "#")], 1, "", ""),
    shape(&[("text primary key", "iif(# % 9, 'k' || #, null)")], 1, "", ""),
    shape(&[(NOCASE, MIXED_CASE)], 1, ", primary key ($0)", ""),
    shape(&[(NOCASE, MIXED_CASE)], 1, ", primary key ($0 desc)", "without rowid"),
    shape(&[("int", "# / 7"), ("", "nullif(# % 7, 3)")], 2, ", primary key ($0, $1 desc)", ""),
    shape(
        &[("real", "# / 8 * 0.5"), ("blob", "cast(# % 8 as blob)")],
        2,
        ", primary key ($0 desc, $1)",
        "without rowid",
    ),
    shape(
        &[("text primary key", "printf('%.*c', # % 5 * 700 + 1, 'k') || #")],
        1,
        "",
        "without rowid",
    ),
    shape(&[("integer primary key", "#")], 1, "", "without rowid"),
    shape(&[("", "# % 10")], 0, "", ""),
    Shape { module: "fts5", ..shape(&[("", "'word' || (# % 10)")], 0, "", "") },
    Shape { module: "rtree", ..shape(&[("", "#"), ("", "# * 0.1"), ("", "# + 1.5")], 1, "", "") },
];

#[derive(Clone)]
pub struct Column {
    pub id: u64,
    pub name: String,
    pub definition: String,
    /// `None` if it is generated.
    pub default: Option<Value>,
}

#[derive(Clone)]
pub struct Table {
    pub id: u64,
    pub name: String,
    pub shape: &'static Shape,
    pub columns: Vec<Column>,
    /// In the names of its columns, so that no two tables share one.
    family: u32,
}

fn value(rng: &mut Rng) -> String {
    let (letter, small) = (rng.alphabetic(), rng.u8(..3));
    match rng.u8(..12) {
        0 => "null".into(),
        1 => format!("{small}"),
        2 => format!("{small}.0"),
        3 => format!("'{small}'"),
        4 => format!("zeroblob(# % 4 * {})", rng.usize(..2000)),
        5 => format!("printf('%.*c', iif(# % 8, 900, 9000), 'x') || '{letter}'"),
        6..=8 => format!("printf('%.{}c', '{letter}')", rng.usize(1..300)),
        _ => format!("# % {}", rng.u8(1..50)),
    }
}

impl Table {
    fn new(rng: &mut Rng, name: String) -> Self {
        let shape = &SHAPES[rng.usize(..SHAPES.len())];
        let mut table =
            Self { id: rng.u64(..), name, shape, columns: Vec::new(), family: rng.u32(..) };
        for (definition, _) in shape.leading {
            table.push(rng, definition, Some(Value::Null));
        }
        if shape.module != "rtree" {
            table.push(rng, "", Some(Value::Null));
        }
        if shape.module.is_empty() && rng.bool() {
            let storage = ["virtual", "stored"][rng.usize(..2)];
            table.push(rng, &format!("as (length($0)) {storage}"), None);
        }
        table
    }

    fn free_name(&self, rng: &mut Rng) -> String {
        let names = std::iter::repeat_with(|| format!("c{}_{}", rng.u8(..8), self.family));
        names
            .into_iter()
            .find(|name| self.columns.iter().all(|column| column.name != *name))
            .unwrap()
    }

    fn push(&mut self, rng: &mut Rng, definition: &str, default: Option<Value>) {
        let name = self.free_name(rng);
        self.columns.push(Column { id: rng.u64(..), name, definition: definition.into(), default });
    }

    fn create(&self, name: &str) -> String {
        let Shape { constraint, options, module, .. } = self.shape;
        let columns: Vec<_> =
            self.columns.iter().map(|c| format!("{} {}", c.name, c.definition)).collect();
        let body = format!("({}{constraint})", columns.join(", "));
        let body = body.replace("$0", &self.columns[0].name).replace("$1", &self.columns[1].name);
        if module.is_empty() {
            format!("create table {name} {body} {options}")
        } else {
            format!("create virtual table {name} using {module}{body}")
        }
    }

    fn stored(&self) -> Vec<&str> {
        self.columns.iter().filter(|c| c.default.is_some()).map(|c| c.name.as_str()).collect()
    }

    fn change_rows(&self, rng: &mut Rng, choice: u8) -> String {
        let (Self { name, shape, .. }, stored) = (self, self.stored());
        let most = if rng.bool() { 4 } else { 250 };
        let (low, count) = (rng.u64(..300), rng.u64(1..most));
        let (first, first_value) = (stored[0], shape.leading[0].1);
        let numbered = |sql: &str| {
            format!("select {} from {}", sql.replace('#', &format!("(n + {low})")), series(count))
        };
        let range = format!("{first} in ({})", numbered(first_value));
        let last = stored[rng.usize(shape.leading.len().min(stored.len() - 1)..stored.len())];
        match choice {
            0..=3 => {
                let leading = shape.leading.iter().map(|column| column.1.to_owned());
                let values =
                    leading.chain(std::iter::repeat_with(|| value(rng))).take(stored.len());
                let values = values.collect::<Vec<_>>().join(", ");
                format!("replace into {name} ({}) {}", stored.join(", "), numbered(&values))
            }
            4..=5 => format!("delete from {name} where {range}"),
            6 if rng.u8(..4) == 0 => format!("delete from {name}"),
            _ if shape.module == "rtree" => {
                format!("update {name} set {last} = {last} + 1 where {range}")
            }
            6 => format!(
                "update {name} set {last} = substr({last}, 1, length({last}) - 1) || '{}' where length({last}) > 800",
                rng.alphabetic()
            ),
            7 if shape.module.is_empty() => {
                format!(
                    "update or replace {name} set {first} = {} where {range}",
                    first_value.replace('#', &rng.u64(..400).to_string())
                )
            }
            _ => format!(
                "update {name} set {last} = {} where {range} or {first} is null",
                value(rng).replace('#', &low.to_string())
            ),
        }
    }
}

/// Changes `tables`, and returns the script that does the same to the database.
pub fn random_change(rng: &mut Rng, tables: &mut Vec<Table>) -> String {
    let free = std::iter::repeat_with(|| format!("t{}", rng.u8(..6)))
        .find(|name| tables.iter().all(|table| table.name != *name))
        .unwrap();
    if tables.len() < 2 || (tables.len() < 4 && rng.u8(..12) == 0) {
        let table = Table::new(rng, free);
        let script = format!("{}; {}", table.create(&table.name), table.change_rows(rng, 0));
        tables.push(table);
        return script;
    }
    let index = rng.usize(..tables.len());
    let table = &mut tables[index];
    let (name, is_ordinary, width) =
        (table.name.clone(), table.shape.module.is_empty(), table.columns.len());
    let index_name = format!("i{}", table.family);
    match rng.u8(..26) {
        0 => format!("drop table {}", tables.remove(index).name),
        1 => {
            table.name = free;
            format!("alter table {name} rename to {}", table.name)
        }
        2 | 3 if is_ordinary && width < 7 => {
            let (definition, default) = [
                ("", Value::Null),
                ("text default 5", "5".into()),
                ("real default -2", (-2.0).into()),
            ][rng.usize(..3)]
            .clone();
            table.push(rng, definition, Some(default));
            format!("alter table {name} add {} {definition}", table.columns[width].name)
        }
        4 if is_ordinary && width > table.shape.leading.len() + 2 => {
            let column = table.columns.remove(rng.usize(table.shape.leading.len()..width));
            format!("drop index if exists {index_name}; alter table {name} drop {}", column.name)
        }
        5 if is_ordinary => {
            let new = table.free_name(rng);
            let old = std::mem::replace(&mut table.columns[rng.usize(..width)].name, new.clone());
            format!("alter table {name} rename {old} to {new}")
        }
        6 if is_ordinary => {
            if rng.bool() {
                table.columns[table.shape.leading.len()..].reverse();
            }
            let stored = table.stored().join(", ");
            format!(
                "{}; insert into new ({stored}) select {stored} from {name} order by 1 desc;
                 drop table {name}; alter table new rename to {name}",
                table.create("new")
            )
        }
        7 if is_ordinary => format!(
            "drop index if exists {index_name}; create index {index_name} on {name} ({})",
            table.columns[rng.usize(..width)].name
        ),
        choice => table.change_rows(rng, choice % 10),
    }
}
