"""The games of an installed TextArena, read from the source of its registry."""

import ast
from pathlib import Path

_REFUSED = {
    *("Debate", "GuessWho", "ScenarioPlanning", "TwentyQuestions"),  # These call models on OpenRouter.
    *("BabyAiText", "Bandit", "CharacterConclave", "Klondike", "ScorableGames", "UsedCar", "UsedCarNegotiation"),
}
"""The packages of the games that the worker refuses."""


def games(site_packages: Path) -> dict[str, str]:
    """Return the description of each game that can be played."""
    found = {}
    for node in ast.walk(ast.parse((site_packages / "textarena/envs/__init__.py").read_bytes())):
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "register_with_versions":
            given = {one.arg: one.value for one in node.keywords if one.arg != "wrappers"}
            name, package = ast.literal_eval(given.pop("id")), ast.literal_eval(given.pop("entry_point")).split(".")[2]
            arguments = ", ".join(f"{key}={ast.unparse(value)}" for key, value in given.items())
            if package not in _REFUSED:
                found[name] = f"The TextArena game {package}" + (f", with {arguments}" if arguments else "")
    return found
