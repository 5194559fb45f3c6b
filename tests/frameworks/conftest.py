"""These tests have a virtual environment of their own, as the frameworks' dependencies clash."""

import os

import pytest

import anabranch

from .parts import DRIVERS, SCHEMA, driver_class

os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    MLFLOW_DISABLE_TELEMETRY="true",
    DO_NOT_TRACK="1",
)


@pytest.fixture(params=DRIVERS)
def framework(request):
    return request.param


@pytest.fixture
def ws(main, framework):
    main.executescript(SCHEMA)
    return (driver_class(framework).workspace_class or anabranch.Workspace)(main)


@pytest.fixture
def agent(ws, framework):
    return driver_class(framework)(ws, "ann")
