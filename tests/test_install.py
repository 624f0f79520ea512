import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]


def test_the_constraints_pin_every_dependency_within_its_bounds():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))  # so no URLs
    pins = {canonicalize_name(name): version for name, version in pins.items()}
    extras = project["optional-dependencies"]
    for need in map(Requirement, project["dependencies"] + extras["detect"] + extras["dev"]):
        assert need.specifier, need
        assert pins[canonicalize_name(need.name)] in need.specifier
    assert project["requires-python"] == f">={(ROOT / '.python-version').read_text().strip()}"
