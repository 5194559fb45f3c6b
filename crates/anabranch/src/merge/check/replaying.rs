//! Running a program on the target.

use std::collections::HashMap;

use anabranch_store::{CommitId, Draft, Error, ErrorKind, Result, Volume};

use super::finding::Finding;
use super::history::{Item, Placed, Program, placed};
use super::replayed::ReplayedData;
use super::{ReadCheck, renames};
use crate::merge::bases::MergeBases;
use crate::merge::conflict::{ConflictHandler, ConflictPolicy};
use crate::merge::options::OnConflict;
use crate::merge::three_way::three_way;
use crate::rights::Rights;
use crate::sql::script::{Outcome, Step};
use crate::sql::{Replay, Unrepeatable};

/// `None` if something in it cannot be run here.
pub(super) fn replay(
    check: &ReadCheck<'_>,
    program: &Program,
    target: &Volume,
) -> Result<Option<(ReplayedData, Vec<Finding>)>> {
    let mut replaying = Replaying::new(check, program.steps(), target);
    replaying.follows_names = replaying.has_other_schemas(program)?;
    match replaying.run(&program.items) {
        Err(error) if error.detail::<Unrepeatable>().is_some() => return Ok(None),
        ran => ran?,
    }
    let draft = replaying.open.take().map(Replay::finish).transpose()?;
    let draft = draft.unwrap_or_else(|| Draft::new(replaying.volume.clone()));
    let data = ReplayedData::new(&check.context.readers, draft, program, replaying.has_other_names);
    Ok(Some((data, replaying.findings)))
}

pub(super) struct Replaying<'a> {
    check: &'a ReadCheck<'a>,
    /// The data before what `open` has run.
    volume: Volume,
    open: Option<Replay<'a>>,
    needs_dialect: bool,
    /// Whether some statements ran under another schema than the target's.
    follows_names: bool,
    /// The commit whose names the data has.
    named_as: Option<CommitId>,
    has_other_names: bool,
    /// By role and branch.
    rights: HashMap<(Option<String>, String), Rights>,
    pub findings: Vec<Finding>,
}

fn unrepeatable(error: Error) -> Error {
    use ErrorKind::{Constraint, InvalidInput, LimitExceeded, NotFound, PermissionDenied, Sql};
    match error.kind() {
        Constraint | InvalidInput | LimitExceeded | NotFound | PermissionDenied | Sql => {
            error.with_detail(Unrepeatable)
        }
        _ => error,
    }
}

impl<'a> Replaying<'a> {
    pub fn new<'s>(
        check: &'a ReadCheck<'a>,
        steps: impl Iterator<Item = &'s Step>,
        target: &Volume,
    ) -> Self {
        Self {
            check,
            volume: target.clone(),
            open: None,
            needs_dialect: steps.filter_map(Step::run).any(|run| run.statement.dialect.is_some()),
            follows_names: false,
            named_as: None,
            has_other_names: false,
            rights: HashMap::new(),
            findings: Vec::new(),
        }
    }

    fn has_other_schemas(&self, program: &Program) -> Result<bool> {
        let (check, schema) = (self.check, self.volume.schema_id());
        let mut seen = program.placed().map(|it| it.stands_on).collect::<Vec<_>>();
        seen.dedup();
        // With one base, a source of the target's schema has had no other.
        for commit in seen.iter().filter(|_| seen != check.base.commits) {
            if check.data_of(*commit)?.is_some_and(|it| it.schema_id() != schema) {
                return Ok(true);
            }
        }
        Ok(check.source.volume.schema_id() != schema)
    }

    fn replay(&mut self) -> Result<&mut Replay<'a>> {
        let begin = || self.check.context.replayer.begin(&self.volume, self.needs_dialect);
        let replay = self.open.take().map_or_else(begin, Ok)?;
        Ok(self.open.insert(replay))
    }

    /// Stores the data as it is now.
    pub fn volume(&mut self) -> Result<Volume> {
        if let Some(replay) = self.open.take() {
            self.volume = replay.finish()?.save()?;
        }
        Ok(self.volume.clone())
    }

    fn run(&mut self, items: &[Item]) -> Result<()> {
        for item in items {
            match item {
                Item::Steps(placed) => {
                    self.take_names_of(placed.follows).map_err(unrepeatable)?;
                    placed
                        .block
                        .steps
                        .iter()
                        .try_for_each(|step| self.step(placed, step).map(drop))?;
                }
                Item::Rows { commit, since } => {
                    self.apply_rows(*commit, since).map_err(unrepeatable)?
                }
                Item::Aside(items) if only_reads(items) => self.run(items)?,
                Item::Aside(items) => {
                    let before = (self.volume()?, self.named_as);
                    self.run(items)?;
                    (self.open, (self.volume, self.named_as)) = (None, before);
                }
            }
        }
        Ok(())
    }

    /// Gives a statement's outcome, and notes a finding if that is another than it was.
    pub fn step(&mut self, placed: &Placed, step: &Step) -> Result<Option<Outcome>> {
        let rights = self.rights_of(placed).map_err(unrepeatable)?;
        let Some((now, run)) = self.replay()?.step(step, &rights)?.zip(step.run()) else {
            return Ok(None);
        };
        if placed.checks(step) && run.outcome.differs_from(&now.outcome) {
            let statement = now.statement.as_deref();
            self.findings.push(Finding::of_outcome(
                placed,
                step,
                &now.outcome,
                statement,
                self.has_other_names,
            ));
        }
        Ok(Some(now.outcome))
    }

    /// Its writer's, as they are now: on its own fork while that exists, and otherwise on the target.
    fn rights_of(&mut self, placed: &Placed) -> Result<Rights> {
        let role = &placed.block.role;
        let key =
            (role.clone(), role.as_ref().map(|_| placed.commit.branch.clone()).unwrap_or_default());
        if let Some(known) = self.rights.get(&key) {
            return Ok(known.clone());
        }
        let (context, target) = (self.check.context, self.check.branch);
        let own = (!key.1.is_empty()).then(|| context.store.branch(&key.1).ok()).flatten();
        let rights =
            context.caller.as_writer(role.as_deref()).try_on(own.as_ref().unwrap_or(target))?;
        let rights = rights.ok_or_else(|| Error::not_found("its writer has lost all rights"))?;
        let rights = if own.is_some() { rights } else { rights.in_private() };
        Ok(self.rights.entry(key).or_insert(rights).clone())
    }

    /// Renames tables and columns to what a statement that followed `commit` called them.
    fn take_names_of(&mut self, commit: CommitId) -> Result<()> {
        if !self.follows_names || self.named_as.replace(commit) == Some(commit) {
            return Ok(());
        }
        let (context, written_on) = (self.check.context, self.check.data_of(commit)?);
        let Some(written_on) = written_on else { return Ok(()) };
        let schema = |volume: &Volume| context.readers.open(volume).map(|it| it.schema.clone());
        let renames = renames::statements(&*schema(&self.volume()?)?, &*schema(&written_on)?);
        self.has_other_names |= !renames.is_empty();
        let rights = context.caller.as_writer(None).on_database()?;
        renames.iter().try_for_each(|sql| self.replay()?.run_sql(sql, &rights))
    }

    fn apply_rows(&mut self, commit: CommitId, since: &[CommitId]) -> Result<()> {
        let context = self.check.context;
        let base = context.store.merge_base(&[commit], &[since, self.check.heads].concat())?;
        let volumes = [
            &MergeBases(context).volume(&base)?,
            &context.store.snapshot(commit)?.volume,
            &self.volume()?,
        ];
        let mut handler = ConflictHandler::new(ConflictPolicy::User(&OnConflict::Source), "");
        self.volume = three_way(&context.readers, volumes, None, &mut handler)?;
        handler.open.first().map_or(Ok(()), |_| Err(Error::invalid("its rows do not fit")))
    }
}

fn only_reads(items: &[Item]) -> bool {
    items.iter().all(|item| matches!(item, Item::Steps(_)))
        && !placed(items).any(|it| it.block.writes())
}
