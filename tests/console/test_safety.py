import httpx
import pytest
from playwright.sync_api import expect

import anabranch
from support import browser as browsers
from support.server import Server, run

from ..server.clients import api, failure, ok

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"


@pytest.fixture
def server(path):
    with Server(path, "--allowed-host", "db.example.com") as started:
        yield started


def test_markup_is_shown_as_text_everywhere(tab, db):
    table = f'"{MARKUP}"'
    db.main.execute(f"create table {table} (id integer primary key, {table}, __proto__)")
    db.main.execute(f"insert into {table} values (1, '', 0)")
    fork = db.main.fork("a/../b")
    for branch in (db.main, fork):
        with branch.thread(MARKUP).step(message=MARKUP) as step:
            step.execute(f"update {table} set {table} = ?", (MARKUP + branch.name,))
            step.state.update({"messages": [{"role": MARKUP, "content": MARKUP}], MARKUP: MARKUP})
    for name, params in [
        ("branches", {"branch": fork.name}),
        ("commit", {"id": fork.head}),
        ("threads", {}),
        ("thread", {"id": MARKUP}),
        ("review", {"branch": fork.name}),
        ("sql", {"q": f"drop table {table}"}),
        ("audit", {}),
        ("lineage", {"table": MARKUP, "key": '{"id":1}'}),
        ("thread", {"id": f"unknown {MARKUP}"}),
    ]:
        tab.visit("nowhere")
        tab.sees("There is no such page")
        page = tab.visit(name, **params)
        expect(page.get_by_role("main")).to_contain_text(MARKUP)
        expect(page.locator(".loading")).to_have_count(0)
        expect(page.locator("main img, main script, main b b")).to_have_count(0)
    assert db.main.execute(f"select count(*) from {table}").rows == [(1,)]

    with pytest.raises(Exception, match="TrustedHTML"):
        tab.page.evaluate("document.body.innerHTML = '<p>'")
    tab.faults.clear()


def test_a_link_logs_in_once_and_logging_out_ends_the_session(link, tab, open_tab, db):
    assert "code=" not in tab.page.url
    other = open_tab(link)
    other.sees("has been used, or has expired")
    other.shoot("login")
    assert [token.note for token in db.tokens()] == ["console"]
    tab.click("button", "Log out")
    tab.sees("Log in to Anabranch")
    assert db.tokens() == []


def test_a_token_logs_in_on_the_page_that_a_link_named(server, open_tab, db):
    tab = open_tab(f"{server.url}/console/#/thread?id=loan-17")
    tab.page.get_by_label("Token").fill("anb_wrong")
    tab.click("button", "Log in")
    tab.sees("token is wrong")
    tab.page.get_by_label("Token").fill(server.token)
    tab.click("button", "Log in")
    tab.sees("Conversation")
    db.revoke_token(server.token)
    tab.visit("threads")
    tab.sees("Log in to Anabranch")


def test_a_role_sees_and_does_only_what_it_may(path, db, open_tab):
    db.create_role("clerk")
    db.grant("clerk", "read", table="loans", columns=["id", "status"])
    db.main.fork("proposal").execute("update loans set status = 'closed', amount = 123456")
    with browsers.console(path, "--role", "clerk") as link:
        tab = open_tab(link)
        tab.sees("All branches")
        page = tab.visit("review", branch="proposal")
        tab.sees("cannot merge it here")
        tab.sees("closed")
        expect(page.get_by_role("button", name="Merge into main")).to_have_count(0)
        expect(page.get_by_role("main")).not_to_contain_text("123456")
        tab.shoot("refused")
        tab.visit("branches", branch="proposal")
        expect(page.get_by_role("listbox", name="Commits")).to_contain_text("Wrote loans")
        tab.visit("audit")
        tab.sees("Ask an admin")


def test_a_session_ends_with_the_token_that_made_its_link(server, db, monkeypatch):
    fork = db.main.fork("one")
    monkeypatch.setenv("ANABRANCH_TOKEN", token := fork.create_token())
    code = run("ui", server.url, "--no-open").partition("code=")[2]
    with pytest.raises(anabranch.PermissionDenied):
        anabranch.open(server.url, token=code)
    with api(server) as client:
        assert failure(client.post("/console/login", json={"code": token}))[0] == 401
        session = ok(client.post("/console/login", json={"code": code}))["token"]
        client.headers["Authorization"] = f"Bearer {session}"
        assert [it["name"] for it in ok(client.get("/v1/branches"))["items"]] == ["one"]
        db.revoke_token(token)
        assert failure(client.get("/v1/branches")) == (401, "unauthenticated")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1", "Origin": "http://[::1]:1", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "DB.example.com"}, 200),
        ({"Origin": "https://db.example.com"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"}, 403),
    ],
)
def test_foreign_hosts_and_other_sites_are_refused(server, headers, status):
    with api(server) as client:
        for route in ("/console/", "/console/app.js", "/v1/branches"):
            response = client.get(route, headers=headers)
            assert response.status_code == status
            assert "default-src 'none'" in response.headers["Content-Security-Policy"]
        assert (client.post("/mcp", headers=headers).status_code == 403) == (status == 403)


def test_a_link_on_another_site_opens_the_console(server):
    followed = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    response = httpx.get(server.url, headers=followed, follow_redirects=True, trust_env=False)
    assert "app.js" in response.text
