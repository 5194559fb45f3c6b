//! Keeps a catalog's tables and grants in step with a job's.

use std::collections::{BTreeMap, HashMap};

use anabranch::lake::Run;
use anabranch::{ErrorKind, Result, UnityCatalog};

use super::entry::Entry;
use super::grants::{all_of, giving, taking};
use super::{Unity, is_unanswered};
use crate::delta::fields::Field;
use crate::delta::storage::Folder;

/// A mirror or a history that the job has written.
pub(in crate::delta) struct Listing<'a> {
    pub folder: String,
    /// The table that it copies.
    pub source: &'a str,
    pub is_history: bool,
    /// `None` if the job has stopped, or no longer writes it. It then only loses readers.
    pub fields: Option<&'a [Field]>,
}

/// What the catalog was last told of a table: the columns, and whether each principal may read.
type Told = (Option<Vec<Field>>, BTreeMap<String, bool>);

pub(in crate::delta) struct Registrar {
    unity: Unity,
    root: Folder,
    schema: String,
    principals: BTreeMap<String, String>,
    told: HashMap<String, Told>,
}

impl Registrar {
    pub fn new(catalog: &UnityCatalog, root: Folder) -> Result<Self> {
        let (schema, principals) =
            (catalog.schema.clone().unwrap_or_default(), catalog.principals.clone());
        let unity = Unity::new(&catalog.url)?;
        Ok(Self { unity, root, schema, principals, told: HashMap::new() })
    }

    /// A table that the catalog refuses holds up no other table's grants.
    pub fn register(&mut self, listings: &[Listing], run: &dyn Run) -> Result<()> {
        let mut outcomes = Vec::new();
        for listing in listings {
            match self.register_one(listing, run) {
                // Without a reply, each further table would wait as long.
                Err(error) if is_unanswered(&error) => return Err(error),
                outcome => outcomes.push(outcome),
            }
        }
        all_of(outcomes)
    }

    fn register_one(&mut self, listing: &Listing, run: &dyn Run) -> Result<()> {
        let mut may_read = BTreeMap::new();
        for (role, principal) in &self.principals {
            *may_read.entry(principal.clone()).or_default() |=
                run.may_read(role, listing.source)?[usize::from(listing.is_history)];
        }
        let wanted: Told = (listing.fields.map(<[_]>::to_vec), may_read);
        if self.told.get(&listing.folder) != Some(&wanted) {
            self.tell(listing, &wanted.1)?;
            self.told.insert(listing.folder.clone(), wanted);
        }
        Ok(())
    }

    fn tell(&self, listing: &Listing, may_read: &BTreeMap<String, bool>) -> Result<()> {
        let [readers, barred] = [true, false].map(|may| {
            Vec::from_iter(may_read.iter().filter(|it| *it.1 == may).map(|it| it.0.as_str()))
        });
        let (unity, root) = (&self.unity, &self.root);
        let name = format!("{}.{}", self.schema, listing.folder.to_lowercase());
        let entry = Entry { unity, name, root, folder: root.child(&listing.folder) };
        let change = |principals: &[&str], how: fn(&str, &str) -> _| {
            let changes: Vec<_> = principals.iter().map(|it| how(it, "SELECT")).collect();
            unity.change_grants("table", &entry.name, &changes)
        };
        let found = match entry.find() {
            Err(error) if listing.fields.is_none() && error.kind() == ErrorKind::AlreadyExists => {
                None
            }
            found => found?,
        };
        // Revocations go first, so that nothing which fails later keeps them back.
        let revoked = if found.is_some() { change(&barred, taking) } else { Ok(()) };
        let Some(fields) = listing.fields else { return revoked };
        let catalog = self.schema.split('.').next().unwrap_or_default();
        let (was_there, defined) = (found.is_some(), entry.define(found, fields, &barred));
        if !was_there && defined.is_err() {
            return defined;
        }
        all_of([
            revoked,
            defined,
            change(&readers, giving),
            unity.admit("schema", &self.schema, &readers),
            unity.admit("catalog", catalog, &readers),
        ])
    }
}
