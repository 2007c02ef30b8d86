"""`gym env validate`."""

from pathlib import Path
from typing import Any

from gym_core.authoring.subjects import local_subjects, manifest_subjects
from gym_core.authoring.validate import Findings, validate, validate_run
from gym_core.cli.parser import Call
from gym_core.cli.subject import named_subject
from gym_core.cli.terminal import show, show_json, stdout_to_stderr, tell
from gym_core.errors import GymError, UsageError, describe
from gym_core.masking import scrub
from gym_core.nemo.server_types import NotComposed, check_server_types
from gym_core.registry import listing
from gym_core.registry.catalog import open_catalog
from gym_core.registry.manifest import PROFILES, WORKLOADS, Entry
from gym_core.roots import as_list

_SELECTING = ("environment", "benchmark", "resources_server")


def run(call: Call) -> int:
    keywords = dict(call.keywords)
    strict = keywords.pop("strict", False)
    sync, ignored = keywords.pop("sync", False), keywords.pop("ignore_input_containing", [])
    if keywords.pop("server_types", False):
        return _check_server_types(keywords, ignored, call.json, strict)
    if ignored:
        raise UsageError("--ignore-input-containing belongs with --server-types.")
    with stdout_to_stderr():
        results: list[tuple[Entry | None, Findings]] = [
            (one, validate(one, keywords, sync)) for one in _entries(keywords)
        ]
        results = results or [(None, validate_run(keywords))]
    if strict:
        for _, findings in results:
            findings.errors, findings.warnings = [*findings.errors, *findings.warnings], []
    if call.json:
        reports = [_report(entry, findings) for entry, findings in results]
        show_json(reports[0] if len(reports) == 1 else reports)
    else:
        show("\n".join(_describe(entry.name if entry else "The run", findings) for entry, findings in results))
    return int(any(findings.errors for _, findings in results))


def _check_server_types(keywords: dict[str, Any], ignored: list[str], as_json: bool, strict: bool) -> int:
    """Exits with 1 for a wrong value, 2 for configs that do not compose, and 3 if the check itself fails."""
    if "name" in keywords or "manifest" in keywords:
        raise UsageError("--server-types checks configs: give --config or a selector, not a NAME or --manifest.")
    try:
        with stdout_to_stderr():
            count, findings = check_server_types(keywords, ignored)
    except NotComposed as error:
        raise UsageError(str(error)) from error
    except Exception as error:
        tell(f"Error: the check itself failed: {scrub(describe(error))}")
        return 3
    errors = [one for one in findings if one.is_error or strict]
    if as_json:
        show_json({"valid": not errors, "instances": count, "findings": [vars(one) for one in findings]})
    else:
        lines = [f"  {'error' if one in errors else 'warning'}: {one.instance}: {one.message}" for one in findings]
        show("\n".join([f"{count} instances checked, {len(errors)} error(s)", *lines]))
    return int(bool(errors))


def _describe(name: str, findings: Findings) -> str:
    rows = sum(dataset["rows"] for dataset in findings.datasets)
    verdict = f"has {len(findings.errors)} error(s)" if findings.errors else "is valid"
    lines = [f"{name} {verdict}" + (f" ({rows:,} rows checked)" if findings.datasets else "")]
    lines += [f"  rewritten: {key}" for key in findings.synchronized_fields]
    lines += [f"  error: {text}" for text in findings.errors] + [f"  warning: {text}" for text in findings.warnings]
    return "\n".join(lines)


def _entries(keywords: dict[str, Any]) -> list[Entry]:
    """The components to check. With none, `keywords` describe a run."""
    manifest = keywords.pop("manifest", None)
    if keywords.get("name") == "." or str(keywords.get("name")).endswith("gym.yaml"):
        manifest = None if (name := keywords.pop("name")) == "." else name
    if (manifest or "name" in keywords) and any(key in keywords for key in _SELECTING):
        raise UsageError("Check a component by its NAME or --manifest, or a run by its selectors; not both.")
    if manifest:
        path = Path(manifest) / "gym.yaml" if Path(manifest).is_dir() else Path(manifest)
        if not path.is_file():
            raise GymError(f"There is no manifest at {path}.")
        if path.name == "manifest.yaml":
            return [_entry_beside(path.resolve(), keywords)]
        keywords["search_dir"] = [path.parent, *as_list(keywords.get("search_dir"))]
        if not (entries := manifest_subjects(open_catalog(keywords), path)):
            raise GymError(f"{path} offers no component.")
        return entries
    catalog = open_catalog(keywords)
    if entry := named_subject(catalog, keywords):
        return [entry]
    return [] if keywords.keys() - {"search_dir"} else local_subjects(catalog)


def _entry_beside(manifest: Path, keywords: dict[str, Any]) -> Entry:
    """The config that a manifest of NeMo Gym's describes. Its root becomes the first to be searched."""
    home = next((one for one in manifest.parents if one.name in ("environments", "benchmarks")), None)
    if home is None or not manifest.with_name("config.yaml").is_file():
        raise GymError(f"{manifest} should lie beside a config.yaml, below environments/ or benchmarks/.")
    keywords["search_dir"] = [home.parent, *as_list(keywords.get("search_dir"))]
    return open_catalog(keywords).find(str(manifest.parent.relative_to(home)), home.name)


def _report(entry: Entry | None, findings: Findings) -> dict[str, Any]:
    report = {"valid": not findings.errors, **vars(findings)}
    if entry is None:
        return report
    profile = entry.get("profile", PROFILES[0]) if entry.kind in WORKLOADS else None
    component = {"role": listing.kind_name(entry), "name": entry.name, "boundary": entry.get("placement", "inline")}
    component |= {"implementation": entry.get("environment", entry.name), "entrypoint": entry.get("target")}
    return {
        "name": entry.name,
        "version": listing.version_of(entry),
        "kind": listing.kind_name(entry),
        "declared_profile": profile,
        "inferred_profile": profile,
        "profile_evidence": None,
        "manifest_path": entry.plugin.manifest,
        "config_path": entry.get("config", entry.plugin.manifest),
        "components": [component],
        "rollout_driver": None,
        "grading_mode": None,
    } | report
