//! Calls on the change feed and on sync jobs.

use super::{ONCE, REPEATABLE, calls};
use crate::api::remote::Handle;
use crate::api::remote::held::Grip;
use crate::api::{Feed, SyncReport};
use crate::feed::{FeedEntry, FeedOptions};
use crate::rights::SyncJob;

calls! { it:
    OpenFeed { feed: Handle, branch: String, options: FeedOptions } -> (), REPEATABLE,
        it.held.insert(feed.id, Grip::Loose, it.branch(&branch).changes(options)?);
    FetchFeed { feed: Handle } -> Vec<FeedEntry>, ONCE.local().untimed(),
        it.held.with(feed.id, Feed::fetch);
    Acknowledge { feed: Handle, count: usize } -> (), ONCE.local(),
        it.held.with(feed.id, |feed: &mut Feed| feed.acknowledge(count));
    DropCursor { branch: String, name: String } -> (), ONCE, it.branch(&branch).drop_cursor(&name);

    DefineSync { branch: String, job: SyncJob, rebuild: bool } -> SyncReport, REPEATABLE.untimed(),
        it.branch(&branch).sync(job, rebuild);
    RunSync { name: String, rebuild: bool } -> SyncReport, REPEATABLE.untimed(),
        it.db.run_sync(&name, rebuild);
    DropSync { name: String } -> (), ONCE.untimed(), it.db.drop_sync(&name);
    Syncs {} -> Vec<SyncJob>, REPEATABLE, it.db.syncs();
}
