//! JSON output: one object, or an array with an object on each line.

use std::collections::HashSet;
use std::fmt::Display;

use anabranch::output::{Change, DiffSummary, Infinity, ItemChange, Object, ThreadChange};
use anabranch::{Diff, Result, Rows, Value, interrupt};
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
            other => format!("{}:{}", json!(key), other.to_json_with(Infinity::Text)),
        };
        self.json_array(rows.rows.iter().map(|row| {
            format!("{{{}}}", keys.iter().zip(row).map(member).collect::<Vec<_>>().join(","))
        }))
    }

    /// One object, with a change on each line. After a failure it stays unfinished, so that no parser
    /// takes a part of the diff for the whole.
    pub fn json_diff(&mut self, diff: &Diff) -> Result<()> {
        let summary =
            Object::of(DiffSummary::without_counts(diff)?).without(&["counts", "agent_counts"]);
        let (start, rows) = (summary.with("rows", json!([])).to_string(), diff.rows()?);
        self.json(start.trim_end_matches("]}"))?;
        self.json_elements(&mut rows.map(|it| Ok(json!(Change::from(it?)))))?;
        self.line(r#"],"threads":["#)?;
        self.json_elements(&mut diff.threads(None).map(|it| Ok(json!(ThreadChange::from(it?)))))?;
        self.line(r#"],"items":["#)?;
        self.json_elements(&mut diff.items(None).map(|it| Ok(json!(ItemChange::from(it?)))))?;
        self.line("]}")
    }

    fn json_elements(&mut self, elements: &mut dyn Iterator<Item = Result<Json>>) -> Result<()> {
        let mut elements = elements.peekable();
        while let Some(element) = elements.next().filter(|_| !self.reader_left) {
            interrupt::check()?;
            let (element, comma) = (element?, if elements.peek().is_some() { "," } else { "" });
            self.json(format_args!("  {element}{comma}"))?;
        }
        Ok(())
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
