//! `EXPLAIN`: SQLite's plan, in the user's names and as near to PostgreSQL's words as is true.

use std::time::Instant;

use anabranch::Value;
use serde_json::json;

use super::{RowSink, Session};
use crate::lexer::{Reader, Syntax};
use crate::schema::{Identity, Rule, Schema, Table};
use crate::statement::{Action, Explain, Source};
use crate::translate::{HandedOn, Translation, Verb};
use crate::types::text::{parse_bool, plain};
use crate::{Column, Error, Result, Type};

struct Node {
    text: String,
    /// SQLite's number for it.
    id: Value,
    children: Vec<Node>,
}

impl Node {
    fn add(&mut self, parent: &Value, node: Self) {
        match self.children.last_mut().filter(|_| self.id != *parent) {
            Some(last) => last.add(parent, node),
            None => self.children.push(node),
        }
    }

    fn lines(&self, depth: usize, lines: &mut Vec<String>) {
        let arrow = depth.checked_sub(1).map(|outer| format!("{}  ->  ", "      ".repeat(outer)));
        lines.push(arrow.unwrap_or_default() + &self.text);
        self.children.iter().for_each(|child| child.lines(depth + 1, lines));
    }

    fn to_json(&self) -> serde_json::Value {
        json!({ "Node Type": self.text, "Plans": self.children.iter().map(Self::to_json).collect::<Vec<_>>() })
    }
}

impl Session {
    pub(super) fn prepare_explain(&mut self, sql: &str, given: &[Option<Type>]) -> Result<Action> {
        let words = &mut Reader::new(sql, Syntax::Postgres);
        words.expect("explain")?;
        let mut options = Vec::new();
        if !["( select", "( with", "( values", "( ("].iter().any(|it| words.sees(it))
            && words.eat("(")
        {
            options = words.list(",", |words| {
                Ok((
                    words.name()?,
                    words.until(|it| it.is(",")).trim_matches('\'').to_ascii_lowercase(),
                ))
            })?;
            words.expect(")")?;
        }
        while let Some(word) = words.eat_any(&["analyze", "analyse", "verbose"]) {
            options.push((word.to_owned(), String::new()));
        }
        let (mut analyzes, mut is_json) = (false, false);
        for (name, value) in &options {
            match (name.as_str(), value.as_str()) {
                ("analyze" | "analyse", _) => analyzes = parse_bool(value).unwrap_or(true),
                ("format", "text" | "json") => is_json = value == "json",
                // These choose among details that SQLite does not give.
                (
                    "verbose" | "costs" | "buffers" | "timing" | "summary" | "settings" | "wal",
                    _,
                ) => {}
                _ => return Err(Error::unsupported(format!("EXPLAIN ({name} {value})"))),
            }
        }
        let query = self.query(Source::of(words.rest()).into(), given)?;
        let kind = if is_json { Type::Json } else { Type::Text };
        let columns = [Column { kind, ..Column::text("QUERY PLAN") }];
        Ok(Action::Explain(Explain { query, analyzes, columns }))
    }

    pub(super) fn explain(
        &mut self,
        explain: &Explain,
        values: Vec<Value>,
        sink: &mut RowSink<'_>,
    ) -> Result<()> {
        let (schema, now) = (self.schema()?, self.transaction().started_at);
        let query = self.for_schema(&explain.query, &schema)?;
        let translation = &*query.translation;
        let on = translation.target.as_ref().map(|it| format!(" on {it}")).unwrap_or_default();
        let text = if translation.verb == Verb::Select {
            "Result".into()
        } else {
            format!("{:?}{on}", translation.verb)
        };
        let mut plan = Node { text, id: Value::Integer(0), children: Vec::new() };
        for step in &translation.steps {
            let bound = step.bind(&query.source, values.clone(), now, &HandedOn::default())?;
            for row in
                self.connection.execute(&format!("EXPLAIN QUERY PLAN {}", step.sql), bound)?.rows
            {
                let text = describe(&plain(&row[3]), translation, &schema);
                plan.add(&row[1], Node { text, id: row[0].clone(), children: Vec::new() });
            }
        }
        let started = Instant::now();
        let count = explain
            .analyzes
            .then(|| self.run(&query, values, true, &mut |_| Ok(())))
            .transpose()?;
        let millis = started.elapsed().as_micros() as f64 / 1000.0;
        if explain.columns[0].kind == Type::Json {
            let mut document = json!({ "Plan": plan.to_json() });
            if let Some(count) = count {
                (document["Plan"]["Actual Rows"], document["Execution Time"]) =
                    (count.into(), millis.into());
            }
            return sink(vec![json!([document]).to_string().into()]);
        }
        let mut lines = Vec::new();
        plan.text.extend(count.map(|count| format!(" (actual rows={count})")));
        plan.lines(0, &mut lines);
        lines.extend(count.map(|_| format!("Execution Time: {millis:.3} ms")));
        lines.into_iter().try_for_each(|line| sink(vec![line.into()]))
    }
}

fn describe(detail: &str, translation: &Translation, schema: &Schema) -> String {
    let Some(rest) = detail.strip_prefix("SCAN ").or(detail.strip_prefix("SEARCH ")) else {
        return match detail.split_once(' ').map_or(detail, |it| it.0) {
            "USE" if detail.ends_with("DISTINCT") => "Unique".into(),
            "USE" => "Sort".into(),
            "CO-ROUTINE" => "Subquery".into(),
            "MATERIALIZE" => "Materialize".into(),
            "BLOOM" => "Bloom Filter".into(),
            _ if detail.contains("SUBQUERY") => "SubPlan".into(),
            _ => detail.to_owned(),
        };
    };
    let (alias, how) = rest.split_once(" USING ").unwrap_or((rest, ""));
    let alias =
        alias.trim_end_matches(" LEFT-JOIN").split(" VIRTUAL TABLE").next().unwrap_or(alias);
    let name = translation.aliases.iter().find(|it| it.0 == alias).map_or(alias, |it| &it.1);
    let Some(table) = schema.get(name) else {
        return if rest.contains("VIRTUAL TABLE") { "Function Scan" } else { "Subquery Scan" }
            .into();
    };
    let (index, condition) =
        how.trim_end_matches(" LEFT-JOIN").split_once(" (").unwrap_or((how, ""));
    let key = table.primary_key().first().map_or("rowid", String::as_str);
    let condition = if condition.is_empty() {
        String::new()
    } else {
        format!(" ({}", condition.replace("rowid", key))
    };
    let only = if index.starts_with("COVERING") { "Only " } else { "" };
    match index_name(table, index) {
        _ if index.is_empty() => format!("Seq Scan on {name}"),
        Some(index) => format!("Index {only}Scan using {index} on {name}{condition}"),
        None => format!("Seq Scan on {name}, into a temporary index{condition}"),
    }
}

/// `words` are such as `COVERING INDEX name`.
fn index_name<'a>(table: &'a Table, words: &'a str) -> Option<&'a str> {
    let is_primary = |rule: &Rule| matches!(rule, Rule::PrimaryKey(_));
    if words.ends_with("PRIMARY KEY") {
        return table.constraints.iter().find(|it| is_primary(&it.rule)).map(|it| it.name.as_str());
    }
    let name = words.split_once("INDEX ").filter(|_| !words.starts_with("AUTOMATIC"))?.1;
    let Some((_, number)) =
        name.strip_prefix("sqlite_autoindex_").and_then(|it| it.rsplit_once('_'))
    else {
        return Some(name);
    };
    // SQLite numbers the indexes of constraints, and a key that is the rowid has none.
    let is_rowid = |name: &String| {
        table.position(name).is_some_and(|at| {
            table.columns[at].identity == Some(Identity::Rowid)
                || table.columns[at].type_name.eq_ignore_ascii_case("integer")
        })
    };
    let has_index = |rule: &Rule| {
        rule.key().is_some_and(|key| !(is_primary(rule) && matches!(key, [only] if is_rowid(only))))
    };
    let mut indexed = table.constraints.iter().filter(|it| has_index(&it.rule));
    Some(indexed.nth(number.parse::<usize>().ok()?.checked_sub(1)?).map_or(name, |it| &it.name))
}
