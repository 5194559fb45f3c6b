"""Finding LangGraph's private names, and what to say when a version lacks one."""

from functools import reduce
from importlib import import_module, metadata
from typing import Any, NoReturn

SUPPORTED = {"langgraph": ">=1.3.6,<1.4", "langgraph-checkpoint": ">=4.4.2,<4.5"}
"""As in the `langgraph` extra."""

missing: list[str] = []
"""The names that `find` has looked for in vain."""


def find(module: str, name: str) -> Any:
    """In place of a missing name, a class that has no instances, and raises if it is called."""
    try:
        return reduce(getattr, name.split("."), import_module(module))
    except (ImportError, AttributeError):
        missing.append(f"{module}.{name}")
        return type(name, (), {"__new__": lambda *_, **__: refuse([f"{module}.{name}"])})


def refuse(names: list[str]) -> NoReturn:
    installed = " and ".join(f"{package} {metadata.version(package)}" for package in SUPPORTED)
    supported = " ".join(f"'{package}{versions}'" for package, versions in SUPPORTED.items())
    raise ImportError(
        f"Anabranch needs {', '.join(names)} for this, which {installed} do not have. "
        f"Install the versions that it supports: pip install {supported}"
    )
