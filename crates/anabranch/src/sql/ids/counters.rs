//! Which counter a new table draws from.
//!
//! Branches that each create the same table share a counter, so that their rows merge. But if the
//! branches that have used it are all gone, the table *restarts*: it gets a counter that is unused.
//! The low half of a generation counts the drops of a table's namesakes, and the high half restarts.

use anabranch_store::{Error, ErrorKind, Result, Store, Volume, interrupt};
use serde::{Deserialize, Serialize};

use crate::sql::catalog::{Catalog, Counter, counter_name};

const RESTART: u32 = 1 << 16;
/// Older ones have long since committed their table, and are found by it.
const MAX_MAKERS: usize = 64;

/// The counter that tables of one name and number of drops get now.
#[derive(Clone, Serialize, Deserialize)]
struct Choice {
    generation: u32,
    /// The branches that have created such a table, oldest first. Their heads may not show it yet.
    makers: Vec<Maker>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Maker {
    branch: String,
    id: u64,
    /// Whether it was in a thread's own data, which the branch may get at any later time.
    is_private: bool,
}

fn note_name((table, generation): &Counter) -> String {
    format!("ids/{}/{table}", generation % RESTART)
}

pub(crate) struct Counters<'a>(pub &'a Store);

impl Counters<'_> {
    /// The counter that has taken the place of this one.
    pub fn current(&self, counter: Counter) -> Result<Counter> {
        let choice: Option<Choice> = self.0.note(&note_name(&counter))?;
        Ok((counter.0, choice.map_or(counter.1, |choice| choice.generation)))
    }

    /// For a table that is being created on `branch`, and would draw from `usual` without restarts.
    pub fn choose(&self, usual: Counter, branch: &str, is_private: bool) -> Result<Counter> {
        let own = Maker { branch: branch.to_owned(), id: self.id_of(branch)?, is_private };
        let note = note_name(&usual);
        loop {
            let old: Option<Choice> = self.0.note(&note)?;
            let first = || Choice { generation: usual.1, makers: Vec::new() };
            let mut new = old.clone().unwrap_or_else(first);
            // The branch has the write lock, so whatever else it made is in its head.
            new.makers.retain(|maker| *maker != own || is_private);
            while let Some(last) = new.makers.last()
                && self.id_of(&last.branch)? != last.id
            {
                new.makers.pop();
            }
            if new.makers.is_empty() && self.is_abandoned(&(usual.0.clone(), new.generation))? {
                new.generation = new.generation.wrapping_add(RESTART);
            }
            new.makers.retain(|maker| *maker != own);
            new.makers.push(own.clone());
            if new.makers.len() > MAX_MAKERS {
                new.makers.remove(new.makers.iter().position(|it| !it.is_private).unwrap_or(0));
            }
            if self.0.swap_note(&note, old.as_ref(), Some(&new), false)? {
                return Ok((usual.0, new.generation));
            }
            interrupt::check()?;
        }
    }

    /// Moves the tables of a restored branch to the counters that have taken the place of theirs.
    /// False if there are none.
    pub fn rejoin(&self, catalog: &mut Catalog) -> Result<bool> {
        let mut has_moved = false;
        for (table, old) in catalog.counters_in_use() {
            let new = self.current(old.clone())?;
            if new != old {
                let used = self.0.counter(&counter_name(&old))?;
                self.0.modify_counter(&counter_name(&new), |taken| {
                    used.iter().for_each(|ids| taken.insert(ids))
                })?;
                catalog.set_counter(&table, new);
                has_moved = true;
            }
        }
        Ok(has_moved)
    }

    /// 0 if there is no such branch.
    fn id_of(&self, branch: &str) -> Result<u64> {
        let gone =
            |error: Error| if error.kind() == ErrorKind::NotFound { Ok(0) } else { Err(error) };
        self.0.branch(branch).map(|view| view.record.id).or_else(gone)
    }

    /// Whether ids have been taken from it, and no branch has a table that draws from it.
    fn is_abandoned(&self, counter: &Counter) -> Result<bool> {
        let name = counter_name(counter);
        let has_descended = || self.0.counter(&format!("{name}/down")).map(|it| !it.is_empty());
        if self.0.counter(&name)?.is_empty() && !has_descended()? {
            return Ok(false);
        }
        let has_it = |volume| Ok(Catalog::of(&volume)?.uses_counter(counter).then_some(()));
        Ok(self.find_in_schemas(None, has_it)?.is_none())
    }

    /// The first thing that `find` gives for the schema of a branch, apart from `except`.
    pub fn find_in_schemas<T>(
        &self,
        except: Option<&str>,
        find: impl Fn(Volume) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut seen = std::collections::HashSet::new();
        let skipped = except.map(|name| self.id_of(name)).transpose()?;
        for branch in self.0.branches()?.iter().filter(|it| Some(it.record.id) != skipped) {
            interrupt::check()?;
            let volume = branch.main()?.volume;
            if seen.insert(volume.schema_id())
                && let Some(found) = find(volume)?
            {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}
