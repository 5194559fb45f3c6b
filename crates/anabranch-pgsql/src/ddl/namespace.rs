//! `CREATE`, `ALTER` and `DROP SCHEMA`.

use super::{Definer, Words};
use crate::schema::{PUBLIC, RESERVED_PREFIX, Record, Table, enum_of, no_schema};
use crate::{Error, Result};

/// Those of SQLite and of Anabranch, and the standard's.
const RESERVED: &[&str] = &["agent", "system", "main", "temp", "information_schema"];

impl Definer<'_> {
    pub(super) fn create_schema(&mut self, words: &mut Words<'_>) -> Result<()> {
        let may_exist = words.eat("if not exists");
        words.eat("authorization");
        let name = words.name()?;
        // Like OWNER TO, it changes nothing.
        words.eat("authorization").then(|| words.parse_owner()).transpose()?;
        if self.schema.namespace(&name).is_some() {
            let error = Error::new("42P06", format!("schema \"{name}\" already exists"));
            return self.skip_if(may_exist, error);
        }
        if name == PUBLIC {
            return self.execute(&Record::schema(PUBLIC).removal());
        }
        let lower = name.to_ascii_lowercase();
        let has_prefix = ["pg_", "sqlite_", RESERVED_PREFIX].iter().any(|it| lower.starts_with(it));
        if has_prefix || lower == PUBLIC || RESERVED.contains(&&*lower) {
            return Err(Error::new("42939", format!("the schema name \"{name}\" is reserved")));
        }
        if name.contains('.') {
            return Err(Error::unsupported(format!("a dot in the schema name \"{name}\"")));
        }
        if let Some(taken) =
            self.names().find(|it| it.to_ascii_lowercase().starts_with(&format!("{lower}.")))
        {
            let error = Error::unsupported(format!("a schema \"{name}\" beside \"{taken}\""));
            return Err(error.with_hint("Rename that first, or it would move into the schema."));
        }
        self.put(&Record::schema(&name), &true)
    }

    /// Those of all tables, views, sequences and types, as they are stored.
    fn names(&self) -> impl Iterator<Item = String> {
        let tables = self.schema.tables().filter(|it| !it.is_temporary).map(|it| it.name.clone());
        let sequences = self.schema.sequences().filter(|it| !it.is_key).map(|it| it.name.clone());
        tables.chain(sequences).chain(self.schema.enums().filter_map(enum_of).map(|it| it.0))
    }

    pub(super) fn alter_schema(&mut self, words: &mut Words<'_>) -> Result<()> {
        let name = words.name()?;
        self.schema.namespace(&name).ok_or_else(|| no_schema(&name))?;
        if words.eat_owner()? { Ok(()) } else { Err(words.refusal("ALTER SCHEMA")) }
    }

    pub(super) fn drop_schema(&mut self, name: &str, cascade: bool) -> Result<()> {
        let schema = self.schema.clone();
        let is_inside = |stored: &str| schema.split(stored).0 == name;
        let inside: Vec<_> = self.names().filter(|it| is_inside(it)).collect();
        for stored in &inside {
            self.give_up(&format!("schema {name}"), schema.split(stored).1.to_owned(), cascade)?;
        }
        let tables: Vec<&Table> = schema.tables().filter(|it| it.namespace() == name).collect();
        self.drop_tables(&tables, true)?;
        self.refresh()?;
        for sequence in self.schema.clone().sequences().filter(|it| it.namespace == name) {
            self.drop_sequence(sequence, true)?;
        }
        for kind in schema.enums().filter(|kind| enum_of(*kind).is_some_and(|it| is_inside(&it.0)))
        {
            self.drop_enum(kind, true)?;
        }
        match name {
            PUBLIC => self.put(&Record::schema(name), &false),
            _ => self.execute(&Record::schema(name).removal()),
        }
    }

    /// A view finds its tables by name each time, so a new table must not come before one of them.
    pub(super) fn require_no_capture(&self, new: &Table) -> Result<()> {
        let name = [new.own_name().to_owned()];
        for view in self.schema.tables().filter(|it| it.original.is_some() && it.path.len() > 1) {
            let place = |table: &Table| view.path.iter().position(|it| it == table.namespace());
            if let Ok(old) = self.schema.inside(view).find(&name)
                && view.reads(&old.name)
                && place(new).is_some_and(|new| Some(new) < place(old))
            {
                let (new, old, view) = (new.qualified(), old.qualified(), view.qualified());
                return Err(Error::unsupported(format!(
                    "{new}, which would hide {old} from view {view},"
                ))
                .with_hint("Make the view again with a search path of one schema."));
            }
        }
        Ok(())
    }
}
