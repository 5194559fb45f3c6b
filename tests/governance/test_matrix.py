"""Every operation, as every role, through every front end."""

import ast
import json
import os
import re
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest

import anabranch
from anabranch.langgraph import AnabranchSaver, AnabranchStore, Workspace
from support.server import Server, command, run

from ..server.clients import api
from .rules import PRIVILEGES, RULES, WITHOUT_A_RULE
from .scene import Scene, prepare

SYSTEM_TABLES = Path(__file__).parents[2] / "crates/anabranch/src/system_tables/mod.rs"
ROLES = {
    "nobody": set(),
    **{f"no_{lacking}": {"any", *PRIVILEGES} - {lacking} for lacking in PRIVILEGES},
    "worker": {"any", *PRIVILEGES},
    "boss": {"any", "admin", *PRIVILEGES},
}
# By the name that a scene gives its instance, or the call that returns one.
CLASSES = {
    "db": anabranch.Database,
    "branch": anabranch.Branch,
    "fork": anabranch.Branch,
    "behind": anabranch.Branch,
    "protected": anabranch.Branch,
    "at": anabranch.Snapshot,
    "diff": anabranch.Diff,
    "thread": anabranch.Thread,
    "saver": AnabranchSaver,
    "store": AnabranchStore,
    "workspace": Workspace,
}


class FrontEnds:
    """Each method runs a spelling as a role, and says whether it was allowed."""

    def __init__(self, server, stack, postgres_url):
        self.postgres_url = postgres_url
        self.server, self.client = server, stack.enter_context(api(server))
        self.admin = stack.enter_context(anabranch.open(server.path, durability="relaxed"))
        prepare(self.admin.main)
        self.tokens, self.handles = {}, {}
        for role, privileges in ROLES.items():
            self.admin.create_role(role)
            for privilege in privileges - {"any"}:
                self.admin.grant(role, privilege)
            self.tokens[role] = token = self.admin.create_token(role)
            self.handles[role] = [
                stack.enter_context(anabranch.open(server.path, role=role)),
                stack.enter_context(anabranch.open(server.url, token=token)),
            ]
        paths = self.client.get("/openapi.json").json()["paths"]
        self.routes = {
            it["operationId"]: (method, path)
            for path in paths
            for method, it in paths[path].items()
        }

    def scene(self, db=None):
        return Scene(self.admin, db or self.admin, self.server.path.parent, self.postgres_url)

    def _python(self, db, expression, sql):
        scene = self.scene(db)
        try:
            scene.branch.execute(sql.format_map(scene)) if sql else eval(expression, {}, scene)
        except anabranch.PermissionDenied:
            return False
        return True

    def embedded(self, role, rule):
        return self._python(self.handles[role][0], rule.python, rule.sql)

    def remote(self, role, rule):
        return self._python(self.handles[role][1], rule.python, rule.sql)

    def cli(self, role, rule):
        words = shlex.split(rule.cli) or ["sql", "-b", "{branch.name}", rule.sql]
        scene = self.scene()
        name, *arguments = (word.format_map(scene) for word in words)
        environment = {**os.environ, "ANABRANCH_TOKEN": self.tokens[role]}
        line = [*command(), name, self.server.url, *arguments]
        done = subprocess.run(line, env=environment, capture_output=True, text=True)
        assert done.returncode == 0 or f'role "{role}"' in done.stderr, done.stderr
        return done.returncode == 0

    def http(self, role, rule):
        scene, (name, *more) = self.scene(), rule.http or ("execute", {"sql": rule.sql})
        given, subject = [*more, *({}, "branch")[len(more) :]]
        given = json.loads(
            re.sub(r"\{[\w.]+\}", lambda it: it[0].format_map(scene), json.dumps(given))
        )
        method, path = self.routes[name]
        tag = scene.tag if "{tag}" in path else None
        response = self.client.request(
            method,
            path.format(branch=scene[subject].name, thread="chat", tag=tag),
            headers={"Authorization": f"Bearer {self.tokens[role]}"},
            **{"json" if method == "post" else "params": given},
        )
        assert response.is_success or response.status_code == 403, response.text
        return response.is_success

    def wire(self, role, rule):
        scene = self.scene()
        where = {
            "host": "127.0.0.1",
            "port": self.server.postgres_port,
            "dbname": scene.branch.name,
        }
        try:
            with psycopg.connect(**where, user=role, password=self.tokens[role]) as connection:
                connection.autocommit = True
                connection.execute(rule.sql.format_map(scene))
        except psycopg.Error as error:
            if f'role "{role}"' not in str(error):
                raise
            return False
        return True


@pytest.fixture
def front_ends(path, empty_postgres_url):
    with psycopg.connect(empty_postgres_url) as source:
        source.execute("create table copied as select 1 as id")
    with Server(path) as server, ExitStack() as stack:
        yield FrontEnds(server, stack, empty_postgres_url)
    assert "panicked" not in server.log()


def spelling(rule, front_end):
    own = {"embedded": rule.python, "remote": rule.python, "cli": rule.cli, "http": rule.http}
    return own.get(front_end) or rule.sql


@pytest.mark.parametrize("front_end", ["embedded", "remote", "cli", "http", "wire"])
def test_each_role_can_do_what_its_rights_say_and_no_more(front_ends, front_end):
    wrong = []
    for rule in filter(lambda rule: spelling(rule, front_end), RULES):
        needs = set(rule.needs.split())
        expected = {role for role, rights in ROLES.items() if needs <= rights}
        try:
            allowed = {role for role in ROLES if getattr(front_ends, front_end)(role, rule)}
        except Exception as error:
            wrong.append(f"{spelling(rule, front_end)}: {error!r}")
            continue
        if allowed != expected:
            differences = f"allowed {allowed - expected}, refused {expected - allowed}"
            wrong.append(f"{spelling(rule, front_end)}: {differences}")
    assert not wrong, "\n".join(wrong)


def methods_in(expression):
    for node in ast.walk(ast.parse(expression)):
        if isinstance(node, ast.Attribute):
            owner = node.value.func if isinstance(node.value, ast.Call) else node.value
            if kind := CLASSES.get(getattr(owner, "id", None) or getattr(owner, "attr", None)):
                yield f"{kind.__name__}.{node.attr}"


def public_methods(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("anabranch")]
    names = {name for base in ours for name in vars(base) if not name.startswith("_")}
    # An async twin calls the same operation.
    return {f"{kind.__name__}.{it}" for it in names if not (it[0] == "a" and it[1:] in names)}


def test_every_operation_has_a_rule(front_ends):
    main = front_ends.admin.main
    with pytest.raises(anabranch.SqlError) as unknown:
        main.execute("select * from system.unknown")
    in_sql = {*str(unknown.value).split("there are ")[1].split(", ")}
    in_sql |= {*re.findall(r'"(anabranch_\w+)"', SYSTEM_TABLES.read_text())}
    operations = {
        *(name for kind in CLASSES.values() for name in public_methods(kind)),
        *(f"http.{name}" for name in front_ends.routes),
        *(f"cli.{name}" for name in re.findall(r"^  ([a-z]+) ", run("--help"), re.MULTILINE)),
        *in_sql,
    }
    covered = {"Branch.execute", *" ".join(WITHOUT_A_RULE.values()).split()}
    for rule in RULES:
        covered |= {*methods_in(rule.python), *re.findall(r"[\w.]+", rule.sql)}
        covered |= {f"cli.{rule.cli.partition(' ')[0]}", *(f"http.{it}" for it in rule.http[:1])}
    assert {"agent.store", "anabranch_merge", "cli.gc", "Database.erase"} <= operations
    assert operations - covered == set()
