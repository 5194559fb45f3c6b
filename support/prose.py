"""Text that compresses like English and never repeats itself."""

import random
import re
from collections import defaultdict
from pydoc_data.topics import topics


class Prose:
    """A seeded chain over the word pairs of Python's reference manual."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._words = re.findall(r"[A-Za-z]+[,.]?", " ".join(topics.values()))
        self._followers: dict[str, list[str]] = defaultdict(list)
        for word, follower in zip(self._words, self._words[1:], strict=False):
            self._followers[word].append(follower)

    def text(self, length: int = 1024) -> str:
        text = word = self._random.choice(self._words)
        while len(text) < length:
            word = self._random.choice(self._followers[word] or self._words)
            text += " " + word
        return text[:length]
