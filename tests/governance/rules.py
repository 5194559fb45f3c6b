"""Every operation, with the privileges that it takes and its spelling in each front end.

A spelling in Python is an expression over a `Scene`'s attributes, and the others are formatted with
them. `sql` is run through all five front ends.
"""

from dataclasses import dataclass

PRIVILEGES = ("read", "write", "schema", "fork", "merge", "time_travel")


@dataclass(frozen=True)
class Rule:
    needs: str
    """All of these. `any` is some right on the branch, and an empty rule takes only a login."""
    python: str = ""
    cli: str = ""
    http: tuple = ()
    """The operation's id, and its body or query."""
    sql: str = ""


ITEM = {"namespace": ["n"], "key": "k"}
READ, WRITE = "select * from t", "insert into t values (9, 9)"

RULES = [
    # SQL
    Rule("read", sql=READ),
    Rule("write", sql=WRITE),
    Rule("read write", sql="update t set n = n + 1"),
    Rule("read write", sql="delete from t where n = 1"),
    Rule("schema", sql="create table more (id integer primary key)"),
    Rule("schema write", sql="drop table spare"),
    Rule("admin", sql="create role {new}"),
    Rule("admin", sql="grant select on t to {role}"),
    Rule("admin", sql="revoke fork from {role}"),
    Rule("admin", sql="drop role {role}"),
    *(
        Rule("read", sql=f"select * from agent.{table}")
        for table in ("threads", "checkpoints", "messages", "writes", "attempts", "store")
    ),
    *(
        Rule("any", sql=f"select * from system.{table}")
        for table in ("branches", "commits", "tags", "merge_rules", "roles", "grants")
    ),
    Rule("read", sql="select * from system.effects"),
    Rule("read", sql="select * from system.lineage where table_name = 't'"),
    Rule("admin", sql="select count(*) from system.audit"),
    Rule("admin", sql="select * from system.holds"),
    Rule("read", sql="select * from anabranch_diff('{fork.name}')"),
    Rule("fork", sql="select anabranch_fork()"),
    Rule("write merge", sql="select anabranch_merge('{fork.name}')"),
    Rule("write merge", sql="select anabranch_refresh('{behind.name}')"),
    Rule("admin", sql="select anabranch_discard('{fork.name}')"),
    Rule("admin", sql="select anabranch_restore('{discarded.name}')"),
    Rule("any", sql="select * from system.discarded"),
    Rule(
        "write",
        f"branch.executemany({WRITE!r}, [()])",
        http=("batch", {"statements": [{"sql": WRITE}]}),
    ),
    Rule("write", f"branch.executescript({WRITE!r})"),
    Rule("write", f"within(branch.transaction(), {WRITE!r})"),
    Rule("read", f"branch.connect().execute({READ!r})"),
    Rule("read", f"branch.connect(dialect='postgres').execute({READ!r})"),
    Rule("write", f"branch.connect(dialect='postgres').executescript({WRITE!r})"),
    Rule("read time_travel", "branch.execute('select * from words_data')"),
    Rule(
        "write schema", "branch.import_sqlite(sqlite_file)", "import -b {branch.name} {sqlite_file}"
    ),
    # Data in and out
    Rule("write schema", "branch.import_file(csv_file)", "import -b {branch.name} {csv_file}"),
    Rule("write schema", "branch.import_postgres(postgres_url, ['copied'])"),
    Rule(
        "read",
        "branch.export(folder / f'{new}.csv', 't')",
        "export -b {branch.name} {folder}/{new}.csv --table t",
    ),
    Rule("read", "branch.export(folder / f'{new}.sqlite')"),
    Rule("read time_travel", "branch.at(old).export(folder / f'{new}.parquet', 't')"),
    Rule(
        "read time_travel",
        "[*branch.changes(old, cursor=new)]",
        "changes -b {branch.name} --since {old}",
        ("changes", {"since": "{old}"}),
    ),
    Rule(
        "admin",
        "branch.drop_cursor(cursor)",
        "changes -b {branch.name} --cursor {cursor} --drop",
        ("drop_cursor", {"name": "{cursor}"}),
    ),
    Rule("any", sql="select * from system.cursors"),
    Rule("admin", sql="select * from system.syncs"),
    Rule(
        "admin",
        "db.drop_sync(branch.sync_to_delta(folder / new, tables=['t']).name)",
        "sync --list",
    ),
    Rule(
        "admin",
        "branch.sync_from_delta(delta_table, table='pulled', key='id', name=new, every='1h')",
    ),
    Rule(
        "admin",
        "db.drop_sync(branch.sync_from_postgres(postgres_url, ['copied'], mode='snapshot').name)",
    ),
    Rule("admin", "db.sync(job)", "sync {job}"),
    Rule("admin", "db.drop_sync(job)", "sync {job} --drop"),
    # History
    Rule("", "db.branches()", "branches", ("list_branches",)),
    Rule("", "db.tags()", "tag", ("list_tags",)),
    Rule(
        "any",
        "branch.head, branch.parent, branch.created_at, branch.expires_at",
        http=("get_branch",),
    ),
    Rule("read", "branch.log()", "log -b {branch.name}", ("log",)),
    Rule(
        "read time_travel",
        f"branch.at(old).execute({READ!r})",
        f"sql --at {{old}} -b {{branch.name}} '{READ}'",
        ("execute", {"sql": READ, "at": "{old}"}),
    ),
    Rule("read time_travel", f"branch.at(old).connect().execute({READ!r})"),
    Rule("read time_travel", f"branch.at(old).connect(dialect='postgres').execute({READ!r})"),
    Rule("fork", "branch.fork()", "fork {new} --from {branch.name}", ("fork", {})),
    Rule(
        "fork time_travel",
        "branch.fork(at=old)",
        "fork {new} -b {branch.name} --from {old}",
        ("fork", {"at": "{old}"}),
    ),
    Rule("fork write merge", f"within(branch.attempt(), {WRITE!r})"),
    Rule("admin", "branch.discard()", "discard {branch.name}", ("discard",)),
    Rule("", "db.discarded()", "restore", ("list_discarded",)),
    Rule(
        "admin",
        "db.restore(discarded.name)",
        "restore {discarded.name}",
        ("restore", {}, "discarded"),
    ),
    Rule(
        "write schema time_travel",
        "branch.reset(old)",
        "reset -b {branch.name} {old}",
        ("reset", {"point": "{old}"}),
    ),
    Rule("admin", "branch.tag(new)", "tag {new} -b {branch.name}", ("tag", {"name": "{new}"})),
    Rule("admin", "db.delete_tag(tag)", "tag {tag} --delete", ("delete_tag",)),
    # Diff and merge
    Rule("read", "fork.diff().counts, fork.diff().schema", "diff {fork.name} --stat", ("diff",)),
    Rule(
        "read",
        "[*fork.diff(tables=['t'])]",
        "diff {fork.name} --table t",
        ("diff_rows", {"table": "t"}),
    ),
    Rule("read", "fork.diff().threads", "diff {fork.name} --json", ("diff_threads", {}, "fork")),
    Rule("read", "fork.diff().items", http=("diff_items", {}, "fork")),
    Rule("read", "fork.diff().patch('sqlite')", "diff {fork.name} --sql sqlite"),
    Rule("read time_travel", "[*branch.at(old).diff(branch, tables=['t'])]"),
    Rule("write merge", "fork.merge()", "merge {fork.name}", ("merge", {}, "fork")),
    Rule("write merge", "fork.merge(dry_run=True)", "merge {fork.name} --dry-run"),
    Rule("write time_travel", "branch.revert(last, dry_run=True)"),
    Rule("time_travel", sql="select * from anabranch_diff('{old}', '{last}')"),
    Rule("write merge", "branch.merge_all([fork])", http=("merge_all", {"forks": ["{fork.name}"]})),
    Rule("write merge", "behind.refresh()", "refresh {behind.name}", ("refresh", {}, "behind")),
    Rule(
        "write time_travel",
        "branch.revert(last)",
        "revert {last} -b {branch.name}",
        ("revert", {"commit": "{last}"}),
    ),
    Rule(
        "read write time_travel",
        "branch.revert_thread(stepped)",
        "revert --thread {stepped} -b {branch.name}",
        ("revert_thread", {"thread": "{stepped}"}),
    ),
    Rule("schema", "branch.set_merge_rule('t', 'n', 'sum')", "rule -b {branch.name} t n sum"),
    # Threads
    Rule("read", "thread.load()", "history -b {branch.name} chat", ("load",)),
    Rule(
        "read write",
        "thread.answer(1)",
        "answer -b {branch.name} chat 1",
        ("answer", {"value": 1}),
    ),
    Rule("read", "thread.answers()"),
    Rule("write", "within(thread.lock())"),
    Rule("read time_travel", "thread.history()", http=("history",)),
    Rule("read", "saver.get_tuple(config)", "threads -b {branch.name}", ("list_threads",)),
    Rule("read time_travel", "thread.load(at=first)", http=("load", {"at": "{first}"})),
    Rule("read", http=("inspect",)),
    Rule("read time_travel", http=("inspect", {"at": "{first}"})),
    Rule("write", "branch.thread(new).save({})", http=("save", {"state": {}})),
    Rule("read write", f"within(thread.step(), {WRITE!r})"),
    Rule("read time_travel fork", "thread.fork(at=first)", http=("fork_thread", {"at": "{first}"})),
    Rule("read fork", "thread.fork()", http=("fork_thread", {})),
    Rule("read time_travel", "[*saver.list(None)]"),
    Rule("read", "saver.tip(latest)"),
    Rule("read", "saver.get_delta_channel_history(config=latest, channels=['rebuilt'])"),
    Rule(
        "read time_travel", "saver.get_delta_channel_history(config=latest, channels=['messages'])"
    ),
    Rule("read time_travel", "saver.get_transcript(config=config, ref=earlier_transcript)"),
    Rule("write", "saver.put(on(new), checkpoint(), {}, {})"),
    Rule("write", "saver.put_writes(latest, [('a', 1)], 'task')"),
    Rule("write", "saver.delete_thread('chat')", http=("delete_thread",)),
    Rule("write", "saver.delete_for_runs(['run'])"),
    Rule("write", "saver.prune(['chat'])"),
    Rule("write", "within(saver.lock('chat'))"),
    Rule("any", "saver.resume_all(workspace.compile(builder, saver))"),
    Rule("read write", "saver.copy_thread('chat', new)"),
    Rule("write", "saver.import_from(other_saver)"),
    # The workspace
    Rule(
        "read write",
        f"workspace.compile(builder, saver).invoke({{'messages': [{WRITE!r}]}}, on(new))",
    ),
    Rule("read", f"workspace.at(snapshot).execute({READ!r})"),
    Rule("read", "[*workspace.diff(snapshot)]"),
    Rule("read fork time_travel", "workspace.fork(snapshot)"),
    Rule("read write merge", "workspace.publish(snapshot)"),
    Rule("read write merge", "workspace.publish_all([snapshot])"),
    Rule("read write merge", "workspace.promote(snapshot)"),
    Rule("read write time_travel", "workspace.reset(config)"),
    Rule("read write time_travel", "workspace.redo(stale_thread)"),
    # The store and effects
    Rule("read", "store.get(('n',), 'k')", http=("get_item", ITEM)),
    Rule("read", "store.search(('n',))", http=("search_items", {})),
    Rule("read", "store.list_namespaces()", http=("list_namespaces", {})),
    Rule("write", "store.put(('n',), 'k', {})", http=("put_item", {**ITEM, "value": {}})),
    Rule("write", "store.delete(('n',), 'k')", http=("delete_item", ITEM)),
    Rule("write", "store.sweep_ttl()"),
    Rule("read write", "store.import_from(other_store)"),
    Rule("read write", "db.once(new, str)"),
    Rule("write", "branch.defer(new, 1)"),
    Rule("read write", "db.deliver(new, print)"),
    Rule("read", sql="select * from system.deferred"),
    Rule("read write", "db.forget(new)"),
    Rule("read write", "db.resolve(unknown_effect, 1)"),
    # Governance
    Rule("read", "branch.blame('t', {'id': 1})", "blame -b {branch.name} t id=1"),
    Rule("read", "branch.lineage()", "lineage -b {branch.name}"),
    Rule("", "db.retention()", "retention"),
    Rule("admin", "db.set_retention(history='7d')", "retention --history 7d"),
    Rule("admin", "db.set_retention(dry_run=True)", "retention --dry-run"),
    Rule("admin", "db.create_role(new)", "role create {new}"),
    Rule("admin", "db.drop_role(role)", "role drop {role}"),
    Rule("admin", "db.set_quota(role, forks=1)", "role quota {role} --forks 1"),
    Rule("admin", "db.grant(role, 'read')", "grant {role} read"),
    Rule("admin", "db.revoke(role, 'fork')", "revoke {role} fork"),
    Rule("admin", "fork.protect()", "protect {fork.name}"),
    Rule("admin", "protected.unprotect()", "protect {protected.name} --off"),
    Rule("admin", "db.hold(new, threads=new)", "hold {new} --threads {new}"),
    Rule("admin", "db.release_hold(hold)", "hold {hold} --release"),
    Rule("admin", "db.audit_reads(False)", "audit reads --off"),
    Rule("admin", "db.verify_audit()", "audit verify", ("verify_audit",)),
    Rule("admin", "db.erase(thread=new)", "erase --thread {new}"),
    Rule("admin", "db.create_token('admin')", "token create"),
    Rule("admin", "branch.create_token()", "token create -b {branch.name}"),
    Rule("admin", "db.tokens()", "token list"),
    Rule("admin", "db.revoke_token(token)", "token revoke {token}"),
    Rule("admin", "db.gc()", "gc", ("collect",)),
    Rule("admin", http=("storage",)),
    Rule("admin", "db.check()", "check"),
    Rule("admin", "db.backup(folder / new)", "backup {folder}/{new}"),
    *(Rule("", http=(name,)) for name in ("metrics", "get_session", "end_session")),
]

WITHOUT_A_RULE = {
    "reaches no data": """
        Database.branch Database.main Database.close Branch.name Branch.thread Snapshot.commit
        AnabranchSaver.from_conn_string AnabranchSaver.anabranch_saver
        AnabranchSaver.get_next_version
        AnabranchStore.from_conn_string AnabranchStore.supports_ttl
        AnabranchSaver.setup AnabranchSaver.close AnabranchStore.setup AnabranchStore.close
        http.health http.openapi cli.help
    """,
    "opens the storage itself": "cli.init cli.serve",
    "starts a front end whose own tests try it with a role": "cli.mcp cli.ui http.log_in",
    "can only fail, on what cannot be written": "Snapshot.executemany Snapshot.executescript",
    "is a part of a graph's run, or of a call that has a rule": """
        Workspace.execute Workspace.executemany Workspace.executescript Workspace.connect
        Workspace.refresh Workspace.resolve Workspace.middleware Workspace.tools
        Workspace.step Workspace.defer AnabranchStore.batch
    """,
}
