//! The arguments that several commands share.

use std::path::PathBuf;

use anabranch::{Branch, Database, Options, Result, interrupt};
use anabranch_client::ClientOptions;

use crate::output::note;

#[derive(clap::Args)]
pub struct DatabaseArg {
    /// The database file, or a server's URL with its token in ANABRANCH_TOKEN
    #[arg(value_name = "DATABASE")]
    pub path: PathBuf,
}

impl DatabaseArg {
    /// Runs `work` on a database that must exist, so that a mistyped path leaves no file behind.
    pub fn open<T>(&self, work: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
        close_after(self.existing()?, work)
    }

    pub fn open_or_create<T>(&self, work: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
        close_after(self.on_server().unwrap_or_else(|| self.open_file(Options::default()))?, work)
    }

    fn on_server(&self) -> Option<Result<Database>> {
        let url = self.path.to_str().filter(|place| anabranch_client::is_url(place))?;
        Some(anabranch_client::open(url, ClientOptions::default()))
    }

    pub fn open_file(&self, options: Options) -> Result<Database> {
        let was_missing = !self.path.exists();
        let db = Database::open_with(&self.path, options)?;
        if was_missing && self.path.exists() {
            self.note_creation();
        }
        Ok(db)
    }

    pub fn existing(&self) -> Result<Database> {
        let mut options = Options::default();
        options.create = false;
        self.on_server().unwrap_or_else(|| Database::open_with(&self.path, options))
    }

    pub fn note_creation(&self) {
        note(format_args!("Created {}", self.path.display()));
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
