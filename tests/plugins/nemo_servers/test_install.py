"""What goes into a server's venv."""

from pathlib import Path

import pytest

from gym_core import GymError
from gym_plugins.hosts.nemo_servers.install import Install, declared_requirements

SERVER = Path("root/resources_servers/jar")


def test_the_first_nemo_gym_among_the_roots_is_used(write):
    write({"wheel/nemo_gym/a.py": "", "wheel/nemo_gym-0.7.1.dist-info/METADATA": "", "mine/pyproject.toml": ""})
    write({"checkout/nemo_gym/a.py": "", "checkout/pyproject.toml": ""})
    mine, wheel, checkout = (Path(name).absolute() for name in ("mine", "wheel", "checkout"))
    assert Install.among([mine]).requirements([]) == ["nemo-gym==0.7.0"]
    assert Install.among([mine, wheel, checkout]).requirements([]) == ["nemo-gym==0.7.1"]
    assert Install.among([checkout, wheel]).requirements([]) == [f"-e nemo-gym @ {checkout.as_uri()}"]


@pytest.mark.parametrize(
    ("listed", "installed"),
    [
        ("-e nemo-gym[dev] @ ../../\nrich", ["nemo-gym==0.7.0", "rich"]),
        ("-e nemo-gym[dev,sandbox] @ ../..", ["nemo-gym[sandbox]==0.7.0"]),
        ("-e ../../", ["nemo-gym==0.7.0"]),
        ("nemo_gym>=0.5\nnemo-gym-extras\n-e ./shell", ["nemo-gym==0.7.0", "nemo-gym-extras", "-e ./shell"]),
    ],
)
def test_its_path_to_nemo_gym_is_replaced(write, listed, installed):
    write({SERVER / "requirements.txt": listed})
    assert Install().requirements(declared_requirements(SERVER)) == installed


def test_a_path_to_the_users_own_project_stays(write):
    write({SERVER / "requirements.txt": "-e ../..", "root/pyproject.toml": ""})
    assert declared_requirements(SERVER) == ["-e ../.."]


def test_a_pyproject_keeps_its_sources(write):
    project = """
        [project]
        dependencies = ["nemo-gym[dev]", "Fill_In[fast]>=1; os_name == 'posix'", "near", "rich"]
        [tool.uv.sources]
        nemo-gym = {path = "../..", editable = true}
        fill-in = {git = "https://git.example/fill.git", tag = "v1", subdirectory = "python"}
        near = {path = "near"}
    """
    write({SERVER / "pyproject.toml": project})
    assert Install().requirements(declared_requirements(SERVER)) == [
        "nemo-gym==0.7.0",
        "Fill_In[fast] @ git+https://git.example/fill.git@v1#subdirectory=python ; os_name == 'posix'",
        f"near @ {(SERVER / 'near').resolve().as_uri()}",
        "rich",
    ]
    write({SERVER / "pyproject.toml": "[project"})
    with pytest.raises(GymError, match="not valid TOML"):
        declared_requirements(SERVER)
