"""The code keeps to the layers that the architecture tour lists, from the top down."""

import re
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CORE = ROOT / "crates/anabranch/src"
TOUR = (ROOT / "docs/architecture.md").read_text()


def rows_under(heading):
    """What each row of the first table under a heading names in its first cell."""
    table = re.search(rf"^#+ {heading}\n.*?((?:^\|[^\n]*\n)+)", TOUR, re.M | re.S)[1]
    return [re.findall(r"`([^`]+)`", row.split("|")[1]) for row in table.splitlines()[2:]]


def ranks(rows):
    return {name: rank for rank, row in enumerate(rows) for name in row}


def as_path(name):
    return tuple(name.removesuffix(".rs").strip("/").split("/"))


CRATES = ranks(rows_under("The crates"))
MODULES = {as_path(name): rank for name, rank in ranks(rows_under("The core")).items()}


def module_of(file):
    return as_path(str(file.relative_to(CORE)).removesuffix("mod.rs"))


def layer_of(module):
    return max((it for it in MODULES if module[: len(it)] == it), key=len, default=None)


def expand(tree):
    """`a::{b, c::d}` as `a::b` and `a::c::d`."""
    while inner := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        parts = [inner[1] + part.split()[0] for part in inner[2].split(",") if part.strip()]
        tree = tree.replace(inner[0], ",".join(parts))
    return tree.split(",")


def paths_in(source, module):
    """Each path that starts with `crate` or `super`, from the crate's root."""
    without_tests = re.split(r"#\[cfg\(test\)\]\nmod \w+ \{", source)[0]
    code = re.sub(r"//.*|pub\(in [^)]*\)", "", without_tests)
    for tree in re.findall(r"(?<![\w:])(?:crate|super)::[\w:]*(?:(?<=:)\{[^;]*\}(?=;))?", code):
        for path in expand(tree):
            names = path.split("::")
            start = () if names[0] == "crate" else module[: len(module) - names.count("super")]
            yield (*start, *(name for name in names if name not in ("crate", "super")))


def faults_in(source, module):
    own = layer_of(module)
    for path in paths_in(source, module):
        # A folder of layers, such as `sql`, lends its names only to what is outside it.
        inside = [it for it in MODULES if it[0] == path[0] != module[0]]
        used = layer_of(path) or min(inside, key=MODULES.get, default=None)
        if used is None:
            yield f"{'::'.join(path)} goes through a root, which hides its layer"
        elif used != own and MODULES[used] <= MODULES[own]:
            yield f"{'::'.join(path)} is not below {'/'.join(own)}"


def is_root(file):
    module = module_of(file)
    return module == ("lib",) or any(it[: len(module)] == module != it for it in MODULES)


FILES = [file for file in sorted(CORE.rglob("*.rs")) if not is_root(file)]


def test_the_tour_lists_every_crate_and_module_and_no_other():
    assert set(CRATES) == {it.name for it in (ROOT / "crates").iterdir()}
    assert {layer_of(module_of(file)) for file in FILES} == set(MODULES)


def test_a_crate_depends_only_on_those_below_it():
    for name, rank in CRATES.items():
        manifest = tomllib.loads((ROOT / "crates" / name / "Cargo.toml").read_text())
        assert [
            it for it in manifest.get("dependencies", {}) if CRATES.get(it, rank + 1) <= rank
        ] == []


def test_a_module_of_the_core_imports_only_from_those_below_it():
    found = {str(it.relative_to(CORE)): [*faults_in(it.read_text(), module_of(it))] for it in FILES}
    assert {file: faults for file, faults in found.items() if faults} == {}


@pytest.mark.parametrize(
    "line",
    [
        "use crate::api::Branch;",
        "use crate::{rights::Caller, feed::{FeedEntry, Round}};",
        "use super::super::merge::Merger;",
        "use crate::Branch;",
        "fn f() -> crate::merge::Conflict {}",
    ],
)
def test_an_import_from_above_is_noticed(line):
    assert [*faults_in(line, ("diff", "rows"))]
    assert not [*faults_in("use super::pages::Pages;\nuse crate::sql::Value;", ("diff", "rows"))]


def test_the_tour_names_only_files_that_exist():
    names = re.findall(r"`([\w./-]+(?:\.(?:rs|py|pyi|ts|tsx|sql|toml)|/))`", TOUR)
    files = [str(it) for top in ("crates", "python", "tests", "support") for it in walk(ROOT / top)]
    assert len(names) > 50
    assert [it for it in names if not any(f"/{it}" in file for file in files)] == []


def walk(folder):
    for entry in folder.iterdir():
        if entry.is_file():
            yield entry
        elif entry.name != "node_modules":
            yield from walk(entry)
