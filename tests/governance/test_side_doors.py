"""The ways round a grant, each closed."""

import pytest
from langgraph.checkpoint.base import empty_checkpoint

from anabranch import Error, MergeConflict, PermissionDenied
from anabranch.langgraph import AnabranchSaver, AnabranchStore

from .loans import SECRET, column, refused, rows


@pytest.mark.parametrize(
    "sql",
    [
        "select * from loans",
        "select id from loans where ssn like 'q%'",
        "select id from loans order by ssn",
        "select count(*) from secrets",
        "select 1 from secrets",
        "select id from loans where exists (select 1 from secrets)",
        "with loans as (select * from main.secrets) select * from loans",
        "select id from loans join (select 'x' as ssn) using (ssn)",
        "select id from loans natural join (select 'x' as ssn)",
        "insert into notes (body) select ssn from loans",
        "insert into notes select * from secrets",
        "update notes set body = (select ssn from loans)",
        "update loans set amount = 1",
        "delete from secrets",
        "drop table secrets",
        "alter table loans rename column ssn to open",
        "create index by_ssn on loans (ssn)",
        "select * from system.audit",
        "select * from system.holds",
        "select * from agent.checkpoints",
    ],
)
def test_sql_reaches_only_what_is_granted(agent, sql):
    with refused("lacks"):
        agent.main.execute(sql)
    assert rows(agent.main, "select id, amount from loans") == [(1, 100), (2, 200)]


@pytest.mark.parametrize("table", ["dbstat", "sqlite_dbpage", "sqlite_stat1", "sqlite_stat4"])
def test_sqlite_s_own_tables_show_no_data(agent, loans, table):
    loans.execute("analyze")
    with pytest.raises(Error, match=r"lacks|no such table"):
        agent.main.execute(f"select * from {table}")


def test_a_fork_shows_no_more_than_its_parent(db, agent, loans):
    db.grant("agent", "read", branch="open-*")
    loans.fork("open-1").fork("open-2")
    own = agent.main.fork("own")
    for fork in (agent.branch("open-1"), agent.branch("open-2"), own, own.fork("deeper")):
        assert column(fork, "select amount from loans") == [100, 200]
        with refused("read"):
            fork.execute("select ssn from loans")


def test_a_fork_shows_no_more_once_the_branch_between_is_gone(db, agent, loans):
    db.grant("agent", "read", branch="open-*")
    loans.fork("open-1").fork("open-2")
    db.branch("open-1").discard()
    with refused("read"):
        agent.branch("open-2").execute("select ssn from loans")


def test_a_fork_of_one_branch_cannot_start_from_another_s_data(agent, loans):
    other = loans.fork("other")
    other.execute(f"update notes set body = '{SECRET}'")
    other.tag("there")
    agent.main.execute("update notes set body = 'mine'")
    for point in ("other", "there", other.head):
        for reach in (agent.main.at, lambda it: agent.main.fork(at=it), agent.main.fork().reset):
            with pytest.raises(Error):
                reach(point).execute("select * from notes")


def test_a_role_writes_in_its_own_fork_and_merges_only_with_rights(db, agent, loans):
    fork = agent.main.fork("mine")
    fork.execute("update loans set amount = 5 where id = 1")
    fork.execute("update notes set body = 'seen'")
    with refused("merge"):
        fork.merge()
    db.grant("agent", "merge", branch="main")
    with refused("write.*loans"):
        fork.merge()
    assert column(loans, "select body from notes") == ["open"]
    db.grant("agent", "write", branch="main", table="loans", columns=["amount"])
    fork.merge()
    assert column(loans, "select amount from loans") == [5, 200]


@pytest.mark.parametrize(
    ("change", "lacking"),
    [
        ("update secrets set body = 'x'", "write"),
        ("delete from loans where id = 1", "write"),
        ("create table more (id integer primary key)", "schema"),
        ("drop table notes", "schema"),
    ],
)
def test_a_merge_takes_the_right_to_each_change(db, agent, change, lacking):
    db.grant("agent", "merge", branch="main")
    db.grant("agent", "write", branch="main", table="loans", columns=["amount"])
    fork = agent.main.fork()
    fork.execute(change)
    with refused(lacking):
        fork.merge()


def test_a_merge_brings_nothing_out_of_a_branch_that_cannot_be_read(db, agent, loans):
    loans.fork("other").execute(f"update notes set body = '{SECRET}'")
    db.grant("agent", "merge")
    for into in (agent.main, agent.main.fork()):
        with refused("read"):
            into.merge_all(["other"])
        assert column(into, "select body from notes") == ["open"]


def test_a_role_cannot_write_in_another_s_fork(db, agent, loans):
    db.grant("agent", "read", branch="theirs")
    loans.fork("theirs")
    theirs = agent.branch("theirs")
    for act in (lambda: theirs.execute("delete from notes"), theirs.discard):
        with refused():
            act()


def test_the_past_takes_time_travel(db, agent, loans):
    db.grant("agent", "read", threads="*")
    loans.tag("before")
    first = loans.thread("t").save({"step": 1})
    loans.thread("t").save({"step": 2})
    loans.execute("update notes set body = 'new'")
    main, own = agent.main, agent.main.fork()
    ways = [
        lambda: main.at("before").execute("select * from notes"),
        lambda: main.fork(at="before").execute("select * from notes"),
        lambda: (own.reset("before"), own.execute("select * from notes")),
        lambda: [*main.diff("before", tables=["notes"])],
        lambda: main.thread("t").load(at=first),
        lambda: main.thread("t").fork(at=first),
    ]
    for way in ways:
        with refused("time_travel"):
            way()
    assert main.thread("t").load() == {"step": 2}
    assert column(main, "select state ->> 'step' from agent.checkpoints") == [2]
    db.grant("agent", "time_travel", branch="main")
    for way in ways:
        way()
    with refused("read"):
        main.at("before").execute("select ssn from loans")


def test_the_saver_loads_an_older_checkpoint_only_with_time_travel(db, agent):
    db.grant("agent", "read", threads="t")
    db.grant("agent", "write", threads="t")
    saver, thread = AnabranchSaver(agent.main), {"thread_id": "t", "checkpoint_ns": ""}
    first = saver.put({"configurable": thread}, empty_checkpoint(), {}, {})
    second = saver.put(first, empty_checkpoint(), {}, {})
    assert saver.get_tuple({"configurable": thread}).config == second
    assert saver.get_tuple(second).config == second
    with refused("time_travel"):
        saver.get_tuple(first)


def test_a_removed_message_takes_time_travel(db, agent, loans):
    db.grant("agent", "read", threads="t")
    for content in (SECRET, "redacted"):
        loans.thread("t").save({"messages": [{"role": "user", "content": content}]})
    assert column(agent.main, "select content from agent.messages") == ["redacted"]
    db.grant("agent", "time_travel", threads="t")
    assert column(agent.main, "select content from agent.messages") == [SECRET, "redacted"]


def test_a_copy_of_a_thread_opens_none_of_its_past(db, agent, loans):
    loans.thread("t").save({})
    for privilege, threads in (("read", "*"), ("write", "own"), ("time_travel", "own")):
        db.grant("agent", privilege, threads=threads)
    with refused("time_travel"):
        AnabranchSaver(agent.main).copy_thread("t", "own")


def test_a_log_names_only_what_can_be_read(agent, loans):
    loans.execute("update secrets set body = (select ssn || amount from loans)")
    [commit] = agent.main.log(1)
    assert [*commit.writes] == []
    assert {table: [*columns] for table, columns in commit.reads.items()} == {"loans": ["amount"]}


def test_a_view_runs_with_its_reader_s_rights(db, agent, loans):
    loans.execute("create view wide as select id, ssn from loans")
    db.grant("agent", "read", table="wide")
    fork = agent.main.fork()
    fork.execute("create view mine as select * from secrets")
    for branch, view in ((agent.main, "wide"), (fork, "mine")):
        with refused("read"):
            branch.execute(f"select * from {view}")


def test_a_trigger_runs_with_its_writer_s_rights(agent, loans):
    loans.execute(
        "create trigger copies after insert on notes begin "
        "update notes set body = (select body from secrets) where id = new.id; end"
    )
    with refused("read"):
        agent.main.execute("insert into notes (body) values ('x')")
    assert column(loans, "select body from notes") == ["open"]


def test_a_role_cannot_leave_a_trigger_for_an_admin_to_run(db, agent, loans):
    db.grant("agent", "schema", table="notes")
    db.grant("agent", "merge")
    trap = "create trigger t after insert on loans begin insert into notes values (9, new.ssn); end"
    with refused():
        agent.main.execute(trap.replace("on loans", "on notes").replace("new.ssn", "1"))
    fork = agent.main.fork()
    with refused():
        fork.execute(trap)
        fork.merge()


@pytest.mark.parametrize(
    "rename",
    [
        "drop table notes; alter table secrets rename to notes",
        "alter table loans drop column amount; alter table loans rename column ssn to amount",
        "alter table secrets rename to mine",
        "alter table loans add column copy as (ssn)",
    ],
)
def test_a_rename_in_an_own_fork_shows_nothing_new(agent, rename):
    fork = agent.main.fork()
    with refused():
        fork.executescript(rename)
        fork.execute("select copy from loans" if "copy" in rename else "select * from mine")


def test_a_rename_that_would_widen_a_grant_is_refused_to_an_admin(db, agent, loans):
    db.grant("agent", "read", table="open_*")
    with pytest.raises(Error, match="agent"):
        loans.execute("alter table secrets rename to open_secrets")


def test_a_unique_index_in_an_own_fork_confirms_no_guess(agent):
    with refused("read on loans.ssn"):
        agent.main.fork().execute("update loans set ssn = 'a guess' where id = 1")


def test_a_search_index_shows_no_more_than_its_table(db, agent, loans):
    loans.executescript(f"""
        create virtual table found using fts5(body, content=secrets, content_rowid=id);
        insert into found (found) values ('rebuild');
        create virtual table words using fts5vocab(found, row);
        create virtual table docs using fts5(body);
        insert into docs values ('{SECRET}');
        create virtual table open using fts5(body);
        insert into open values ('hello');
    """)
    for table in ("found", "words", "open"):
        db.grant("agent", "read", table=table)
    assert column(agent.main, "select body from open where open match 'hello'") == ["hello"]
    for sql in (
        f"select rowid from found where found match '{SECRET}'",
        "select * from words",
        "select * from found_data",
        "select * from docs",
        "select * from docs_content",
    ):
        with refused("read"):
            agent.main.execute(sql)
    fork = agent.main.fork()
    with refused("read"):
        fork.execute("create virtual table peek using fts5vocab(docs, row)")
        fork.execute("select * from peek")


def test_a_diff_shows_only_what_can_be_read(db, agent, loans):
    fork = agent.main.fork("mine")
    fork.execute("update loans set amount = 1 where id = 1")
    db.branch("mine").executescript("update secrets set id = 2; update loans set ssn = ssn || '!'")
    assert [(it.table, it.after) for it in fork.diff()] == [("loans", {"id": 1, "amount": 1})]
    assert set(fork.diff().counts) == {"loans"}
    assert SECRET not in str(rows(agent.main, "select * from anabranch_diff('main', 'mine')"))
    with refused("read"):
        [*fork.diff(tables=["secrets"])]
    with refused("read"):
        fork.diff().patch("sqlite")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("update loans set ssn = 'mine' where id = 1", "update loans set ssn = ssn || '!'"),
        ("delete from loans where id = 1", "update loans set amount = 7"),
        ("insert into loans values (3, 1, 'x')", f"insert into loans values (3, 2, '{SECRET}')"),
    ],
)
def test_a_conflict_report_shows_only_what_can_be_read(db, agent, loans, ours, theirs):
    db.grant("agent", "merge")
    db.grant("agent", "write", table="loans")
    fork = agent.main.fork()
    fork.execute(ours)
    loans.execute(theirs)
    with pytest.raises(MergeConflict) as caught:
        fork.merge()
    assert caught.value.conflicts
    assert SECRET not in f"{caught.value} {caught.value.conflicts}"
    assert SECRET not in str(fork.merge(on_conflict="source"))


@pytest.mark.parametrize(
    "sql",
    [
        "update loans set amount = 1 returning ssn",
        "select json_extract('{}', ssn) from loans",
        "insert into loans values (1, 1, 'x') on conflict do update set amount = ssn",
        "update loans set id = 2 where id = 1",
    ],
)
def test_an_error_holds_no_hidden_value(agent, sql):
    with pytest.raises(Error) as caught:
        agent.main.fork().execute(sql)
    assert SECRET not in str(caught.value)


def test_threads_and_items_obey_their_grants(db, agent, loans):
    for privilege in ("read", "write"):
        db.grant("agent", privilege, threads="own-*", namespace=("users", "7"))
    with loans.thread(f"{SECRET}-thread").step(f"about {SECRET}") as step:
        step.execute("update notes set body = 'stepped'")
        step.state = {"messages": [{"role": "user", "content": SECRET}]}
    AnabranchStore(loans).put(("users", SECRET), "k", {"text": SECRET})
    main, store = agent.main, AnabranchStore(agent.main)
    main.thread("own-1").save({"n": 1})
    store.put(("users", "7"), "k", {"text": "mine"})
    main.fork().thread("own-2").save({})
    assert column(main, "select thread_id from agent.threads") == ["own-1"]
    assert store.list_namespaces() == [("users", "7")]
    assert [it.value for it in store.search(("users",))] == [{"text": "mine"}]
    for act in (
        lambda: main.thread("other").load(),
        lambda: main.thread("other").save({}),
        lambda: store.get(("users", "8"), "k"),
        lambda: store.put(("users",), "k", {}),
        lambda: main.fork().thread("other").save({}),
        lambda: AnabranchStore(main.fork()).put(("users",), "k", {}),
    ):
        with refused():
            act()
    tables = "threads checkpoints messages writes attempts store"
    shown = [rows(main, f"select * from agent.{table}") for table in tables.split()]
    shown += [rows(main, "select * from system.commits"), main.log(), main.lineage()]
    shown += [rows(main, "select * from system.lineage"), main.blame("notes", {"id": 1})]
    assert SECRET not in str(shown)


def test_the_system_tables_show_only_the_role_s_part(db, agent, loans):
    db.create_role(SECRET)
    db.grant(SECRET, "read")
    hidden = loans.fork(SECRET)
    hidden.execute("delete from notes")
    hidden.tag(f"{SECRET}-tag")
    db.once(SECRET, lambda _: SECRET)
    loans.execute(f"create table people (ssn text primary key default '{SECRET}')")
    loans.execute("insert into people default values")
    shown = [agent.branches(), agent.tags()]
    for table in [
        "branches",
        "commits",
        "tags",
        "roles",
        "grants",
        "merge_rules",
        "lineage",
        "effects",
    ]:
        try:
            shown.append(rows(agent.main, f"select * from system.{table}"))
        except PermissionDenied:
            assert table == "effects"
    assert SECRET not in str(shown)
    with refused("read"):
        agent.main.blame("people", {"ssn": "x"})
