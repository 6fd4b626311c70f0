"""What pyproject.toml declares, and what CI lets pass."""

import ast
import os
import re
import subprocess
import sys
import tomllib

import pytest

from benchmarks.processes import ROOT


def imported_packages(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            yield from imported_packages(ast.iter_child_nodes(node))


def test_the_dependencies_are_what_is_imported_each_with_a_lower_bound():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = project["dependencies"] + project["optional-dependencies"]["valkey"]
    declared = {re.match(r"[\w-]+", each)[0].replace("-", "_") for each in requirements if ">=" in each}
    modules = [ast.parse(path.read_text()) for path in (ROOT / "agenthint_proxy").rglob("*.py")]
    built_in = sys.stdlib_module_names | {"compression"}  # since Python 3.14
    assert set(imported_packages(modules)) - built_in - {"agenthint_proxy"} == declared


@pytest.mark.parametrize(
    "source",
    [
        "pytest.importorskip('no_such_browser')",
        "@pytest.mark.skipif(True, reason='no router')\ndef test_it(): ...",
        "@pytest.fixture\ndef agent(): pytest.skip('no agent')\ndef test_it(agent): ...",
    ],
)
def test_a_skip_fails_in_ci_only(tmp_path, source):
    (tmp_path / "test_skipping.py").write_text(f"import pytest\n{source}\ndef test_other(): ...")
    argv = [sys.executable, "-m", "pytest", "-p", "tests.support.no_skips", tmp_path]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    elsewhere, in_ci = (
        subprocess.run(argv, cwd=ROOT, env=environment | {"CI": ci}, capture_output=True, text=True)
        for ci in ("", "true")
    )
    assert ("1 skipped" in elsewhere.stdout, "error" in elsewhere.stdout.splitlines()[-1]) == (True, False)
    assert (in_ci.returncode in (1, 2), "nothing may be skipped in CI" in in_ci.stdout) == (True, True)
