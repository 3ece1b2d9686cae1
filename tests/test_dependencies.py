"""pyproject.toml against what the package imports."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

from drives import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = [line for extra, lines in PROJECT["optional-dependencies"].items() if extra != "dev" for line in lines]
USED_UNIMPORTED = {
    "crc32c": "by kafka-python",
    "tzdata": "by zoneinfo",
    "asammdf": "by python-can",
    "plotly": "as a script",
}
BY_PLATFORM = {"xgboost", "xgboost-cpu"}


def name_of(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def imported_distributions():
    modules = set()
    for path in (ROOT / "wattline").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.partition(".")[0])
    installed = packages_distributions()
    others = modules - sys.stdlib_module_names - {"wattline"}
    return {name_of(name) for module in others for name in installed.get(module, [module])}


def test_what_is_imported_is_declared_and_what_is_declared_is_used():
    declared = set(map(name_of, PROJECT["dependencies"] + EXTRAS))
    assert imported_distributions() | USED_UNIMPORTED.keys() | BY_PLATFORM == declared


def test_each_dependency_has_a_tested_version():
    pins = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if "==" in line]
    assert set(map(name_of, PROJECT["dependencies"] + EXTRAS)) - BY_PLATFORM <= set(map(name_of, pins))


def test_packages_whose_private_parts_are_used_have_an_upper_bound():
    bounded = {name_of(line) for line in PROJECT["dependencies"] if re.search("<|==", line.partition(";")[0])}
    assert {"numba", "llvmlite", "river", "faust-streaming", "aiokafka"} <= bounded
