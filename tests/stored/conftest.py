import json
import lzma
from dataclasses import dataclass
from typing import Any

import pytest

from .make import FOLDER, LAKE
from .places import File, Place, Prefix, Schema

NAMES = sorted(file.name.removesuffix(".json.xz") for file in FOLDER.glob("*.json.xz"))
#: The first fixture has only what `fill` makes, and was closed in good order.
KILLED = [name for name in NAMES if (FOLDER / f"{name}.lake.xz").exists()]


@dataclass
class Stored:
    name: str
    place: Place
    facts: dict[str, Any]

    @property
    def url(self) -> str:
        return self.place.url


def read(name: str, suffix: str) -> bytes:
    return lzma.decompress((FOLDER / f"{name}.{suffix}.xz").read_bytes())


def empty_place(request: pytest.FixtureRequest, name: str) -> Place:
    if name.endswith("postgres"):
        return Schema(request.getfixturevalue("schema_url"))
    if name.endswith("s3"):
        return Prefix(request.getfixturevalue("s3_url"))
    return File(request.getfixturevalue("path"))


@pytest.fixture(params=NAMES)
def stored(request: pytest.FixtureRequest) -> Stored:
    """A fixture, put back on its back end."""
    name, place = request.param, empty_place(request, request.param)
    place.restore(read(name, place.kind))
    if name in KILLED:
        request.getfixturevalue("s3_url")
        Prefix(LAKE).restore(read(name, "lake"))
    return Stored(name, place, json.loads(read(name, "json")))
