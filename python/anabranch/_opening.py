"""What a saver, a store and a workspace are opened on."""

import copy
import os
from collections.abc import Iterator
from typing import Self

from ._branch import Branch
from ._database import Database, open
from ._errors import InvalidInput
from ._workers import in_storage_thread


def branch_of(place: Branch | Database | str | os.PathLike[str], user: str) -> Branch:
    if isinstance(place, str | os.PathLike):
        place = open(place)
    if not isinstance(place, Branch | Database):
        kind = type(place).__name__
        raise InvalidInput(f"{user} needs a branch, a database, a path or a URL, not a {kind}")
    return place.main if isinstance(place, Database) else place


class Done:
    def __await__(self) -> Iterator[None]:
        return iter(())


class OnBranch:
    """It closes its database if it opened that itself."""

    def _open(self, place: Branch | Database | str | os.PathLike[str], user: str) -> None:
        self._owns_database = isinstance(place, str | os.PathLike)
        self.branch = branch_of(place, user)

    def setup(self) -> Done:
        """Do nothing, awaited or not. It is here for code written for other databases."""
        return Done()

    def close(self) -> None:
        """Close the database, if this opened it."""
        if self._owns_database:
            self.branch._db.close()

    def __deepcopy__(self, _: object) -> Self:
        # A graph is sometimes copied whole. The copy uses the same branch.
        return copy.copy(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await in_storage_thread(self.close)
