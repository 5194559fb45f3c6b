"""The versions of agent frameworks that the adapters support."""

import re
from importlib import metadata


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def require(extra: str, package: str, oldest: str, too_new: str) -> None:
    """Raises `ImportError` unless a version from `oldest` and before `too_new` is installed."""
    advice = f"install anabranch with its [{extra}] extra, or '{package}>={oldest},<{too_new}'"
    try:
        found = metadata.version(package)
    except metadata.PackageNotFoundError:
        raise ImportError(f"anabranch.{extra} needs {package}: {advice}") from None
    if not _numbers(oldest) <= _numbers(found) < _numbers(too_new):
        raise ImportError(f"anabranch.{extra} does not support {package} {found}: {advice}")
