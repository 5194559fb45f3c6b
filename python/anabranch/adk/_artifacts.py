"""The artifact service. A version is two items, so that listing versions reads no contents."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from google.adk.artifacts import BaseArtifactService, artifact_util
from google.adk.artifacts.base_artifact_service import ArtifactVersion, ensure_part
from google.adk.errors.input_validation_error import InputValidationError
from google.genai import types

from .._branch import Branch
from .._database import Database
from .._opening import OnBranch
from .._workers import in_loading_thread, in_storage_thread
from ._items import Items, Namespace, of_user

_USER_PREFIX = "user:"
_MAX_REFERENCES = 5
# What `Runner.rewind_async` saves over an artifact that did not exist yet.
_REWOUND = types.Part.from_bytes(data=b"", mime_type="application/octet-stream")


def _scope(app_name: str, user_id: str, session_id: str | None) -> Namespace:
    artifact_util.validate_path_segment(app_name, "app_name")
    artifact_util.validate_path_segment(user_id, "user_id")
    if session_id is None:
        return (*of_user(app_name, user_id), "artifacts")
    artifact_util.validate_path_segment(session_id, "session_id")
    return (*of_user(app_name, user_id), "sessions", session_id, "artifacts")


class _File(NamedTuple):
    name: str
    session_id: str | None
    versions: Namespace
    contents: Namespace

    @classmethod
    def of(cls, app_name: str, user_id: str, session_id: str | None, name: str) -> _File:
        if session_id is None or name.startswith(_USER_PREFIX):
            session_id, name = None, _USER_PREFIX + name.removeprefix(_USER_PREFIX)
        scope = _scope(app_name, user_id, session_id)
        return cls(name, session_id, (*scope, "versions", name), (*scope, "contents", name))


class AnabranchArtifactService(OnBranch, BaseArtifactService):
    """Files and their versions. Of several saves at once, each gets a version of its own.

    Args:
        branch: A branch, a database (its main branch), or a path or URL to open.
    """

    def __init__(self, branch: Branch | Database | str | os.PathLike[str]) -> None:
        self._open(branch, "an artifact service")
        self._items = Items(self.branch)

    async def save_artifact(
        self,
        *,
        app_name: str,
        user_id: str,
        filename: str,
        artifact: types.Part | dict[str, Any],
        session_id: str | None = None,
        custom_metadata: dict[str, Any] | None = None,
    ) -> int:
        file, part = _File.of(app_name, user_id, session_id, filename), ensure_part(artifact)
        _target(part, app_name, user_id, session_id, _MAX_REFERENCES)
        about = ArtifactVersion(
            version=0,
            canonical_uri="",
            custom_metadata=custom_metadata or {},
            mime_type=_mime_type(part),
        ).model_dump(mode="json")
        # The bytes are kept apart, as JSON would make them a third longer.
        fields = part.model_dump(mode="json", exclude_none=True, exclude={"inline_data": {"data"}})
        data = part.inline_data and part.inline_data.data
        contents: dict[str, Any] = {"part": fields, "data": data}

        def save() -> int:
            while True:
                number = max((it.version for it in self._versions(file)), default=-1) + 1
                uri = artifact_util.get_artifact_uri(
                    app_name, user_id, file.name, number, file.session_id
                )
                version = about | {"version": number, "canonical_uri": uri}
                new = [
                    (file.versions, str(number), version),
                    (file.contents, str(number), contents),
                ]
                if self._items.add_missing(new):
                    return number

        return await in_storage_thread(save)

    async def load_artifact(
        self,
        *,
        app_name: str,
        user_id: str,
        filename: str,
        session_id: str | None = None,
        version: int | None = None,
    ) -> types.Part | None:
        def load(
            session: str | None, name: str, number: int | None, hops: int
        ) -> types.Part | None:
            file = _File.of(app_name, user_id, session, name)
            found = self._version(file, number)
            if not (item := found and self._items.get(file.contents, str(found.version))):
                return None
            part = types.Part.model_validate(item.value["part"])
            if part.inline_data:
                part.inline_data.data = item.value["data"]
            if target := _target(part, app_name, user_id, session, hops):
                return load(target.session_id, target.filename, target.version, hops - 1)
            return None if part == _REWOUND else part

        return await in_loading_thread(load, session_id, filename, version, _MAX_REFERENCES)

    async def list_artifact_keys(
        self, *, app_name: str, user_id: str, session_id: str | None = None
    ) -> list[str]:
        scopes = [(*_scope(app_name, user_id, it), "versions") for it in {None, session_id}]
        items = await in_loading_thread(self._items.under, *scopes)
        return sorted({it.namespace[-1] for it in items})

    async def delete_artifact(
        self, *, app_name: str, user_id: str, filename: str, session_id: str | None = None
    ) -> None:
        file = _File.of(app_name, user_id, session_id, filename)

        def delete() -> None:
            keys = [str(it.version) for it in self._versions(file)]
            places = (file.versions, file.contents)
            self._items.write((place, key, None) for key in keys for place in places)

        await in_storage_thread(delete)

    async def list_versions(
        self, *, app_name: str, user_id: str, filename: str, session_id: str | None = None
    ) -> list[int]:
        file = _File.of(app_name, user_id, session_id, filename)
        return [it.version for it in await in_loading_thread(self._versions, file)]

    async def list_artifact_versions(
        self, *, app_name: str, user_id: str, filename: str, session_id: str | None = None
    ) -> list[ArtifactVersion]:
        file = _File.of(app_name, user_id, session_id, filename)
        return await in_loading_thread(self._versions, file)

    async def get_artifact_version(
        self,
        *,
        app_name: str,
        user_id: str,
        filename: str,
        session_id: str | None = None,
        version: int | None = None,
    ) -> ArtifactVersion | None:
        file = _File.of(app_name, user_id, session_id, filename)
        return await in_loading_thread(self._version, file, version)

    def _versions(self, file: _File) -> list[ArtifactVersion]:
        found = [ArtifactVersion(**it.value) for it in self._items.under(file.versions)]
        return sorted(found, key=lambda it: it.version)

    def _version(self, file: _File, number: int | None) -> ArtifactVersion | None:
        if number is None:
            return next(reversed(self._versions(file)), None)
        item = self._items.get(file.versions, str(number))
        return item and ArtifactVersion(**item.value)


def _mime_type(part: types.Part) -> str | None:
    if part.inline_data is not None:
        return part.inline_data.mime_type
    if part.text is not None:
        return "text/plain"
    if part.file_data is None:
        raise InputValidationError("an artifact needs inline_data, text or file_data")
    return None if artifact_util.is_artifact_ref(part) else part.file_data.mime_type


def _target(
    part: types.Part, app_name: str, user_id: str, session_id: str | None, hops: int
) -> artifact_util.ParsedArtifactUri | None:
    """The artifact that a part refers to. Raises if that is another user's or session's."""
    if not (part.file_data and artifact_util.is_artifact_ref(part)):
        return None
    return artifact_util.resolve_artifact_reference(
        file_uri=part.file_data.file_uri or "",
        app_name=app_name,
        user_id=user_id,
        session_id=session_id,
        remaining_depth=hops,
    )
