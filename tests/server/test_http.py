"""Every route of the HTTP API."""

import time
from decimal import Decimal
from typing import TypedDict
from urllib.parse import quote

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

import anabranch
from anabranch.langgraph import AnabranchSaver, AnabranchStore

from .clients import ENDLESS, api, failure, new_branch, ok, shared_server


class Branch:
    def __init__(self, client, name):
        self.client, self.name, self.path = client, name, f"/v1/branches/{quote(name, safe='')}"

    def get(self, route="", **params):
        return self.client.get(self.path + route, params=params)

    def post(self, route, **body):
        return self.client.post(self.path + route, json=body)

    def rows(self, sql, *params, **more):
        return ok(self.post("/sql", sql=sql, params=params, **more))["rows"]

    def fork(self, **options):
        return Branch(self.client, ok(self.post("/fork", **options))["name"])

    def head(self):
        return ok(self.get())["head"]


def pages(fetch, between=lambda: None):
    found = [ok(fetch())]
    while found[-1]["next"]:
        between()
        found.append(ok(fetch(cursor=found[-1]["next"])))
    return [page.get("items", page.get("rows")) for page in found]


def each(field, found):
    return [[item[field] for item in page] for page in found]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    yield from shared_server(tmp_path_factory)


@pytest.fixture
def branch(shared):
    with api(shared) as client:
        branch = Branch(client, new_branch(shared))
        branch.rows("create table t (id integer primary key, v)")
        yield branch


@pytest.fixture
def embedded(shared, branch):
    with anabranch.open(shared.path) as db:
        yield db.branch(branch.name)


def test_values_go_in_and_come_out(branch):
    values = [None, 2**63 - 1, 1.0, "é\0'", {"$hex": "00ff"}, {"$real": "inf"}]
    assert branch.rows("select ?, ?, ?, ?, ?, ?", *values) == [values]
    insert = "insert into t (v) values (:v) returning v"
    assert ok(branch.post("/sql", sql=insert, params={"v": True})) == {
        "columns": ["v"],
        "rows": [[1]],
        "rowcount": 1,
        "lastrowid": branch.rows("select id from t")[0][0],
        "next": None,
    }
    assert failure(branch.post("/sql", sql="select ?", params=[[1]])) == (400, "invalid_input")


@pytest.mark.parametrize(
    "sql", ["selec", "begin", "create temp table u (a)", "pragma foreign_keys = off", "select ?"]
)
def test_sql_that_cannot_work_is_refused(branch, sql):
    assert failure(branch.post("/sql", sql=sql)) == (400, "sql")


def test_pages_stay_on_one_snapshot(branch):
    branch.rows("insert into t (v) values (1), (2), (3), (4), (5)")
    found = pages(
        lambda **cursor: branch.post("/sql", sql="select v from t", limit=2, **cursor),
        between=lambda: branch.rows("delete from t"),
    )
    assert found == [[[1], [2]], [[3], [4]], [[5]]]
    first = ok(branch.post("/sql", sql=ENDLESS + "select i from n"))
    assert len(first["rows"]) == 1000
    for cursor in (first["next"], "junk"):
        assert failure(branch.post("/sql", sql="select 1", cursor=cursor)) == (400, "invalid_input")


def test_a_write_returns_all_its_rows_and_a_large_page_ends_early(branch):
    assert len(branch.rows("insert into t (v) values (1), (2), (3) returning v", limit=1)) == 3
    assert len(branch.rows(ENDLESS + "select printf('%.*c', 3000000, 'x') from n")) == 3


def test_the_past_is_read_only(branch):
    before = branch.head()
    branch.rows("insert into t (v) values (1)")
    assert branch.rows("select * from t", at=before) == []
    assert failure(branch.post("/sql", sql="delete from t", at=before))[0] == 403
    count = {"sql": "select count(*) from t"}
    assert ok(branch.post("/batch", statements=[count], at=before))["results"][0]["rows"] == [[0]]


def test_a_batch_is_one_commit_or_none(branch):
    insert = {"sql": "insert into t values (?, 'a')", "params": [1]}
    for last, expected in [(insert, (409, "constraint")), ({"sql": "commit"}, (400, "sql"))]:
        refused = branch.post("/batch", statements=[insert, last])
        assert failure(refused) == expected
        assert refused.json()["message"].startswith("statements[1]")
    done = ok(branch.post("/batch", statements=[insert, {"sql": "select v from t"}], message="hi"))
    assert [result["rows"] for result in done["results"]] == [[], [["a"]]]
    newest = ok(branch.get("/log"))["items"][0]
    assert (newest["message"], newest["actor"]) == ("hi", "admin")


def test_branches(branch):
    fork = branch.fork(name="team/try/sql", ttl="1h")
    info = ok(fork.get())
    assert (info["name"], info["parent"], info["head"]) == (fork.name, branch.name, branch.head())
    assert info["expires_at"] > info["created_at"]
    assert failure(branch.post("/fork", name=fork.name)) == (409, "already_exists")
    found = pages(lambda **cursor: branch.client.get("/v1/branches", params={"limit": 2, **cursor}))
    names = [[name] for page in each("name", found) for name in page]
    assert names == branch.rows("select name from system.branches order by name")
    assert ok(branch.client.delete(fork.path)) == {}
    assert failure(fork.get()) == (404, "not_found")
    assert ok(branch.client.post(branch.path + "/fork"))["name"].startswith("fork-")


def test_the_log_pages_while_the_branch_moves(branch):
    def write(times=5):
        for _ in range(times):
            branch.rows("insert into t (v) values (1)")

    write()
    whole = [commit["id"] for commit in ok(branch.get("/log"))["items"]]
    found = pages(lambda **cursor: branch.get("/log", limit=2, **cursor), between=write)
    assert each("id", found) == [whole[at : at + 2] for at in range(0, len(whole), 2)]
    cursor = ok(branch.get("/log", limit=1))["next"]
    ok(branch.post("/reset", point=whole[0]))
    assert failure(branch.get("/log", cursor=cursor)) == (400, "invalid_input")


def test_tags_resets_and_reverts(branch):
    branch.rows("insert into t values (1, 'a')")
    first = branch.head()
    branch.rows("insert into t values (2, 'b')")
    tag = ok(branch.post("/tag", name="v/1", at=first))
    assert ok(branch.client.get("/v1/tags"))["items"] == [tag] == [{"name": "v/1", "commit": first}]
    assert ok(branch.post("/revert", commit=first))["counts"][0]["deleted"] == 1
    assert branch.rows("select v from t") == [["b"]]
    assert ok(branch.post("/reset", point="v/1")) == {"head": first}
    ok(branch.client.delete("/v1/tags/v%2F1"))
    assert failure(branch.post("/reset", point="v/1")) == (404, "not_found")


def test_diff(branch):
    fork = branch.fork()
    fork.rows("insert into t values (1, 'a'), (2, 'b'), (3, 'c')")
    fork.rows("create table u (a)")
    summary = ok(fork.get("/diff"))
    assert summary["counts"] == [{"table": "t", "inserted": 3, "updated": 0, "deleted": 0}]
    assert [(it["op"], it["name"]) for it in summary["schema"]] == [("create", "u")]
    assert ok(fork.get("/diff", table="u"))["counts"] == []
    found = pages(lambda **cursor: fork.get("/diff/rows", limit=2, **cursor))
    assert each("key", found) == [[{"id": 1}, {"id": 2}], [{"id": 3}]]
    assert (found[1][0]["before"], found[1][0]["after"]) == (None, {"id": 3, "v": "c"})

    cursor = ok(fork.get("/diff/rows", limit=2))["next"]
    assert found == pages(
        lambda **cursor: fork.get("/diff/rows", against=branch.name, limit=2, **cursor),
        between=lambda: fork.rows("delete from t where id = 3"),
    )
    assert failure(fork.get("/diff/rows", cursor=cursor)) == (409, "busy")


def test_a_revision_outlasts_the_folding_of_deferred_writes(branch):
    fork, revisions = branch.fork(), []
    for key in "abcde":
        ok(fork.post("/store/put", namespace=["n"], key=key, value={}))
        revisions.append(ok(fork.get("/diff"))["revision"])
    fork.fork()
    assert len({*revisions}) == 5
    assert ok(fork.get("/diff"))["revision"] == revisions[-1]


def test_a_diff_has_threads_and_items(shared, branch):
    def put(on, key, n):
        ok(on.post("/store/put", namespace=["n"], key=key, value={"n": n}))

    put(branch, "a", 1)
    fork = branch.fork()
    for name in "abc":
        put(fork, name, 2)
    with anabranch.open(shared.url, token=shared.token) as db:
        for name in "xyz":
            db.branch(fork.name).thread(name).save({})
    summary = ok(fork.get("/diff"))
    assert summary["agent_counts"] == [
        {"table": "agent.threads", "inserted": 3, "updated": 0, "deleted": 0},
        {"table": "agent.store", "inserted": 2, "updated": 1, "deleted": 0},
    ]
    pinned = {"revision": summary["revision"], "limit": 2}
    threads = pages(lambda **cursor: fork.get("/diff/threads", **pinned, **cursor))
    assert each("id", threads) == [["x", "y"], ["z"]]
    items = pages(lambda **cursor: fork.get("/diff/items", **pinned, **cursor))
    assert each("before", items) == [[{"n": 1}, None], [None]]
    assert failure(fork.get("/diff/items", cursor="nonsense"))[0] == 400

    put(fork, "d", 2)
    assert failure(fork.get("/diff/items", **pinned))[0] == 409


def test_a_token_for_a_fork_sees_nothing_of_the_parents_items(shared, branch):
    ok(branch.post("/store/put", namespace=["n"], key="a", value={}))
    with anabranch.open(shared.url, token=shared.token) as db:
        fork = db.branch(branch.name).fork()
        token = fork.create_token()
        for key in "ab":
            AnabranchStore(fork).put(("n",), key, {"n": 1})
            AnabranchStore(db.branch(branch.name)).put(("n",), "a", {"n": "secret"})
    with api(shared) as client:
        client.headers["Authorization"] = f"Bearer {token}"
        seen = Branch(client, fork.name)
        for route in ("/diff", "/diff/rows", "/diff/threads", "/diff/items"):
            assert seen.get(route).status_code == 403


def test_a_conflict_is_data(branch):
    branch.rows("insert into t values (1, 'base')")
    fork = branch.fork()
    fork.rows("update t set v = 'theirs'")
    branch.rows("update t set v = 'ours'")
    stopped = fork.post("/merge")
    assert failure(stopped) == (409, "merge_conflict")
    [conflict] = stopped.json()["conflicts"]
    fields = [conflict[name] for name in ("kind", "key", "column", "base", "source", "target")]
    assert fields == ["cell", {"id": 1}, "v", "base", "theirs", "ours"]
    assert ok(fork.post("/merge", dry_run=True))["conflicts"] == [conflict]
    assert failure(fork.post("/merge", on_conflict="source", dryrun=True)) == (400, "invalid_input")
    [skipped] = ok(branch.post("/merge_all", forks=[fork.name], on_error="skip"))["skipped"]
    assert skipped["error"]["conflicts"] == [conflict]
    merged = ok(fork.post("/merge", into=branch.name, on_conflict="source", tables=["t"]))
    assert (merged["commit"], merged["resolved"]) == (branch.head(), [conflict])
    assert branch.rows("select v from t") == [["theirs"]]


def test_a_thread_is_shared_with_python(branch, embedded):
    thread, route = embedded.thread("loans/17 ?"), "/threads/loans%2F17%20%3F"
    first = thread.save({"step": 1, "rate": Decimal("1.5")}, {"by": "python"})
    loaded = ok(branch.get(route))
    assert (loaded["id"], loaded["state"]) == (first, {"step": 1, "rate": "1.5"})

    def save(step, **more):
        return branch.post(f"{route}/checkpoints", state={"step": step}, **more)

    second = ok(save(2, parent=first, metadata={"by": "http"}))["id"]
    assert thread.load() == {"step": 2}
    for outdated in (first, None):
        assert failure(save(3, parent=outdated)) == (409, "busy")
    ok(save(3, parent=first, rewind=True))
    found = pages(lambda **cursor: branch.get(f"{route}/checkpoints", limit=2, **cursor))
    assert each("parent", found) == [[first, first], [None]]
    assert ok(branch.get(route, at=second))["metadata"] == {"by": "http"}

    fork = Branch(branch.client, ok(branch.post(f"{route}/fork", at=second))["name"])
    assert ok(fork.get(route))["id"] == second
    ok(branch.client.delete(branch.path + route))
    assert failure(branch.get(route)) == failure(branch.get(f"{route}/checkpoints"))
    assert thread.load() is None


def test_a_graph_s_thread_can_be_read_but_not_continued(branch, embedded):
    class State(TypedDict):
        topic: str

    builder = StateGraph(State).add_node("ask", lambda _: interrupt("sure?")).add_edge(START, "ask")
    graph = builder.compile(checkpointer=AnabranchSaver(embedded))
    graph.invoke({"topic": "loans"}, {"configurable": {"thread_id": "b"}})
    for name in "ca":
        ok(branch.post(f"/threads/{name}/checkpoints", state={}, parent=None))
    found = pages(lambda **cursor: branch.get("/threads", limit=2, **cursor))
    assert each("id", found) == [["a", "b"], ["c"]]
    [paused] = ok(branch.get("/threads", status="interrupted"))["items"]
    assert (paused["id"], paused["interrupts"][0]["value"]) == ("b", "sure?")
    assert ok(branch.get("/threads/b"))["state"]["topic"] == "loans"
    assert failure(branch.post("/threads/b/checkpoints", state={})) == (400, "invalid_input")


def test_the_store_is_shared_with_python(branch, embedded):
    store, ann = AnabranchStore(embedded), ["users", "ann"]
    store.put(("users", "bo"), "pet", {"age": 9})
    for key, age, vector in [("cat", 10, [1, 0]), ("dog", 100, [0, 1])]:
        item = {"namespace": ann, "key": key, "value": {"age": age}}
        ok(branch.post("/store/put", **item, vectors=[vector], ttl="1h"))
    assert store.get(tuple(ann), "cat").value == {"age": 10}
    assert ok(branch.post("/store/get", namespace=["users", "bo"], key="pet"))["value"] == {
        "age": 9
    }

    def search(**query):
        return each("key", pages(lambda **cursor: branch.post("/store/search", **query, **cursor)))

    assert search(filter={"age": {"$gte": 10}}, limit=1) == [["cat"], ["dog"]]
    assert search(prefix=ann, vector=[0, 2]) == [["dog", "cat"]]
    found = pages(lambda **cursor: branch.post("/store/namespaces", limit=1, **cursor))
    assert found == [[ann], [["users", "bo"]]]
    assert ok(branch.post("/store/namespaces", suffix=["ann"], max_depth=1))["items"] == [["users"]]
    ok(branch.post("/store/delete", namespace=ann, key="cat"))
    assert failure(branch.post("/store/get", namespace=ann, key="cat")) == (404, "not_found")


def test_the_pages_of_a_query_share_its_time_and_its_random_numbers(branch):
    sql = """
        with recursive n(i) as (select 1 union all select i + 1 from n where i < 60)
        select i, unixepoch('subsec') from n order by random()
    """
    rows, more = [], {}
    while not rows or more["cursor"]:
        page = ok(branch.post("/sql", sql=sql, limit=7, **more))
        rows, more = rows + page["rows"], {"cursor": page["next"]}
    assert sorted(number for number, _ in rows) == [*range(1, 61)]
    [moment] = {moment for _, moment in rows}
    assert abs(moment - time.time()) < 600
