"""The embeddings that a batch of store operations needs."""

import asyncio
from collections.abc import Sequence
from typing import TypeAlias

from langgraph.store.base import IndexConfig, Op, PutOp, SearchOp
from langgraph.store.base.embed import ensure_embeddings, get_text_at_path

from .._errors import InvalidInput

Vectors: TypeAlias = dict[int, list[list[float]]]
"""For the operations that have any, by their position in the batch."""


class Embedder:
    def __init__(self, index: IndexConfig | None) -> None:
        self._model = ensure_embeddings(index.get("embed")) if index else None
        self._fields = (index or {}).get("fields") or ["$"]
        self._dimensions = (index or {}).get("dims")

    def embed(self, ops: Sequence[Op]) -> Vectors:
        if self._model is None:
            return {}
        texts, documents, queries = self._texts(ops)
        if not documents and not queries:
            return {}
        stored = self._model.embed_documents(documents) if documents else []
        asked = [self._model.embed_query(query) for query in queries]
        return self._assign(
            ops, texts, self._by_text(documents, stored), self._by_text(queries, asked)
        )

    async def aembed(self, ops: Sequence[Op]) -> Vectors:
        if self._model is None:
            return {}
        texts, documents, queries = self._texts(ops)
        stored = await self._model.aembed_documents(documents) if documents else []
        asked = await asyncio.gather(*map(self._model.aembed_query, queries))
        return self._assign(
            ops, texts, self._by_text(documents, stored), self._by_text(queries, asked)
        )

    def _texts(self, ops: Sequence[Op]) -> tuple[list[list[str]], list[str], list[str]]:
        """The texts of each operation, then the distinct documents, then the distinct queries."""
        texts: list[list[str]] = []
        documents: dict[str, None] = {}
        queries: dict[str, None] = {}
        for op in ops:
            own = []
            if isinstance(op, SearchOp) and op.query:
                own = [op.query]
                queries[op.query] = None
            elif isinstance(op, PutOp) and op.value is not None and op.index is not False:
                paths = self._fields if op.index is None else op.index
                own = [text for path in paths for text in get_text_at_path(op.value, path)]
                documents.update(dict.fromkeys(own))
            texts.append(own)
        return texts, [*documents], [*queries]

    def _by_text(self, texts: list[str], vectors: Sequence[list[float]]) -> dict[str, list[float]]:
        if len(vectors) != len(texts):
            raise InvalidInput(f"the model gave {len(vectors)} embeddings for {len(texts)} texts")
        for vector in vectors:
            if self._dimensions and len(vector) != self._dimensions:
                raise InvalidInput(
                    f"the model gave {len(vector)} dimensions, and dims is {self._dimensions}"
                )
        return dict(zip(texts, vectors, strict=True))

    @staticmethod
    def _assign(
        ops: Sequence[Op],
        texts: list[list[str]],
        documents: dict[str, list[float]],
        queries: dict[str, list[float]],
    ) -> Vectors:
        return {
            number: [
                (queries if isinstance(ops[number], SearchOp) else documents)[it] for it in own
            ]
            for number, own in enumerate(texts)
        }
