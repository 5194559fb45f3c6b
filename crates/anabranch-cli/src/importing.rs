//! The options of `import` that only a build with the `lake` feature has, and its progress bar.

use std::path::Path;

use anabranch::{Branch, Error, Result};
use anabranch_lake::{Format, ImportOptions};
use indicatif::{ProgressBar, ProgressStyle};

use crate::args::pair;
use crate::output::note;

#[derive(clap::Args)]
#[group(id = "source_options")]
pub struct SourceArgs {
    /// The table to make or add to [default: the file's name]. From PostgreSQL, one to copy, which
    /// can be repeated [default: all]
    #[arg(long = "table", value_name = "TABLE")]
    tables: Vec<String>,
    /// The primary key of a new table
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    key: Vec<String>,
    /// The type of a column of a new table; can be repeated
    #[arg(long = "type", value_name = "COLUMN=TYPE", value_parser = pair)]
    types: Vec<(String, String)>,
    /// csv, tsv, jsonl, parquet or sqlite [default: by the file's start and name]
    #[arg(long = "format", value_name = "FORMAT")]
    kind: Option<Format>,
    /// Such as windows-1251
    #[arg(long, help_heading = "Text")]
    encoding: Option<String>,
    /// One character, or tab
    #[arg(long, value_parser = delimiter, help_heading = "Text")]
    delimiter: Option<char>,
    /// The decimal mark: . or ,
    #[arg(long, value_name = "MARK", help_heading = "Text")]
    decimal: Option<char>,
    /// The line that names the columns, or 0 if none does
    #[arg(long, value_name = "LINE", help_heading = "Text")]
    header: Option<u64>,
    /// Keep an apostrophe that only marks a cell as text for a spreadsheet
    #[arg(long, help_heading = "Text")]
    raw: bool,
}

fn delimiter(text: &str) -> Result<char> {
    let text = if ["tab", "\\t"].contains(&text) { "\t" } else { text };
    text.parse().map_err(|_| Error::invalid("give one character, or tab"))
}

impl SourceArgs {
    /// Gives each table with its number of rows.
    pub fn import(&self, branch: &Branch, source: &Path) -> Result<Vec<(String, u64)>> {
        let mut options = ImportOptions::default();
        (options.tables, options.key) = (self.tables.clone(), self.key.clone());
        (options.types, options.format) = (self.types.iter().cloned().collect(), self.kind);
        (options.encoding, options.delimiter) = (self.encoding.clone(), self.delimiter);
        (options.decimal, options.header, options.raw) = (self.decimal, self.header, self.raw);
        // It draws only on a terminal.
        let style = ProgressStyle::with_template("Importing {wide_bar} {percent}%, {eta} left");
        let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
        let report = anabranch_lake::import(branch, source, &options, &|done, total| {
            bar.set_length(total);
            bar.set_position(done);
            Ok(())
        });
        bar.finish_and_clear();
        let report = report?;
        report.notes.iter().for_each(|text| note(format_args!("note: {text}")));
        Ok(report.tables)
    }
}
