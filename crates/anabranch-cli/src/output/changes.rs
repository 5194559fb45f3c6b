//! Diffs and the change feed, for people.

use anabranch::output::ItemChange;
use anabranch::{
    Change, Diff, FeedEntry, FeedItem, Op, Result, Row, SchemaChange, SchemaOp, TableCounts, Value,
    interrupt,
};
use serde_json::json;

use super::color::{Painter, Style};
use super::{Cell, Output, Table, note, text};

pub fn print(diff: &Diff, painter: Painter, out: &mut Output) -> Result<()> {
    let schema = diff.schema()?;
    print_schema(&schema, painter, out)?;
    let mut table = None;
    for change in diff.rows()? {
        interrupt::check()?;
        if out.reader_left {
            return Ok(());
        }
        let change = change?;
        if table.as_ref() != Some(&change.table) {
            if table.replace(change.table.clone()).is_some() || !schema.is_empty() {
                out.line("")?;
            }
            out.line(painter.paint(Style::Heading, format_args!("table {}", change.table)))?;
        }
        print_row(&change, &schema, painter, out)?;
    }
    let mut is_empty = schema.is_empty() && table.is_none();
    let mut threads = diff.threads(None).map(|change| {
        let change = change?;
        let sides = [change.before, change.after].map(|side| side.map(|it| it.to_string()));
        Ok((change.op, Value::Text(change.id).to_string(), sides))
    });
    print_section("threads", &mut threads, &mut is_empty, painter, out)?;
    let mut items = diff.items(None).map(|change| {
        let ItemChange { namespace, key, op, before, after } = change?.into();
        let sides = [before, after].map(|side| side.map(|it| it.0.to_string()));
        Ok((op, format!("{} {}", json!(namespace), Value::Text(key)), sides))
    });
    print_section("store items", &mut items, &mut is_empty, painter, out)?;
    if is_empty {
        note("No changes");
    }
    Ok(())
}

/// A changed thread or item: its op, its name, and what it is before and after.
type Entry = (Op, String, [Option<String>; 2]);

fn print_section(
    heading: &str,
    entries: &mut dyn Iterator<Item = Result<Entry>>,
    is_first: &mut bool,
    painter: Painter,
    out: &mut Output,
) -> Result<()> {
    for (index, entry) in entries.enumerate() {
        interrupt::check()?;
        if out.reader_left {
            break;
        }
        let (op, name, [before, after]) = entry?;
        if index == 0 {
            if !std::mem::take(is_first) {
                out.line("")?;
            }
            out.line(painter.paint(Style::Heading, heading))?;
        }
        let (style, sign) = match op {
            Op::Insert => (Style::Added, '+'),
            Op::Update => (Style::Changed, '~'),
            Op::Delete => (Style::Removed, '-'),
        };
        out.line(painter.paint(style, format_args!("{sign} {name}")))?;
        for (style, sign, side) in [(Style::Removed, '-', before), (Style::Added, '+', after)] {
            if let Some(side) = side {
                out.line(painter.paint(style, format_args!("    {sign} {side}")))?;
            }
        }
    }
    Ok(())
}

/// Prints entries of the change feed as a diff, under a line for each commit.
pub struct FeedPrinter {
    painter: Painter,
    /// Of the commit that is being printed.
    schema: Option<Vec<SchemaChange>>,
    table: Option<String>,
}

impl FeedPrinter {
    pub fn new(painter: Painter) -> Self {
        Self { painter, schema: None, table: None }
    }

    pub fn print(&mut self, entry: &FeedEntry, out: &mut Output) -> Result<()> {
        let painter = self.painter;
        if self.schema.is_none() {
            out.line(
                painter.paint(
                    Style::Heading,
                    format_args!("commit {} at {}", entry.commit, entry.time),
                ),
            )?;
        }
        let schema = self.schema.get_or_insert_default();
        match &entry.item {
            FeedItem::Schema(change) => {
                print_schema_changes(std::slice::from_ref(change), painter, out)?;
                schema.push(change.clone());
            }
            FeedItem::Row(change) => {
                if self.table.replace(change.table.clone()).as_ref() != Some(&change.table) {
                    out.line(
                        painter.paint(Style::Heading, format_args!("table {}", change.table)),
                    )?;
                }
                print_row(change, schema, painter, out)?;
            }
        }
        if entry.is_last {
            *self = Self::new(painter);
            out.line("")?;
        }
        Ok(())
    }
}

pub fn print_stat(diff: &Diff, painter: Painter, out: &mut Output) -> Result<()> {
    let (schema, counts) = (diff.schema()?, [diff.counts()?, diff.agent_counts()?].concat());
    print_schema(&schema, painter, out)?;
    match (schema.is_empty(), counts.is_empty()) {
        (true, true) => note("No changes"),
        (false, false) => out.line("")?,
        _ => {}
    }
    print_counts(&counts, out)
}

pub fn print_counts(counts: &[TableCounts], out: &mut Output) -> Result<()> {
    if counts.is_empty() {
        return Ok(());
    }
    let rows = counts.iter().map(|counts| {
        let [inserted, updated, deleted] =
            [counts.inserted, counts.updated, counts.deleted].map(Cell::number);
        [Cell::text(&counts.table), inserted, updated, deleted]
    });
    Table::listing(["table", "inserted", "updated", "deleted"], rows).print(out)
}

fn print_schema(schema: &[SchemaChange], painter: Painter, out: &mut Output) -> Result<()> {
    if !schema.is_empty() {
        out.line(painter.paint(Style::Heading, "schema"))?;
    }
    print_schema_changes(schema, painter, out)
}

fn print_schema_changes(schema: &[SchemaChange], painter: Painter, out: &mut Output) -> Result<()> {
    for SchemaChange { op, kind, table, name, before, after, .. } in schema {
        let (style, sign) = match op {
            SchemaOp::Create => (Style::Added, '+'),
            SchemaOp::Drop => (Style::Removed, '-'),
            SchemaOp::Rename | SchemaOp::Alter => (Style::Changed, '~'),
        };
        let owner =
            if matches!(&**kind, "column" | "rule") { format!("{table}.") } else { String::new() };
        if let (SchemaOp::Rename, Some(old)) = (op, before) {
            let line = format!("{sign} {kind} {owner}{old} renamed to {name}");
            out.line(painter.paint(style, line))?;
            continue;
        }
        out.line(painter.paint(style, format_args!("{sign} {kind} {owner}{name}")))?;
        for (style, sign, definition) in [(Style::Removed, '-', before), (Style::Added, '+', after)]
        {
            for line in definition.iter().flat_map(|definition| definition.lines()) {
                let line = line.replace('\t', "    ");
                out.line(painter.paint(style, format_args!("    {sign} {line}")))?;
            }
        }
    }
    Ok(())
}

fn print_row(
    change: &Change,
    schema: &[SchemaChange],
    painter: Painter,
    out: &mut Output,
) -> Result<()> {
    let (before, after) = match (&change.before, &change.after) {
        (Some(before), Some(after)) => (before, after),
        (Some(row), None) => return out.line(painter.paint(Style::Removed, format!("- {row}"))),
        (None, Some(row)) => return out.line(painter.paint(Style::Added, format!("+ {row}"))),
        (None, None) => return Ok(()),
    };
    let key = change.key.as_ref().unwrap_or(before);
    out.line(painter.paint(Style::Changed, format_args!("~ {key}")))?;
    for (column, value) in after.iter() {
        let old = older_value(before, &change.table, column, schema);
        if !old.is_some_and(|old| old.is_same(value)) {
            let old = old.map_or_else(|| "(new column)".to_owned(), Value::to_string);
            let (old, new) =
                (painter.paint(Style::Removed, old), painter.paint(Style::Added, value));
            out.line(format_args!("    {}: {old} -> {new}", text::escape(column)))?;
        }
    }
    Ok(())
}

/// The older row has the older names of the columns.
fn older_value<'a>(
    before: &'a Row,
    table: &str,
    column: &str,
    schema: &[SchemaChange],
) -> Option<&'a Value> {
    let origin = schema.iter().find(|change| {
        matches!(change.op, SchemaOp::Create | SchemaOp::Rename)
            && (&*change.kind, &*change.table, &*change.name) == ("column", table, column)
    });
    before.get(origin.map_or(Some(column), |change| change.before.as_deref())?)
}
