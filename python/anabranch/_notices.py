"""Conflicts, in words for a model."""

from collections.abc import Iterable

from ._merge import Conflict

_CONFLICTS_SHOWN = 10
_CONFLICT_CHARACTERS = 2000

OVERTAKEN = (
    "Nothing that this call did was saved, because another call changed the same data while it "
    "waited:\n{}\nRead the data again before you retry."
)


def listed(conflicts: Iterable[Conflict]) -> str:
    """A later conflict about the same statement is the newer, and takes the earlier one's place."""
    by_subject = {
        (it.sql, repr(it.parameters)) if it.sql else it.brief: it.brief for it in conflicts
    }
    lines = [f"- {brief[:_CONFLICT_CHARACTERS]}" for brief in by_subject.values()]
    if more := lines[_CONFLICTS_SHOWN:]:
        lines[_CONFLICTS_SHOWN:] = [
            f"- and {len(more)} more, so trust nothing that you read before"
        ]
    return "\n".join(lines)
