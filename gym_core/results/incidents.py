"""What happened in scored episodes that a mean does not show: tools that raised, restarts, and limits."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from gym_core.datasets.read import Row
from gym_core.datasets.rows import META

_MOST_KINDS = 1000


class Incidents:
    def __init__(self) -> None:
        self.tool_errors: Counter[str] = Counter()
        """By tool, exception type and place, as in `weather: KeyError at env.py:12`."""
        self.restarts = 0
        self._raised_in: defaultdict[tuple[str, str], set[int]] = defaultdict(set)
        """For an environment's tool that has never worked: the tasks in which it has raised."""
        self._working: set[tuple[str, str]] = set()
        self._refusals: dict[str, str] = {}
        """The server's words for the first refusal under each stop reason."""
        self._timed_out = 0
        self._model_seconds = self._tool_seconds = 0.0

    def add(self, row: Row) -> None:
        """Take a scored row."""
        if not (meta := row.get(META)):
            return
        self.restarts += meta.get("restarts", 0)
        for error in meta.get("tool_errors", ()):
            kind = f"{error['tool']}: {error['type']} at {error['place']}"
            if kind in self.tool_errors or len(self.tool_errors) < _MOST_KINDS:
                self.tool_errors[kind] += 1
        if (reason := meta.get("stop_reason")) == "max_episode_seconds":
            self._timed_out += 1
            self._model_seconds += meta["seconds"]["model"]
            self._tool_seconds += meta["seconds"]["tools"]
        elif reason in ("context_overflow", "request_refused") and reason not in self._refusals:
            for call in meta.get("calls", ()):
                if "refusal" in call:
                    self._refusals[reason] = call["refusal"]

    def add_tool_calls(self, row: Row) -> None:
        """Note which tools have worked in a scored row of a run, and which have raised."""
        meta, names = row[META], {}
        for item in row["response"]["output"] if meta.get("steps") else ():
            if (kind := item.get("type")) == "function_call":
                names[str(item.get("call_id"))] = item.get("name")
            elif kind == "function_call_output" and not str(item.get("output")).startswith('{"error":'):
                key = meta["environment"], str(item.get("name") or names.get(str(item.get("call_id"))))
                self._working.add(key)
                self._working.add((key[0], key[1].rpartition("__")[2]))  # MCP clients put a prefix on the name.
        for error in meta.get("tool_errors", ()):
            if (key := (meta["environment"], error["tool"])) not in self._working:
                self._raised_in[key].add(row["_ng_task_index"])

    def broken_tool(self, tasks: int) -> tuple[str, str, int, str] | None:
        """Find a tool that has never worked, and has raised in at least this many tasks.

        Returns its environment, its name, the number of those tasks, and its commonest exception with the place.
        """
        for key, raised_in in self._raised_in.items():
            if len(raised_in) >= tasks and key not in self._working:
                kind = next((one for one, _ in self.tool_errors.most_common() if one.startswith(f"{key[1]}: ")), "")
                return *key, len(raised_in), kind.partition(": ")[2]
        return None

    def notes(self) -> Iterator[str]:
        if self.restarts:
            yield (
                f"Episodes started again {self.restarts:,} time(s), so some turns were sampled twice. That happens "
                "when an environment answers the same calls differently on a resume."
            )
        if self._timed_out:
            total = self._model_seconds + self._tool_seconds
            yield (
                f"{self._timed_out:,} episode(s) were cut short by max_episode_seconds. The model server took "
                f"{self._model_seconds / (total or 1):.0%} of their time ({self._model_seconds:,.0f} s of {total:,.0f} "
                "s), its own queue included. If it was busy, lower --concurrency."
            )
        for reason, words in self._refusals.items():
            yield f"Episodes that ended by {reason} were scored as they stood. The first: {words}"
