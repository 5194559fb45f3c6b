//! Calls on the policy, the audit trail, lineage and erasure.

use anabranch_store::{Anchor, CommitId};

use super::{ONCE, REPEATABLE, calls};
use crate::diff::Row;
use crate::erasure::{Erasure, ErasureReport};
use crate::lineage::Blame;
use crate::retention::RetentionReport;
use crate::rights::{PolicyChange, Retention};

calls! { it:
    ChangePolicy { change: PolicyChange } -> (), ONCE, it.db.change_policy(change);
    VerifyAudit { anchor: Option<Anchor> } -> (u64, Anchor), REPEATABLE.untimed(),
        it.db.verify_audit(anchor);
    ReadRetention {} -> Retention, REPEATABLE, it.db.retention();
    PreviewRetention { change: Retention } -> RetentionReport, REPEATABLE.untimed(),
        it.db.preview_retention(change);
    Erase { erasure: Erasure } -> ErasureReport, ONCE.untimed(), it.db.erase(erasure);
    ReadBlame { branch: String, table: String, key: Row, column: Option<String> } -> Vec<Blame>,
        REPEATABLE, it.branch(&branch).blame(&table, key, column.as_deref());
    /// Each as JSON.
    LineageEvents { branch: String, since: Option<CommitId>, namespace: String } -> Vec<String>,
        REPEATABLE, {
            let events = it.branch(&branch).lineage_events(since, &namespace)?;
            Ok(events.iter().map(ToString::to_string).collect())
        };
}
