"""The data of the governance tests. Every value that a role must not see contains `SECRET`."""

from contextlib import contextmanager

import pytest
from langgraph.graph import START, MessagesState, StateGraph

from anabranch import PermissionDenied
from anabranch.langgraph import AnabranchSaver, Workspace, WorkspaceRef

SECRET = "qzsecret"
SCHEMA = f"""
    create table loans (id integer primary key, amount integer, ssn text unique);
    create table notes (id integer primary key, body text);
    create table secrets (id integer primary key, body text);
    insert into loans values (1, 100, '{SECRET}-1'), (2, 200, '{SECRET}-2');
    insert into notes values (1, 'open');
    insert into secrets values (1, '{SECRET}-3');
"""


@contextmanager
def refused(words=None):
    with pytest.raises(PermissionDenied, match=words) as caught:
        yield
    assert SECRET not in str(caught.value)


class State(MessagesState):
    db: WorkspaceRef


def sql_agent(branch):
    """A workspace, and a graph whose node `work` runs the last message as SQL."""
    workspace = Workspace(branch)

    def work(state: State):
        workspace.execute(state["messages"][-1].content)

    builder = StateGraph(State).add_node(work).add_edge(START, "work")
    return workspace, workspace.compile(builder, AnabranchSaver(branch))


def on_thread(thread):
    return {"configurable": {"thread_id": thread}}


def rows(branch, sql, *parameters):
    return [tuple(row) for row in branch.execute(sql, parameters).rows]


def column(branch, sql, *parameters):
    return [row[0] for row in branch.execute(sql, parameters).rows]
