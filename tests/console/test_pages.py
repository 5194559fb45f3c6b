import re
from typing import Annotated, TypedDict

from langgraph.channels import DeltaChannel
from langgraph.graph import START, StateGraph, add_messages
from playwright.sync_api import expect

from anabranch.langgraph import AnabranchSaver, AnabranchStore, Workspace, WorkspaceRef
from support import browser as browsers


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def option(page, text):
    return page.get_by_role("option").filter(has_text=text)


def test_from_a_thread_to_a_merge(tab, db):
    page = tab.page
    tab.click("link", "Threads")
    tab.sees("loan-19")
    tab.shoot("threads")
    page.get_by_role("searchbox").fill("17")
    expect(page.get_by_role("link", name=re.compile("^loan-"))).to_have_text(["loan-17"])
    tab.click("link", "loan-17")

    option(page, "tools").click()
    expect(region(page, "Conversation").locator(".new")).to_contain_text(["priced at 6.1%"])
    expect(region(page, "State")).to_contain_text("messages[2]")
    expect(region(page, "Changes in findings").locator("tbody")).to_have_count(3)
    marked = region(page, "Changes in loans").locator("mark")
    expect(marked).to_have_text(["NULL", "new", "6.1", "priced"])
    tab.shoot("thread")

    tab.click("button", "Fork from here")
    page.get_by_label("Name").fill("second-look")
    tab.shoot("fork-dialog")
    tab.click("button", "Create fork")
    tab.click("link", "Query")
    tab.run("select status from loans where id = 17")
    expect(region(page, "Rows").get_by_role("cell")).to_have_text(["priced"])
    tab.run("update loans set rate = 5.9, status = 'referred', amount = 380000 where id = 17")
    tab.sees("1 row changed")
    db.main.execute("update loans set rate = 6.3 where id = 17")

    tab.click("link", "See the changes")
    tab.sees("3 conflicts with main")
    page.get_by_label("Ignore stale reads").check()
    merge = page.get_by_role("button", name="Merge into main")
    rate, status = (
        page.get_by_role("group", name=f"loans id = 17 {it}") for it in ("rate", "status")
    )
    rate.get_by_label("Value", exact=True).fill("6.05")
    expect(merge).to_be_disabled()
    status.get_by_label("Take second-look").check()
    tab.shoot("review")
    merge.click()
    tab.sees("Merged into main")
    tab.shoot("merged")
    merged = db.main.execute("select amount, rate, status from loans where id = 17")
    assert merged.rows == [(380_000, 6.05, "referred")]

    tab.click("button", "Discard")
    tab.click("button", "Discard branch")
    expect(option(page, "merge second-look")).to_be_visible()
    assert [branch.name for branch in db.branches()] == ["main"]


def test_a_merge_brings_only_the_diff_that_was_shown(tab, db):
    fork = db.main.fork("rates")
    fork.execute("update loans set rate = 7 where id = 14")
    fork.thread("unreviewed").save({})
    tab.visit("review", branch="rates")
    tab.sees("No conflicts with main")
    fork.execute("delete from loans where id = 15")
    tab.click("button", "Merge into main")
    tab.sees("has moved since its diff was read")
    tab.shoot("moved")
    assert db.main.execute("select rate from loans where id in (14, 15)").rows == [(6.4,), (6.9,)]

    tab.click("button", "Reload the review")
    tab.sees("1 deleted")
    tab.click("button", "Merge into main")
    tab.sees("2 rows changed")
    assert db.main.execute("select rate from loans where id in (14, 15)").rows == [(7,)]
    assert db.main.thread("unreviewed").load() is None


def test_a_stale_read_is_shown_and_stops_the_merge_until_it_is_ignored(tab, db):
    fork, sql = db.main.fork("rates"), "select rate from loans where id = ?"
    fork.execute(sql, [14])
    fork.execute("update loans set rate = 7 where id in (15, 16)")
    db.main.execute("update loans set rate = 8.25 where id in (14, 15, 16)")
    page = tab.visit("review", branch="rates")
    tab.sees("main has changed what the fork read")
    card = page.get_by_role("group").filter(has_text="stale")
    for text in (sql, "with [14]", "Then, in rates6.4", "Now, on main8.25"):
        expect(card).to_contain_text(text)
    page.get_by_label("For every conflict without a choice").select_option("source")
    tab.sees("1 left to resolve")
    expect(page.get_by_role("button", name="Merge into main")).to_be_disabled()
    tab.shoot("stale")
    page.get_by_label("Ignore stale reads").check()
    tab.click("button", "Merge into main")
    tab.sees("Merged into main")
    assert db.main.execute("select rate from loans where id = 15").rows == [(7,)]


def test_a_review_shows_threads_and_items(tab, db):
    fork = db.main.fork("learned")
    fork.thread("new-chat").save({})
    AnabranchStore(fork).put(("users", "ann"), "pet", {"text": "has a dog"})
    page = tab.visit("review", branch="learned")
    for text in ("new-chat", "checkpoints: 1", "users / ann / pet", '{"text":"has a dog"}'):
        tab.sees(text)
    expect(page.get_by_text("Nothing differs")).to_have_count(0)
    page.get_by_label("Also its threads and memory").check()
    tab.sees("(1 thread)")
    tab.click("button", "Merge into main")
    tab.sees("Merged into main")
    assert AnabranchStore(db.main).get(("users", "ann"), "pet").value == {"text": "has a dog"}


def test_a_merge_decides_no_conflict_and_brings_no_thread_that_came_later(tab, db):
    fork = db.main.fork("rates")
    fork.execute("update loans set rate = 7 where id in (14, 15, 16)")
    db.main.execute("update loans set rate = 8 where id in (14, 15)")
    page = tab.visit("review", branch="rates")
    page.get_by_label("For every conflict without a choice").select_option("source")
    tab.sees("2 conflicts resolved")
    db.main.execute("update loans set rate = 9 where id = 16")
    head = db.main.head
    tab.click("button", "Merge into main")
    tab.click("button", "Reload the review")
    tab.sees("3 conflicts with main")

    fork.thread("unreviewed").save({})
    # check() would wait to see the box ticked, but the refusal takes its place.
    page.get_by_label("Also its threads and memory").click()
    tab.sees("has moved since its diff was read")
    assert db.main.head == head


def test_a_role_without_time_travel_is_told_why_a_step_shows_no_changes(path, db, open_tab):
    db.create_role("reader")
    db.grant("reader", "read")
    with browsers.console(path, "--role", "reader") as link:
        tab = open_tab(link)
        tab.sees("All branches")
        page = tab.visit("thread", id="loan-17")
        tab.sees("your role cannot read the past")
        expect(region(page, "Data")).not_to_contain_text("No data changed")


def test_parallel_and_publishing_steps_show_the_threads_own_rows(tab, db):
    class State(TypedDict):
        db: WorkspaceRef

    db.main.execute("create table notes (id integer primary key, what text)")
    ws = Workspace(db.main)

    def note(sql, what):
        return lambda _: sql.execute("insert into notes (what) values (?)", [what]) and None

    parallel = StateGraph(State)
    for name in ["left", "right"]:
        parallel.add_node(name, note(ws, f"{name} note")).add_edge(START, name)
    nodes = [("own", note(ws, "own note")), ("other", note(db.main, "other note"))]
    publishing = StateGraph(State).add_sequence([*nodes, ("end", lambda _: ws.publish() and None)])
    for thread, graph in {"two": parallel, "one": publishing.add_edge(START, "own")}.items():
        graph = ws.compile(graph, AnabranchSaver(db.main))
        graph.invoke({}, {"configurable": {"thread_id": thread}})

    page = tab.visit("thread", id="two")
    tab.sees("left note")
    tab.sees("right note")
    tab.visit("thread", id="one")
    tab.sees("own note")
    expect(region(page, "Data")).not_to_contain_text("other note")


def test_branches_fork_from_any_commit_and_reset(tab, db):
    page, first = tab.page, db.main.log()[-2]
    db.main.fork("policy/growth", ttl="12h").execute("update loans set rate = rate + 0.25")
    cautious = db.main.fork("policy/cautious")
    cautious.execute("alter table loans add column reserve")
    cautious.fork("policy/cautious-2").execute("update loans set reserve = amount / 10")
    with db.main.attempt(message="Decline loan 19") as attempt:
        attempt.execute("update loans set status = 'declined' where id = 19")
    page.reload()
    branches = page.get_by_role("listbox", name="Branches").get_by_role("option")
    names = ["main", "policy/cautious", "policy/cautious-2", "policy/growth"]
    expect(branches.locator("b")).to_have_text(names)
    expect(branches.last).to_contain_text(re.compile(r"\d k?B · expires in 12h"))
    tab.shoot("branches")
    tab.visit("review")
    tab.sees("policy/growth")
    tab.shoot("forks")
    tab.visit("review", branch="policy/cautious")
    expect(page.locator("ins")).to_contain_text(["reserve"])

    tab.visit("branches", branch="main")
    expect(page.get_by_role("heading", name="main")).to_be_visible()
    option(page, "Load the applications").click()
    tab.sees("6 inserted")
    tab.shoot("commit")
    tab.click("button", "Fork from here")
    page.keyboard.type("from-the-start\n")
    tab.sees("Forked from")
    assert db.branch("from-the-start").head == first.id
    tab.visit("commit", id=first.id)
    tab.click("button", "Reset to here")
    tab.click("button", "Reset")
    expect(page.get_by_role("heading", name="main", exact=True)).to_be_visible()
    assert db.main.head == first.id


def test_threads_filter_and_checkpoints_compare(tab):
    page = tab.visit("threads")
    threads = page.get_by_role("link", name=re.compile("^loan-"))
    tab.click("link", "interrupted")
    expect(threads).to_have_text(["loan-18"])
    tab.visit("threads", q="applicant 19", messages="true")
    expect(threads).to_have_text(["loan-19"])
    threads.click()
    tab.sees("the bureau does not answer")
    tab.shoot("failed-thread")

    tab.visit("thread", id="loan-17")
    option(page, "Start").click()
    tab.click("button", "Compare")
    option(page, "approve").first.click()
    expect(region(page, "Changes in loans").locator(".after mark")).to_have_text(
        ["6.1", "approved"]
    )
    expect(region(page, "Conversation").locator(".new")).to_have_count(3)
    tab.shoot("compare")


def test_a_step_of_any_kind_of_thread_shows_its_own_changes(tab, db):
    class Chat(TypedDict):
        messages: Annotated[list, DeltaChannel(lambda old, new: add_messages(old, sum(new, [])))]  # noqa: RUF017

    def answer(state):
        db.main.execute("update loans set region = 'Central' where id = 15")
        return {"messages": [("ai", "Moved.")]}

    graph = StateGraph(Chat).add_node(answer).add_edge(START, "answer")
    graph.compile(AnabranchSaver(db.main)).invoke(
        {"messages": [("user", "Move it.")]},
        {"configurable": {"thread_id": "delta"}},
        durability="sync",
    )
    thread = db.main.thread("plain")
    thread.save({"done": 0})
    db.main.execute("delete from findings")
    with thread.step() as step:
        step.execute("update loans set amount = 1 where id = 14")
        step.state["done"] = 1

    page = tab.visit("thread", id="delta")
    expect(region(page, "Conversation").locator("article p")).to_have_text(["Move it.", "Moved."])
    expect(region(page, "Data").locator("mark")).to_have_text(["South", "Central"])
    tab.visit("thread", id="plain")
    expect(region(page, "Data").locator("mark")).to_have_text(["310000", "1"])
    expect(region(page, "Data")).not_to_contain_text("findings")
    expect(region(page, "State").locator("del, ins")).to_have_text(["0", "1"])


def test_sql_completes_pages_charts_and_reads_the_past(tab, db):
    page = tab.visit("sql")
    tab.sees("applicant")
    tab.shoot("sql-empty")
    for typed, offered in [("select * from fin", "findings"), (" where val", "value")]:
        page.keyboard.type(typed)
        expect(page.get_by_role("option").first).to_have_text(offered)
        page.wait_for_timeout(200)  # The editor ignores a key that follows the list at once.
        page.keyboard.press("Enter")
    expect(page.get_by_role("textbox", name="SQL")).to_have_text(
        "select * from findings where value"
    )

    cells = region(page, "Rows").get_by_role("cell")
    tab.run("select 9007199254740993, 1.0, x'00ff', '', null")
    expect(cells).to_have_text(["9007199254740993", "1.0", "x'00ff'", "empty", "NULL"])
    tab.run("with recursive n(i) as (select 1 union all select i + 1 from n) select i from n")
    tab.click("button", "Next")
    expect(cells.first).to_have_text("201")
    tab.run("select * from loans")
    tab.sees("6 rows")
    tab.shoot("sql")
    tab.run("select region, sum(amount) as total from loans group by region")
    tab.sees("4 rows")
    tab.click("button", "Chart")
    expect(page.locator(".chart rect")).to_have_count(4)
    tab.shoot("chart")

    tab.run("create table notes (a); insert into notes values (1); select * from nowhere")
    expect(page.get_by_role("alert")).to_contain_text("no such table: nowhere")
    tab.run("create table notes (a); insert into notes values (1), (2); select count(*) from notes")
    expect(cells).to_have_text(["2"])
    expect(page.get_by_role("complementary", name="Schema")).to_contain_text("notes")

    tab.click("button", "Time: now")
    page.get_by_label("At a tag or a recent commit").select_option(db.main.log()[-2].id)
    tab.click("button", "Go")
    tab.sees("read-only")
    expect(page.get_by_role("dialog")).to_have_count(0)
    tab.run("select status from loans where id = 17")
    expect(cells).to_have_text(["new"])


def test_the_operations_pages(tab, db, tmp_path):
    db.create_role("scorer")
    db.grant("scorer", "read", branch="main", table="loans", columns=["id", "amount"])
    db.set_quota("scorer", forks=5)
    page = tab.visit("syncs")
    tab.sees("No sync jobs")
    db.main.sync_to_delta(tmp_path / "lake", tables=["loans"])
    tab.sees(str(tmp_path / "lake"))
    tab.shoot("syncs")

    tab.click("link", "Audit trail")
    tab.click("button", "Verify the chain")
    tab.sees("is whole")
    tab.shoot("audit")
    page.get_by_role("searchbox").fill("publish")
    expect(region(page, "Audit entries").locator("tbody tr")).to_contain_text(["loan-17"])
    expect(region(page, "Audit entries").locator("tbody tr")).to_have_count(1)

    tab.click("link", "Roles")
    expect(region(page, "scorer")).to_contain_text("table loans · columns id, amount")
    tab.shoot("roles")

    tab.click("link", "Storage")
    tab.click("button", "Collect now")
    tab.sees("Freed")
    tab.shoot("storage")

    tab.click("link", "Lineage")
    page.get_by_label("Table").select_option("loans")
    expect(page.get_by_label("name")).to_have_count(0)
    page.get_by_label("id").fill("17")
    tab.click("button", "Trace")
    expect(region(page, "Last write")).to_contain_text("loan-17, in node approve")
    tab.shoot("lineage")
    tab.click("link", "loan-17")
    expect(region(page, "Data").locator("mark")).to_have_text(["priced", "approved"])


def test_the_keyboard_reaches_a_step_whose_link_can_be_shared(tab, open_tab):
    page = tab.page
    page.keyboard.type("gt")
    tab.sees("loan-19")
    page.keyboard.type("/18")
    expect(page.get_by_role("link", name=re.compile("^loan-"))).to_have_count(1)
    for wanted, then in [
        (page.get_by_role("link", name="loan-18"), "Enter"),
        (page.get_by_role("listbox"), "ArrowDown"),
    ]:
        expect(wanted).to_be_visible()
        for _ in range(15):
            if not wanted.evaluate("it => it === document.activeElement"):
                page.keyboard.press("Tab")
        page.keyboard.press(then)
    for shown in (page, open_tab(page.url, beside=tab).page):
        expect(shown.get_by_role("heading", name="tools (step 2)")).to_be_visible()


def test_pages_of_large_things_stay_small(tab, db):
    for number in range(300):
        db.main.fork(f"try-{number:03}")
    thread = db.main.thread("long")
    for number in range(300):
        thread.save({"number": number})
    db.branch("try-000").execute(
        "create table big as with recursive n(i) as "
        "(select 1 union all select i + 1 from n limit 20000) select i from n"
    )
    page = tab.page
    page.reload()
    tab.sees("301 branches")
    page.get_by_role("listbox", name="Branches").press("End")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="try-000")).to_be_visible()
    assert page.get_by_role("option").count() < 60
    tab.click("link", "Review changes")
    tab.sees("20,000 inserted")
    tab.click("button", "Next")
    tab.sees("of 20,000")
    expect(region(page, "Changes in big").locator("tbody")).to_have_count(50)
    tab.visit("thread", id="long")
    page.get_by_role("listbox", name="Checkpoints").press("End")
    expect(page.get_by_role("heading", name="Step 0")).to_be_visible()
    assert page.get_by_role("option").count() < 60
