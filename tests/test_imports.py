"""The direction of imports, as docs/architecture.md gives it."""

import ast
import graphlib
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "agenthint_proxy"
LAYERS = [
    {"facts"},
    {"config", "prediction"},
    {"apis", "net"},
    {"agents", "cache"},
    {"launch", "scheduling", "sessions"},
    {"matching", "hint"},
    {"telemetry"},
    {"store"},
    {"observe"},
    {"relay"},
    {"control"},
    {"app", "demo"},
    {"embedded", "cli"},
    {"__init__", "__main__"},
]
LAYER_OF = {name: number for number, names in enumerate(LAYERS) for name in names}
MODULES = {".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}


def imported_by(module):
    """Every name that it imports, also inside functions and for type checking only."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def own_modules(module):
    for name in imported_by(module):
        if name.startswith("agenthint_proxy.") and name != "agenthint_proxy.__version__":
            name = name.removeprefix("agenthint_proxy.")
            package = name.rpartition(".")[0]
            files = (name, f"{name}.__init__", package, f"{package}.__init__")
            yield next(each for each in files if each in MODULES)


def package_of(module):
    return module.partition(".")[0]


def test_a_package_imports_only_from_the_layers_below_it():
    pairs = {(package_of(module), package_of(other)) for module in MODULES for other in own_modules(module)}
    assert [(one, other) for one, other in pairs if one != other and LAYER_OF[one] <= LAYER_OF[other]] == []


def test_no_modules_import_each_other_in_a_circle():
    graph = {module: set(own_modules(module)) for module in MODULES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


@pytest.mark.parametrize("package", ["facts", "prediction", "sessions", "matching", "hint", "scheduling"])
def test_the_logic_knows_no_io_no_wire_format_and_no_agent(package):
    foreign = ("asyncio", "aiohttp", "sqlite3", "agenthint_proxy.apis", "agenthint_proxy.agents")
    modules = [module for module in MODULES if package_of(module) == package]
    assert [name for module in modules for name in imported_by(module) if name.startswith(foreign)] == []


def test_matching_cannot_change_a_session():
    writers = {
        "sessions.change",
        "sessions.registry",
        "sessions.calls",
        "sessions.side_calls",
        "sessions.events",
    }
    modules = [module for module in MODULES if package_of(module) == "matching"]
    assert {other for module in modules for other in own_modules(module)} & writers == set()
