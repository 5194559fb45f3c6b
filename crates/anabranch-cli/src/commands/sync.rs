//! `anabranch sync`

use std::time::Duration;

use anabranch::{
    Database, Direction, Error, ErrorKind, Result, SyncJob, SyncMode, SyncReport, SyncRunner,
    UnityCatalog, parse_duration,
};
use serde_json::json;

use crate::args::{BranchArg, DatabaseArg, FormatArg, pair, system_table};
use crate::output::{Output, note, note_error, units};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("definition").args(["to", "from"]))]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    /// The job. Without it, every job runs once
    name: Option<String>,
    /// Define a job that writes a mirror and a history of each table to this folder, or s3://, abfss:// or gs:// URL
    #[arg(long, value_name = "LOCATION")]
    to: Option<String>,
    /// Define a job that fills a table from this Delta table, or follows this postgresql:// URL
    #[arg(long, value_name = "LOCATION")]
    from: Option<String>,
    /// From Delta, the table to fill. Otherwise a table to sync, or with --to a pattern; can be repeated
    #[arg(long = "table", value_name = "TABLE", requires = "definition")]
    tables: Vec<String>,
    /// The columns that tell the source's rows apart
    #[arg(long, value_name = "COLUMN", value_delimiter = ',', requires = "from")]
    key: Vec<String>,
    /// Write merges into the branch to PostgreSQL
    #[arg(long, requires = "from", conflicts_with = "key")]
    write_back: bool,
    #[command(flatten)]
    branch: BranchArg,
    /// snapshot, triggered or continuous [default: triggered]
    #[arg(long, requires = "definition")]
    mode: Option<SyncMode>,
    /// How often a server runs it [default: 1m if it is triggered]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, requires = "definition")]
    every: Option<Duration>,
    /// A Unity Catalog, with its token in UNITY_CATALOG_TOKEN or in Databricks' settings
    #[arg(long, value_name = "URL", requires = "definition")]
    catalog: Option<String>,
    /// Where the catalog is to list the tables
    #[arg(long, value_name = "CATALOG.SCHEMA", requires_all = ["catalog", "to"])]
    schema: Option<String>,
    /// Let a principal read in the catalog what a role may read here; can be repeated
    #[arg(long, value_name = "ROLE=PRINCIPAL", value_parser = pair, requires = "schema")]
    principal: Vec<(String, String)>,
    /// Rewrite what it takes to get past a change that has stopped the job
    #[arg(long)]
    rebuild: bool,
    /// Keep running the job, until Ctrl-C
    #[arg(long)]
    follow: bool,
    /// Show each job's position, lag and last error instead
    #[arg(long, conflicts_with_all = ["name", "definition", "rebuild", "follow"])]
    list: bool,
    /// Forget the job instead. What it has written stays
    #[arg(long, requires = "name", conflicts_with_all = ["definition", "rebuild", "follow"])]
    drop: bool,
    /// Forget it even if its slot in PostgreSQL cannot be dropped
    #[arg(long, requires = "drop")]
    force: bool,
    #[command(flatten)]
    format: FormatArg,
}

impl Args {
    fn job(&self) -> Result<Option<SyncJob>> {
        let listed = (!self.tables.is_empty()).then(|| self.tables.clone());
        let is_postgres =
            |url: &str| url.starts_with("postgres") && anabranch_backends::is_url(url);
        let mut job = match (&self.to, &self.from, &self.tables[..]) {
            (Some(to), ..) => SyncJob::new(Direction::ToDelta { tables: listed }, to),
            (_, Some(from), _) if is_postgres(from) && !self.key.is_empty() => {
                return Err(Error::invalid(
                    "PostgreSQL's tables have their own keys; leave out --key",
                ));
            }
            (_, Some(from), _) if is_postgres(from) => SyncJob::new(
                Direction::FromPostgres { tables: listed, write_back: self.write_back },
                from,
            ),
            (_, Some(_), _) if self.write_back => {
                return Err(Error::invalid("--write-back is only for a postgresql:// URL"));
            }
            (_, Some(from), [table]) => SyncJob::new(
                Direction::FromDelta { table: table.clone(), key: self.key.clone() },
                from,
            ),
            (_, Some(_), _) => {
                return Err(Error::invalid(
                    "a job fills one table from Delta; name it with --table, and its key with --key",
                ));
            }
            _ => return Ok(None),
        };
        let usual = if self.follow { SyncMode::Continuous } else { SyncMode::default() };
        (job.name, job.mode) = (self.name.clone().unwrap_or_default(), self.mode.unwrap_or(usual));
        job.every = self.every;
        job.catalog = self.catalog.clone().map(|url| {
            let mut catalog = UnityCatalog::default();
            (catalog.url, catalog.schema) = (url, self.schema.clone());
            catalog.principals = self.principal.iter().cloned().collect();
            catalog
        });
        Ok(Some(job))
    }

    fn show(
        &self,
        SyncReport { name, position, rows, notes, .. }: &SyncReport,
        out: &mut Output,
    ) -> Result<()> {
        notes.iter().for_each(|it| note(format_args!("Note: {it}")));
        if self.format.json {
            return out
                .json(json!({"name": name, "position": position, "rows": rows}))
                .and(out.flush());
        }
        note(format_args!("Synced {name} to {position}: {}", units::count(*rows, "row")));
        Ok(())
    }
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    let work = |db: &Database| {
        let report = match (args.job()?, &args.name) {
            _ if args.list => {
                return out.listing(
                    system_table(db, "SELECT * FROM system.syncs", ())?,
                    args.format,
                    &[],
                );
            }
            (Some(job), _) => args.branch.of(db)?.sync(job, args.rebuild)?,
            (None, Some(name)) if args.force => return db.force_drop_sync(name),
            (None, Some(name)) if args.drop => return db.drop_sync(name),
            (None, Some(name)) => db.run_sync(name, args.rebuild)?,
            (None, None) if args.follow || args.rebuild => {
                return Err(Error::invalid("name the job"));
            }
            (None, None) => return run_all(args, db, out),
        };
        args.show(&report, out)?;
        let show = |done: SyncReport| _ = (done.rows > 0).then(|| args.show(&done, out));
        match args.follow.then(|| SyncRunner::new(db, &report.name).follow(show)) {
            Some(error) if error.kind() != ErrorKind::Interrupted => Err(error),
            _ => Ok(()),
        }
    };
    match args.from.is_some() && args.branch.is_main() {
        true => args.database.open_or_create(work),
        false => args.database.open(work),
    }
}

/// One that fails does not keep the others from running.
fn run_all(args: &Args, db: &Database, out: &mut Output) -> Result<()> {
    let (jobs, mut failure) = (db.syncs()?, None);
    if jobs.is_empty() {
        note("There are no sync jobs; define one with --to or --from");
    }
    for job in jobs {
        match db.run_sync(&job.name, false) {
            Ok(report) => args.show(&report, out)?,
            Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
            Err(error) => failure.replace(error).iter().for_each(note_error),
        }
    }
    failure.map_or(Ok(()), Err)
}
