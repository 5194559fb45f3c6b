//! Every structure of format 1, as it was stored.
//!
//! A type is recognised by the names of its first fields or variants. If one of those is renamed,
//! rename it here too. Nothing else here may ever change: a field that a type has gained since is
//! not listed. Ids are `u64`, and times `i64`.

type Names = &'static [&'static str];

/// Each field has one type, and each variant those of its fields.
pub(super) struct Type {
    pub name: &'static str,
    pub members: &'static [(&'static str, Names)],
}

macro_rules! structures {
    ($($name:ident { $($field:ident: $type:ty),* })*) => {
        pub(super) const STRUCTURES: &[Type] = &[$(Type {
            name: stringify!($name),
            members: &[$((stringify!($field), &[stringify!($type)])),*],
        }),*];
    };
}

macro_rules! enums {
    ($($name:ident { $($variant:ident $(($($type:ty),*))?),* })*) => {
        pub(super) const ENUMS: &[Type] = &[$(Type {
            name: stringify!($name),
            members: &[$((stringify!($variant), &[$($(stringify!($type)),*)?])),*],
        }),*];
    };
}

// Those that are read most often come first.
structures! {
    Tree { root: Option<u64>, level: u8 }
    Version { pages: Tree, page_count: u32, schema: Option<u64>, pins: Tree }
    Commit {
        id: u64, parents: Vec<u64>, time: i64, branch: String, info: CommitInfo, version: u64,
        depth: u64, jump: Option<u64>, partial: Vec<PartialMerge>, oldest_added: i64,
        oldest_in_jump: i64
    }
    CommitInfo {
        actor: String, message: Option<String>, origin: Origin, reads: Vec<(String, Vec<String>)>,
        writes: Vec<String>
    }
    Origin { thread: Option<String>, checkpoint: Option<String>, node: Option<String> }
    Event {
        time: i64, actor: String, action: String, branch: Option<String>, object: Option<String>,
        outcome: Option<String>, thread: Option<String>, commit: Option<u64>, repeats: u32
    }
    CheckpointBody {
        head: Option<Reference>, metadata: Reference,
        channels: Vec<(String, Reference, Option<String>)>,
        inherited: Option<Vec<(String, ChannelHistory)>>
    }

    // History
    Branch {
        id: u64, created_at: i64, expires_at: Option<i64>, owner: Option<String>, head: u64,
        agent: u64, fork: Option<ForkPoint>, last_reset: Option<u64>
    }
    ForkPoint { parent: Ancestor, commit: u64, agent: u64 }
    Ancestor { name: String, id: u64, owner: Option<String>, parent: Option<u64> }
    PartialMerge { commit: u64, tables: Vec<String> }
    Reset { time: i64, old_head: u64, previous: Option<u64> }
    Cursor {
        branch_id: u64, owner: Option<String>, position: Option<Position>, goal: Option<Position>,
        note: Vec<u8>
    }
    Position { commit: u64, reset: Option<u64>, agent: Option<u64>, audit: Option<u64> }
    Replacements { tree: Tree, highest: u64 }
    Settings { created_at: i64 }

    // The audit trail
    Trail { id: u64, sealed: Link, head: Link, recent: Stretch }
    Stretch { events_before: u64, previous: Option<u64>, events: Vec<u8> }
    Link { count: u64, hash: [u8; 16] }
    AuditLog {
        segments: Tree, first_segment: u64, next_segment: u64, start: Link, head: Link,
        taken: Vec<(u64, Link)>
    }
    Segment { end: Link, packed: Vec<u8> }

    // Collection
    Announcement {
        round: u64, phase: Phase, last_finished: i64, bytes_after_last: u64, has_revoked: bool
    }
    Answer { round: u64, roots: Vec<Root> }

    // Schema notes
    Catalog {
        identities: Map<String, Identity>, rules: Map<(String, String), MergeRule>,
        counters: Map<String, (String, u32)>, dropped: Vec<(String, (String, u32))>,
        makers: Map<String, u64>
    }
    Identity { id: u64, columns: Map<String, u64> }

    // The agent volume
    ChannelHistory { seed: Option<Reference>, writes: Vec<(String, Reference)> }
    Publication { call: Option<PublishCall>, source: u64, commit: u64, before: u64, base: Option<u64> }
    PublishCall { path: Vec<(String, String)>, number: u32 }

    // Effects and tokens
    Effect {
        key: String, thread: Option<String>, ttl: Option<Duration>, started_at: i64,
        outcome: Option<(i64, String, Vec<u8>)>
    }
    LingeringThread { thread: String, deleted_at: i64 }
    TokenSalt { salt: Vec<u8>, iterations: u32 }
    Duration { secs: u64, nanos: u32 }
    Token {
        info: TokenInfo, purpose: Purpose, origin: Option<String>, digest: [u8; 32],
        stored_key: [u8; 32], server_key: [u8; 32]
    }
    TokenInfo {
        id: String, role: String, note: Option<String>, created_at: i64, expires_at: Option<i64>,
        branch: Option<String>, branch_id: Option<u64>
    }

    // The policy
    Policy {
        roles: Map<String, Role>, protections: Map<String, Protection>, retention: Retention,
        holds: Map<String, LegalHold>, audited_reads: Vec<String>, syncs: Map<String, SyncJob>
    }
    Role { grants: Vec<Grant>, quota: Quota }
    Grant {
        privilege: Privilege, branch: Option<String>, table: Option<String>,
        columns: Option<Vec<String>>, threads: Option<String>, namespace: Option<Vec<String>>
    }
    Quota { forks: Option<u64>, bytes: Option<u64> }
    Retention {
        history: Option<Duration>, threads: Option<Duration>, items: Option<Duration>,
        forks: Option<Duration>, audit: Option<Duration>
    }
    LegalHold { threads: Option<String>, namespace: Option<Vec<String>> }

    // Erasure
    ErasureJob {
        id: u64, event: Event, subject: Option<Subject>, reach: Vec<(ForeignKey, Vec<Vec<Value>>)>
    }
    RowSubject { table: String, table_ids: Vec<u64>, key: Vec<(String, u64, Value)>, cascade: bool }
    ForeignKey {
        parent: String, parent_columns: Vec<String>, child: String, columns: Vec<String>,
        sets_null: bool
    }

    // Sync jobs
    SyncJob {
        name: String, id: u64, branch: String, direction: Direction, location: String,
        mode: SyncMode, every: Option<Duration>, catalog: Option<UnityCatalog>
    }
    UnityCatalog { url: String, schema: Option<String>, principals: Map<String, String> }
    SyncStatus { position: Option<String>, synced_at: Option<i64>, error: Option<String>, memo: Vec<u8> }
    DeltaMemo { source: String, version: u64, head: u64 }
    DeltaProgress { rounds: u64, tables: Map<String, SyncedTable> }
    SyncedTable { table: String, marks: (Option<i64>, Option<i64>), is_current: bool }
}

enums! {
    PartRow {
        Value(String, Vec<(Vec<u8>, Option<u32>)>), Bytes(Vec<u8>), Group(Vec<u32>),
        Chunked(Vec<u32>)
    }
    Reference {
        Inline(String, Vec<u8>), Part(u32), List(Vec<u32>), Map(Vec<(String, Reference)>),
        Snapshot(Reference), Transcript(String, i64)
    }
    Ref { Branch(Branch), Tag(u64) }
    Phase { Idle, Record, Seal(Vec<u64>), Pause, Drop(Vec<u64>) }
    Root { Commit(u64), Version(u64), History(u64, Option<u64>), Batch(u64), Ancestor(u64), Index(Tree) }
    MergeRule { Sum, Max, Min, Source, Target, Same }
    Purpose { Any, LoginCode, Session }
    Privilege { Read, Write, Schema, Fork, Merge, TimeTravel, Admin }
    Protection { Kept, MergesOnly }
    Subject { Thread(String), Namespace(Vec<String>), Row(RowSubject) }
    Value { Null, Integer(i64), Real(f64), Text(String), Blob(Vec<u8>) }
    Direction { ToDelta(Option<Vec<String>>), FromDelta(String, Vec<String>) }
    SyncMode { Snapshot, Triggered, Continuous }
}

/// The type whose members are the first of `names`.
pub(super) fn find(types: &'static [Type], names: Names) -> Option<&'static Type> {
    types.iter().find(|it| {
        it.members.len() <= names.len()
            && it.members.iter().zip(names).all(|(member, name)| member.0 == *name)
    })
}

/// How many of the `fields` that a structure has today it had in format 1.
pub(crate) fn field_count(fields: Names) -> Option<usize> {
    find(STRUCTURES, fields).map(|it| it.members.len())
}

pub(crate) fn variant_field_count(variants: Names, index: u32) -> Option<usize> {
    find(ENUMS, variants)?.members.get(index as usize).map(|(_, fields)| fields.len())
}
