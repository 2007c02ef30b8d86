"""`--html`: the page, its data and some of the transcripts in one file that needs no server."""

import base64
import hashlib
import itertools
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gym_core import jsonio
from gym_core.errors import GymError, UsageError
from gym_core.files import replacing
from gym_core.masking import environment_secrets, without
from gym_core.view import flips, listing
from gym_core.view.assets import assets, one_script
from gym_core.view.guard import POLICY
from gym_core.view.index import Index
from gym_core.view.listing import Entry, Filter
from gym_core.view.runs import Shelf, Shown

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
MOST_BYTES = 50_000_000
"""Of transcripts, shared evenly among the runs."""


@dataclass(frozen=True)
class Written:
    runs: int
    rollouts: int
    transcripts: int


def write_report(shelf: Shelf, target: Path, most: int) -> Written:
    """It has at most `most` transcripts of each run. The first run is the baseline of each of the others."""
    runs = list(shelf.runs.values())
    _check_target(target, runs)
    listed = [_about(run, alone=len(runs) == 1) for run in runs]
    readable = [run for run, about in zip(runs, listed, strict=True) if not about["error"]]
    if not readable:
        raise GymError(listed[0]["error"])
    comparisons = [_comparison(readable[0], other, most) for other in readable[1:]]
    details = {
        run.name: _details(run, _flipped_tasks(run, comparisons), most, MOST_BYTES // len(readable)) for run in readable
    }
    data = {"format_version": FORMAT_VERSION, "runs": listed, "details": details, "comparisons": comparisons}
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(target) as file:
        file.write(_page(data).encode())
    return Written(
        runs=len(readable),
        rollouts=sum(one["stored"] for one in details.values()),
        transcripts=sum(len(one["rollouts"]) for one in details.values()),
    )


def _check_target(target: Path, runs: list[Shown]) -> None:
    inputs = {file.resolve() for run in runs for file in vars(run.files).values() if isinstance(file, Path)}
    if target.resolve() in inputs or target.suffix.lower() not in (".html", ".htm") or target.is_dir():
        raise UsageError(f"--html needs the name of a file that ends in .html and is no part of a run, not {target}.")


def _about(run: Shown, alone: bool) -> dict[str, Any]:
    """One unreadable run among several is listed with its error."""
    try:
        for warning in run.overview()["warnings"]:
            log.warning("%s: %s", run.name, warning)
        return run.about()
    except GymError as error:
        if alone:
            raise
        log.warning("%s is left out: %s", run.name, error)
        return run.about() | {"error": str(error)}
    finally:
        run.close()


def _comparison(baseline: Shown, candidate: Shown, most: int) -> dict[str, Any]:
    names = {"baseline": baseline.name, "candidate": candidate.name}
    try:
        pairing = flips.paired(baseline, candidate)
    except GymError as error:
        log.warning("%s is not compared with %s: %s", candidate.name, baseline.name, error)
        return names | {"error": str(error), "flips": []}
    kept = flips.flipped(pairing, "down")[:most] + flips.flipped(pairing, "up")[:most]
    return names | flips.totals(pairing) | {"flips": flips.describe(baseline, kept)}


def _flipped_tasks(run: Shown, comparisons: list[dict[str, Any]]) -> list[int]:
    sides = [(one, side) for one in comparisons for side in ("baseline", "candidate") if one[side] == run.name]
    return list(dict.fromkeys(flip[side]["task"] for one, side in sides for flip in one["flips"]))


def _details(run: Shown, tasks: list[int], most: int, room: int) -> dict[str, Any]:
    chosen: dict[Entry, dict[str, Any]] = {}
    with run.index() as index:
        for entry in _by_interest(index, tasks):
            if len(chosen) == most:
                break
            if entry not in chosen:
                one = listing.whole(index, entry)
                if (room := room - len(jsonio.dumps(one))) < 0:
                    break
                chosen[entry] = one
        stored = sum(listing.facets(index)["outcome"].values())
    details = {"overview": run.overview(), "stored": stored, "rollouts": [chosen[one] for one in sorted(chosen)]}
    run.close()
    return details


def _by_interest(index: Index, tasks: list[int]) -> Iterator[Entry]:
    """Those of these tasks, and then one of each kind in turn, so that a rare failure is not crowded out."""
    for task in tasks:
        yield from listing.entries(index, Filter(task=task))
    for turn in itertools.zip_longest(*listing.entries_by_kind(index)):
        yield from filter(None, turn)


def _page(data: dict[str, Any]) -> str:
    files, script = assets(), one_script()
    page = files["index.html"]
    style = "".join(files[name] for name in re.findall(r'<link rel="stylesheet" href="(.+?)">', page))
    policy = f"{POLICY}; script-src '{_digest(script)}'; style-src '{_digest(style)}'"
    # With no `<` in it, nothing in the data can end its element or open a comment.
    embedded = jsonio.dumps(without(data, environment_secrets())).decode().replace("<", "\\u003c")
    head = (
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n<style>{style}</style>\n'
        f'<script type="application/json" id="report">{embedded}</script>\n<script type="module">{script}</script>\n'
    )
    return f"{page.partition('<!-- files -->')[0]}{head}</head>{page.partition('</head>')[2]}"


def _digest(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
