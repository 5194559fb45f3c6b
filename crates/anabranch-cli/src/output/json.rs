//! JSON output: one object, or an array with an object on each line.

use std::collections::HashSet;
use std::fmt::Display;

use anabranch::{Result, Rows, Value, interrupt};
use serde_json::{Value as Json, json};

use super::{Output, text};

impl Output {
    pub fn json(&mut self, value: impl Display) -> Result<()> {
        // JSON lets some control characters stand. In compact JSON they can only be in strings.
        let spell = |c| format!("\\u{:04x}", u32::from(c));
        self.line(text::replace_commands(&value.to_string(), spell))
    }

    pub fn json_array(&mut self, items: impl IntoIterator<Item = impl Display>) -> Result<()> {
        let mut items = items.into_iter().peekable();
        if items.peek().is_none() {
            return self.line("[]");
        }
        self.line("[")?;
        while let Some(item) = items.next().filter(|_| !self.reader_left) {
            interrupt::check()?;
            self.json(format_args!("  {item}{}", if items.peek().is_some() { "," } else { "" }))?;
        }
        self.line("]")
    }

    /// The `nested` columns hold compact JSON, and are printed as that instead of as strings.
    /// They are not parsed, because a state can nest deeper than the parser goes.
    pub fn json_rows(&mut self, rows: &Rows, nested: &[&str]) -> Result<()> {
        let keys = distinct(&rows.columns);
        let member = |(key, value): (&String, &Value)| match value {
            Value::Text(json) if nested.contains(&key.as_str()) => format!("{}:{json}", json!(key)),
            other => format!("{}:{}", json!(key), of_value(other)),
        };
        self.json_array(rows.rows.iter().map(|row| {
            format!("{{{}}}", keys.iter().zip(row).map(member).collect::<Vec<_>>().join(","))
        }))
    }
}

/// What JSON lacks is spelled as in the states of `agent.checkpoints`.
fn of_value(value: &Value) -> Json {
    match value {
        Value::Null => Json::Null,
        Value::Integer(number) => json!(number),
        Value::Real(f64::INFINITY) => json!("Infinity"),
        Value::Real(f64::NEG_INFINITY) => json!("-Infinity"),
        Value::Real(number) => json!(number),
        Value::Text(text) => json!(text),
        Value::Blob(bytes) => json!({"$hex": text::hex(bytes)}),
    }
}

/// A reader keeps one value for each key, so a second `id` becomes `id:1`, as in a SQLite view.
fn distinct(columns: &[String]) -> Vec<String> {
    let mut taken: HashSet<String> = columns.iter().cloned().collect();
    let mut seen = HashSet::new();
    let mut keys = Vec::new();
    for name in columns {
        let renamed = || (1..).map(|n| format!("{name}:{n}")).find(|key| taken.insert(key.clone()));
        keys.extend(seen.insert(name).then(|| name.clone()).or_else(renamed));
    }
    keys
}
