//! Data in and out of an Anabranch database: files, PostgreSQL and Delta Lake.
//!
//! ```no_run
//! use anabranch::{Database, Direction, SyncJob};
//!
//! # fn main() -> anabranch::Result<()> {
//! let main = Database::open("shop.db")?.main();
//! anabranch_lake::import(&main, "leads.csv".as_ref(), &Default::default(), &|_, _| Ok(()))?;
//!
//! anabranch_lake::install();
//! main.sync(SyncJob::new(Direction::ToDelta { tables: None }, "lake"), false)?;
//! # Ok(())
//! # }
//! ```

mod columns;
mod connector;
mod delta;
mod export;
mod format;
mod import;
mod loading;
mod numbers;
mod parquet_footer;
mod postgres;
mod spreadsheet;

pub use export::{ExportOptions, export, export_to, to_arrow_stream};
pub use format::Format;
pub use import::{ImportOptions, ImportReport, Progress, import, is_postgres_url};

/// Lets this process run sync jobs, and lets its erasures reach their tables.
pub fn install() {
    anabranch::lake::install(&connector::Lake);
    anabranch::lake::install_sequences(postgres::sequences::open);
}

/// The start of a value, for a message.
fn excerpt(text: &str) -> String {
    const MAX_CHARS: usize = 40;
    let ending = if text.chars().nth(MAX_CHARS).is_some() { "..." } else { "" };
    format!("{:?}{ending}", text.chars().take(MAX_CHARS).collect::<String>())
}
