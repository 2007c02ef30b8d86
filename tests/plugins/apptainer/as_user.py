"""Runs pytest with these arguments and the Apptainer in build/. Root becomes `nobody`, since the sandbox refuses it.

Root's own Python may be closed to others, so that user gets a venv of the system's, which has this one's packages.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

GYM = "#!{python}\nimport runpy\nrunpy.run_module('gym_core', run_name='__main__')\n"


def make_venv(folder):
    version = f"python3.{sys.version_info.minor}"
    subprocess.run([f"/usr/bin/{version}", "-m", "venv", "--without-pip", folder], check=True)
    packages = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n"
    (folder / f"lib/{version}/site-packages/ours.pth").write_text(packages)
    (folder / "bin/gym").write_text(GYM.format(python=folder / "bin/python"))
    (folder / "bin/gym").chmod(0o755)
    return folder / "bin/python"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="apptainer-") as home:
        python, user = sys.executable, {}
        if os.geteuid() == 0:
            python, user = make_venv(Path(home, "venv")), {"user": 65534, "group": 65534, "extra_groups": []}
            os.chown(home, 65534, 65534)
        env = os.environ | {"HOME": home, "TMPDIR": home, "HYPOTHESIS_STORAGE_DIRECTORY": home}
        env["PATH"] = f"{Path(__file__).resolve().parents[3]}/build/apptainer/bin:{os.defpath}"
        command = [python, "-m", "pytest", "-p", "no:cacheprovider", *sys.argv[1:]]
        sys.exit(subprocess.run(command, env=env, **user).returncode)
