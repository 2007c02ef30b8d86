"""Cookiecutter runs this before it writes a project. It checks the answers that `--interactive` lets people change."""

import json
import sys

from gym_core.authoring.scaffold import check_answers
from gym_core.errors import GymError

try:
    check_answers(json.loads(r"""{{ cookiecutter | tojson }}"""))
except GymError as error:
    sys.exit(str(error))
