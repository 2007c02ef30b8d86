"""Which weights a server has behind a model's name, as far as its list of models tells."""

from typing import Any


class Listing:
    """The reply of a server's `/models`."""

    def __init__(self, body: Any) -> None:
        self._roots = {str(one["id"]): str(one.get("root") or one["id"]) for one in body["data"]}
        bases = [str(one["id"]) for one in body["data"] if not one.get("parent")]  # An adapter has a parent.
        self.names = list(self._roots)
        self.only = bases[0] if len(bases) == 1 else None
        """The one model that the server has loaded. A service that offers many has none."""

    def weights(self, asked: str, reported: str) -> str | None:
        """Return what is behind the name that was `asked` for, unless the name that a reply `reported` says it all."""
        if root := self._roots.get(asked):
            return root if root != asked else None
        # SGLang answers to any name, and repeats it in the reply. Ollama lists a name with its default tag.
        if self.only and reported in (asked, "") and self.only != f"{asked}:latest":
            return self._roots[self.only]
        return None
