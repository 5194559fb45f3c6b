"""A database for AI agents: checkpoints and SQL data that resume, rewind and fork together."""

# The names are loaded at their first use, and `typing` is left out, so that the `anabranch` command
# starts in half the time.
TYPE_CHECKING = False

if TYPE_CHECKING:
    from ._api import *  # noqa: F403
    from ._api import __all__ as __all__
else:

    def _load() -> dict[str, object]:
        from . import _api

        for name in ["__all__", *_api.__all__]:
            globals().setdefault(name, getattr(_api, name))
        return globals()

    def __getattr__(name: str) -> object:
        if (name.startswith("_") and name not in ("__all__", "__version__")) or name not in _load():
            raise AttributeError(f"module 'anabranch' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return [*_load()]
