//! The kinds of file.

use std::path::Path;
use std::str::FromStr;

use anabranch::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    Csv,
    Tsv,
    JsonLines,
    Parquet,
    Sqlite,
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.to_ascii_lowercase().as_str() {
            "csv" => Self::Csv,
            "tsv" | "tab" => Self::Tsv,
            "jsonl" | "ndjson" => Self::JsonLines,
            "parquet" | "pq" => Self::Parquet,
            "sqlite" | "sqlite3" | "db" => Self::Sqlite,
            _ => return Err(unknown(format_args!("{text:?} is no format"))),
        })
    }
}

pub(crate) fn unknown(what: impl std::fmt::Display) -> Error {
    Error::invalid(format!("{what}; give the format csv, tsv, jsonl, parquet or sqlite"))
}

impl Format {
    pub(crate) fn by_name(path: &Path) -> Option<Self> {
        path.extension()?.to_str()?.parse().ok()
    }
}
