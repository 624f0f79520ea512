"""The examples in docstrings run, and every exported name and loss has one."""

import doctest
import importlib
import inspect
from pathlib import Path

import pytest

import cluster
import reid

ROOT = Path(__file__).parents[1]
MODULES = [
    ".".join(file.relative_to(ROOT).with_suffix("").parts)
    for package in ("cluster", "reid")
    for file in sorted((ROOT / package).rglob("*.py"))
    if ">>> " in file.read_text()
]


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_run(name, finished, walkers, tmp_path):
    given = {"MODEL": finished.model, "DATA": walkers, "FOLDER": tmp_path}
    failed, attempted = doctest.testmod(importlib.import_module(name), extraglobs=given)
    assert attempted
    assert not failed


@pytest.mark.parametrize("package", [cluster, reid])
def test_every_exported_function_has_an_example(package):
    exported = [getattr(package, name) for name in package.__all__]
    assert [one for one in exported if inspect.isfunction(one) and ">>> " not in one.__doc__] == []
