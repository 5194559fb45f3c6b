//! Looking for damage in every branch, each by its difference from a volume that has passed.

use std::collections::HashSet;

use anabranch_store::{BranchView, Error, ErrorKind, Result, Verification, Volume};

use super::engine::Engine;
use crate::diff::Checker;

/// The commit that this many forks have in common is worth a check of its own.
const MANY_FORKS: usize = 3;

impl Engine {
    pub fn check(&self) -> Result<Verification> {
        let verified = self.store.verify()?;
        let mut branches = self.store.branches_and_discarded()?;
        // A branch is likely to be much like the one that was made before it.
        branches.sort_by_key(|it| (it.record.fork_commit().is_some(), it.record.created_at));
        let (mut data, mut agents) = (Checker::default(), Checker::default());
        let mut checked = HashSet::new();
        for group in branches.chunk_by(|a, b| a.record.fork_commit() == b.record.fork_commit()) {
            data.base = None;
            match self.check_base(&mut data, group) {
                Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
                // Damage there counts only if a branch still has it.
                _ => {}
            }
            for branch in group {
                let mut check = || {
                    let (main, agent) = (branch.main()?.volume, branch.agent()?);
                    if checked.insert(main.id()) {
                        self.check_data(&mut data, &main)?;
                    }
                    if checked.insert(agent.id()) {
                        agents.check(&agent, |changed| self.agents.check(branch, changed))?;
                    }
                    Ok(())
                };
                check().map_err(|it: Error| it.context(format_args!("in {:?}", branch.name)))?;
            }
        }
        Ok(verified)
    }

    /// Forks of one commit differ less from it than from each other.
    fn check_base(&self, checker: &mut Checker, forks: &[BranchView]) -> Result<()> {
        let Some(base) = forks[0].record.fork_commit() else { return Ok(()) };
        if forks.iter().filter(|it| it.record.head != base).count() >= MANY_FORKS {
            let volume = self.store.snapshot(base)?.volume;
            self.check_data(checker, &volume)?;
            checker.base = volume.id();
        }
        Ok(())
    }

    fn check_data(&self, checker: &mut Checker, volume: &Volume) -> Result<()> {
        checker.check(volume, |changed| match changed {
            Some(_) => Ok(()),
            None => self.sql.check_integrity(volume.clone()),
        })
    }
}
