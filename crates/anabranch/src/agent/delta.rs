//! Channels that a checkpoint does not store, and that are rebuilt from its ancestors' writes.

use std::collections::{BTreeMap, HashSet};

use anabranch_store::Result;

use super::checkpoint::{ChannelHistory, CheckpointKey};
use super::parts::Ref;
use super::tables::{Tables, ThreadId};

type Histories = BTreeMap<String, ChannelHistory<Ref>>;

/// LangGraph's own channels carry control flow for one step, and are never rebuilt.
fn is_control_channel(name: &str) -> bool {
    let reserved = name.starts_with("__") && name.ends_with("__") && name != "__root__";
    reserved || name.starts_with("__pregel") || name.starts_with("branch:to:")
}

impl Tables<'_> {
    /// One history for each of `channels`, in their order.
    pub fn channel_histories(
        &self,
        key: &CheckpointKey,
        channels: &[String],
    ) -> Result<Vec<ChannelHistory>> {
        let empty = || ChannelHistory { seed: None, writes: Vec::new() };
        let Some(thread) = self.find_thread(&key.thread)? else {
            return Ok(channels.iter().map(|_| empty()).collect());
        };
        let wanted = |name: &str| channels.iter().any(|channel| channel == name);
        let found = self.walk_back(thread, &key.namespace, &key.id, &wanted, channels.len())?;
        let load = |history: &ChannelHistory<Ref>| {
            let writes = history
                .writes
                .iter()
                .map(|(task, value)| Ok((task.clone(), self.load(thread, value)?)));
            Ok(ChannelHistory {
                seed: history.seed.as_ref().map(|seed| self.load(thread, seed)).transpose()?,
                writes: writes.collect::<Result<_>>()?,
            })
        };
        channels
            .iter()
            .map(|channel| found.get(channel).map_or_else(|| Ok(empty()), load))
            .collect()
    }

    /// Whether the checkpoint's own state may need these channels' histories. That of any other
    /// channel is only its earlier values.
    pub fn rebuilds(&self, key: &CheckpointKey, channels: &[String]) -> Result<bool> {
        let Some((_, body)) = self.body_of(key)? else { return Ok(true) };
        let is_rebuilt = |name: &String| !is_control_channel(name) && body.channel(name).is_none();
        Ok(body.head.is_some() && channels.iter().all(is_rebuilt))
    }

    /// All that a checkpoint would lose with its ancestors.
    pub(super) fn inheritance(
        &self,
        thread: ThreadId,
        namespace: &str,
        id: &str,
    ) -> Result<Histories> {
        let own = self.body(thread, namespace, id)?.map(|(_, body)| body);
        let wanted = |name: &str| {
            !is_control_channel(name) && own.as_ref().is_some_and(|own| own.channel(name).is_none())
        };
        self.walk_back(thread, namespace, id, &wanted, usize::MAX)
    }

    /// Follows parents until `enough` of the wanted channels have met a stored value.
    fn walk_back(
        &self,
        thread: ThreadId,
        namespace: &str,
        id: &str,
        wanted: &dyn Fn(&str) -> bool,
        enough: usize,
    ) -> Result<Histories> {
        let mut found = Histories::new();
        // Adds to a channel's history from the front, unless it has reached its seed.
        let mut prepend = |channel: String, seed: Option<Ref>, write: Option<(String, Ref)>| {
            if !wanted(&channel) {
                return false;
            }
            let history =
                found.entry(channel).or_insert(ChannelHistory { seed: None, writes: Vec::new() });
            if history.seed.is_some() {
                return false;
            }
            history.writes.extend(write);
            history.seed = seed;
            history.seed.is_some()
        };
        let (mut seeded, mut visited) = (0, HashSet::new());
        let mut current =
            self.body(thread, namespace, id)?.map(|(parent, body)| (parent, body.inherited));
        while let Some((parent, inherited)) = current.take().filter(|_| seeded < enough) {
            if let Some(inherited) = inherited {
                for (channel, history) in inherited {
                    for write in history.writes.into_iter().rev() {
                        prepend(channel.clone(), None, Some(write));
                    }
                    prepend(channel, history.seed, None);
                }
            } else if let Some(parent) = parent.filter(|parent| visited.insert(parent.clone()))
                && let Some((grandparent, body)) = self.body(thread, namespace, &parent)?
            {
                for (_, task, _, channel, value) in
                    self.write_rows(thread, namespace, &parent)?.into_iter().rev()
                {
                    prepend(channel, None, Some((task, value)));
                }
                for (channel, value, _) in body.channels {
                    seeded += usize::from(prepend(channel, Some(value), None));
                }
                current = Some((grandparent, body.inherited));
            }
        }
        found.values_mut().for_each(|history| history.writes.reverse());
        Ok(found)
    }
}
