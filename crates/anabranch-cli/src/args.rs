//! The arguments that several commands share.

use std::path::PathBuf;

use anabranch::{Branch, Budget, Database, Error, Options, Params, Result, Rows, Value, interrupt};
use anabranch_client::ClientOptions;

use crate::output::note;

#[derive(clap::Args)]
pub struct DatabaseArg {
    /// A file, postgres:// or s3:// storage, or a server's URL with its token in ANABRANCH_TOKEN
    #[arg(value_name = "DATABASE")]
    pub path: PathBuf,
    #[arg(skip)]
    statement_budget: Option<Budget>,
}

#[derive(clap::Args)]
pub struct BudgetArgs {
    /// The most memory for one statement [default: a quarter of what the process may use]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    statement_memory: Option<usize>,
    /// The most temporary disk space for one statement [default: half of what is free]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    statement_disk: Option<usize>,
}

impl BudgetArgs {
    pub fn budget(&self) -> Budget {
        let usual = Budget::quarters(1, 2);
        Budget {
            memory_bytes: self.statement_memory.unwrap_or(usual.memory_bytes),
            disk_bytes: self.statement_disk.unwrap_or(usual.disk_bytes),
        }
    }
}

impl DatabaseArg {
    pub fn with_budget(&self, args: &BudgetArgs) -> Result<Self> {
        if self.server_url().is_some() && args.statement_memory.or(args.statement_disk).is_some() {
            return Err(Error::invalid(
                "a statement's limits are the server's to choose; see `anabranch serve --help`",
            ));
        }
        Ok(Self { path: self.path.clone(), statement_budget: Some(args.budget()) })
    }

    /// Runs `work` on a database that must exist, so that a mistyped path leaves no file behind.
    pub fn open<T>(&self, work: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
        close_after(self.existing()?, work)
    }

    pub fn open_or_create<T>(&self, work: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
        close_after(self.on_server().unwrap_or_else(|| self.open_file(Options::default()))?, work)
    }

    pub fn server_url(&self) -> Option<&str> {
        self.path.to_str().filter(|place| anabranch_client::is_url(place))
    }

    fn on_server(&self) -> Option<Result<Database>> {
        Some(anabranch_client::open(self.server_url()?, ClientOptions::default()))
    }

    /// What the console calls it.
    #[cfg(feature = "server")]
    pub fn name(&self) -> String {
        self.shown()
            .split('?')
            .next()
            .and_then(|it| it.rsplit('/').next())
            .unwrap_or_default()
            .to_owned()
    }

    pub fn storage_url(&self) -> Option<&str> {
        self.path.to_str().filter(|place| anabranch_backends::is_url(place))
    }

    /// Without any password.
    pub fn shown(&self) -> String {
        anabranch_backends::shown(&self.path.to_string_lossy())
    }

    fn open_storage(&self, mut options: Options) -> Result<Database> {
        options.statement_budget = self.statement_budget.unwrap_or(options.statement_budget);
        match self.storage_url() {
            Some(url) => anabranch_backends::open(url, options, None),
            None => Database::open_with(&self.path, options),
        }
    }

    /// It creates a file that is missing, but never a database at a URL.
    pub fn open_file(&self, options: Options) -> Result<Database> {
        let was_missing = !self.path.exists();
        let db = self.open_storage(options)?;
        if was_missing && self.path.exists() {
            self.note_creation();
        }
        Ok(db)
    }

    pub fn existing(&self) -> Result<Database> {
        self.existing_as(None, None)
    }

    pub fn existing_as(&self, role: Option<&str>, actor: Option<&str>) -> Result<Database> {
        let Some(url) = self.server_url() else {
            let mut options = Options::default();
            (options.create, options.role) = (false, role.map(str::to_owned));
            options.actor = actor.map_or(options.actor, str::to_owned);
            return self.open_storage(options);
        };
        if role.is_some() {
            return Err(Error::invalid("on a server the token gives the role; leave out --role"));
        }
        let mut options = ClientOptions::default();
        options.actor = actor.map(str::to_owned);
        anabranch_client::open(url, options)
    }

    pub fn note_creation(&self) {
        note(format_args!("Created {}", self.shown()));
    }
}

pub fn close_after<T>(db: Database, work: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
    let result = work(&db);
    let closed = interrupt::shielded(|| db.close());
    result.and_then(|value| closed.map(|()| value))
}

#[derive(clap::Args)]
pub struct BranchArg {
    /// The branch to work on
    #[arg(id = "branch", short, long, value_name = "BRANCH", default_value = "main")]
    pub name: String,
}

impl BranchArg {
    pub fn of(&self, db: &Database) -> Result<Branch> {
        db.branch(&self.name)
    }

    /// A new database has no other branch, so asking for one is no reason to create it.
    pub fn is_main(&self) -> bool {
        self.name == "main"
    }
}

#[derive(clap::Args, Clone, Copy)]
pub struct FormatArg {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// Reads a size such as `64kB`, `512MiB` or `2GB`.
pub fn size(text: &str) -> Result<usize> {
    const MIN_BYTES: usize = 64_000;
    let wrong = || Error::invalid("give a size of at least 64kB, such as 512MiB or 2GB");
    anabranch::parse_size(text).ok().filter(|bytes| *bytes >= MIN_BYTES).ok_or_else(wrong)
}

/// Reads `COLUMN=VALUE`. The value is text, unless it is a whole number as that would be printed.
pub fn key_cell(text: &str) -> Result<(String, Value)> {
    let (column, value) =
        text.split_once('=').ok_or_else(|| Error::invalid("write COLUMN=VALUE, such as id=4"))?;
    let number = value.parse::<i64>().ok().filter(|number| number.to_string() == value);
    Ok((column.to_owned(), number.map_or_else(|| value.into(), Value::Integer)))
}

/// Reads `NAME=VALUE`.
pub fn pair(text: &str) -> Result<(String, String)> {
    let (name, value) = text.rsplit_once('=').ok_or_else(|| Error::invalid("it lacks its ="))?;
    Ok((name.to_owned(), value.to_owned()))
}

/// A query of `system.*`, which is the same on any branch.
pub fn system_table(db: &Database, sql: &str, params: impl Into<Params>) -> Result<Rows> {
    let branch = match db.branches()?.as_slice() {
        [first, rest @ ..] if rest.iter().chain([first]).all(|it| it.name != "main") => {
            db.listed_branch(first)
        }
        _ => db.main(),
    };
    branch.execute(sql, params)
}
