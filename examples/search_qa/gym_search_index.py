"""A word index over the lines of some text files. It stands in for a real retriever."""

import re
from pathlib import Path


class Index:
    def __init__(self, lines):
        self.words = {line: words_of(line) for line in lines}

    def search(self, query):
        """Return the two lines that share the most words with the query."""
        shared = {line: len(words & words_of(query)) for line, words in self.words.items()}
        return sorted(filter(shared.get, shared), key=shared.get, reverse=True)[:2]


def words_of(text):
    return set(re.findall(r"\w{4,}", text.lower()))


def load_index(folder):
    files = sorted((Path(__file__).parent / folder).glob("*.txt"))
    return Index([line for file in files for line in file.read_text(encoding="utf-8").splitlines()])
