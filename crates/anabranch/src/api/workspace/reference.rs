//! The value by which a thread's state names its data.

use crate::agent::DataRef;
use crate::api::Snapshot;

/// Its text is all that is stored. While it lives, so do the commits that it holds.
#[derive(Clone)]
pub struct Ref {
    pub name: DataRef,
    /// Empty for one that was read from its text.
    pub(super) held: Vec<Snapshot>,
    /// The branch's commits that it stands on, which publishing will need.
    pub(super) bases: Vec<Snapshot>,
}

impl From<DataRef> for Ref {
    fn from(name: DataRef) -> Self {
        Self { name, held: Vec::new(), bases: Vec::new() }
    }
}

impl Ref {
    pub fn parse(text: &str) -> Option<Self> {
        DataRef::parse(text).map(Self::from)
    }

    /// For a commit of the branch itself.
    pub fn on_branch(head: Snapshot, branch: &str, is_named: bool) -> Self {
        let name = DataRef {
            heads: vec![head.commit().id],
            branch: branch.to_owned(),
            is_named,
            is_dirty: false,
        };
        Self { name, held: vec![head.clone()], bases: vec![head] }
    }

    /// Whether it was made in this process, and so cannot have been passed in from another thread.
    pub fn is_held(&self) -> bool {
        !self.held.is_empty()
    }

    pub(super) fn moved(&self, head: Snapshot, is_dirty: bool) -> Self {
        let name = DataRef { heads: vec![head.commit().id], is_dirty, ..self.name.clone() };
        Self { name, held: vec![head], bases: self.bases.clone() }
    }

    /// For the start of a run, which has written nothing yet.
    pub fn cleaned(&self) -> Self {
        Self { name: DataRef { is_dirty: false, ..self.name.clone() }, ..self.clone() }
    }

    /// The heads of parallel tasks, in order. It reads nothing, so it can be repeated freely.
    pub fn union(refs: &[&Self]) -> Option<Self> {
        let mut all = Self { name: refs.last()?.name.clone(), held: Vec::new(), bases: Vec::new() };
        let mut seen = std::collections::HashSet::new();
        all.name.heads = refs
            .iter()
            .flat_map(|it| it.name.heads.clone())
            .filter(|it| seen.insert(*it))
            .collect();
        all.name.is_dirty = refs.iter().any(|it| it.name.is_dirty);
        all.held = refs.iter().flat_map(|it| it.held.clone()).collect();
        seen.clear();
        all.bases = refs
            .iter()
            .flat_map(|it| &it.bases)
            .filter(|it| seen.insert(it.commit().id))
            .cloned()
            .collect();
        Some(all)
    }
}
