"""Shows that every rule and threshold of inference has a test, by switching each off in turn.

    python -m tests.switch_off [--clauses] [WORD...]

A rule is made to answer nothing. A threshold is set to 0, and then beyond reach. `--clauses` instead
takes out each operand of every `and` and `or`. With WORDs, only the switches whose names hold one are
tried. Each line names the first test that fails, and the exit code is 1 if some switch has none.
"""

import argparse
import ast
import gc
import importlib
import inspect
import sys
import time
from collections import defaultdict
from pathlib import Path
from types import CodeType

import pytest
from _pytest.runner import runtestprotocol

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "agenthint_proxy"
FILES = [
    *sorted(PACKAGE.glob("matching/*.py")),
    *[PACKAGE / "sessions" / name for name in ("fingerprints.py", "flat_prompts.py", "calls.py")],
    PACKAGE / "agents/wording.py",
]
MODULES = {file: importlib.import_module(f"agenthint_proxy.{file.parent.name}.{file.stem}") for file in FILES}
LARGE_TESTS = ("interleaving", "thousand", "real_client", "lockstep", "own_pace", "spacing_batching")
SMALL_TESTS = " and ".join(f"not {word}" for word in LARGE_TESTS)
BEYOND_REACH = 1 << 30


class Switches:
    """Each stands in the code as a call of `through`, so that switching needs no new import."""

    def __init__(self):
        self.values, self.off, self.mattered = {}, None, set()

    def through(self, name, value):
        instead = self.values[name]
        if bool(value) != instead if isinstance(instead, bool) else value != instead:
            self.mattered.add(name)
        return instead if name == self.off else value

    def around(self, node, name, instead):
        self.values[name] = instead
        return ast.Call(ast.Name("_through", ast.Load()), [ast.Constant(name), node], [])

    def add_rules(self, file):
        table = getattr(MODULES[file], "RULES", {})
        for key, rule in table.items():
            self.values[name := f"{file.stem}: {key}"] = None
            table[key] = lambda *arguments, name=name, rule=rule: self.through(name, rule(*arguments))

    def add(self, file, transformer):
        """Give the file's functions, which other modules hold already, the code with switches in it."""
        tree = ast.fix_missing_locations(transformer(self, file).visit(ast.parse(file.read_text())))
        codes = {
            (each.co_qualname, each.co_firstlineno): each for each in codes_in(compile(tree, file, "exec"))
        }
        vars(MODULES[file])["_through"] = self.through
        for function in filter(inspect.isfunction, gc.get_objects()):
            if (code := function.__code__).co_filename == str(file):
                function.__code__ = codes[code.co_qualname, code.co_firstlineno]


def codes_in(code):
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from codes_in(each)


def numbers_defined_in(file):
    assigned = [each for each in ast.parse(file.read_text()).body if isinstance(each, ast.Assign)]
    names = [node.id for each in assigned for node in ast.walk(each.targets[0]) if isinstance(node, ast.Name)]
    return [name for name in names if type(getattr(MODULES[file], name)) in (int, float)]


class Transformer(ast.NodeTransformer):
    def __init__(self, switches, file):
        self.switches, self.file = switches, file
        self.owners = {name: each for each in [*FILES, file] for name in numbers_defined_in(each)}

    def visit_Module(self, node):
        """What runs on import, such as the sizing of a cache, cannot be switched and decides nothing."""
        for each in node.body:
            if isinstance(each, ast.FunctionDef | ast.ClassDef):
                self.visit(each)
        return node


class Thresholds(Transformer):
    def visit_Name(self, node):
        if isinstance(node.ctx, ast.Load) and (owner := self.owners.get(node.id)):
            name = f"{owner.stem}: {node.id}"
            node = self.switches.around(node, f"{name} at 0", 0)
            node = self.switches.around(node, f"{name} beyond reach", BEYOND_REACH)
        return node


class Clauses(Transformer):
    def visit_BoolOp(self, node):
        names = [f"{self.file.stem}:{each.lineno} {ast.unparse(each)[:90]}" for each in node.values]
        node.values = [
            self.switches.around(self.visit(each), name, isinstance(node.op, ast.And))
            for each, name in zip(node.values, names, strict=True)
        ]
        return node


def fails(test):
    return any(report.failed for report in runtestprotocol(test, log=False))


class Trial:
    """A pytest plug-in. For each switch it runs the tests in which that could matter, until one fails."""

    def __init__(self, switches, names):
        self.switches, self.names, self.unnoticed = switches, names, []

    def pytest_runtestloop(self, session):
        tests, seconds = defaultdict(list), {}
        if session.testsfailed:
            pytest.exit("some tests could not be collected", 2)
        gc.freeze()
        for test in session.items:
            self.switches.mattered, started = set(), time.process_time()
            if fails(test):
                pytest.exit(f"{test.nodeid} fails with nothing switched off", 2)
            seconds[test] = time.process_time() - started
            for name in self.switches.mattered:
                tests[name].append(test)
        for name in self.names:
            self.switches.off, is_a_limit = name, name.endswith("reach")
            tests[name].sort(key=lambda each: (is_a_limit and "limits" not in each.nodeid, seconds[each]))
            failing = next(filter(fails, tests[name]), None)
            print(f"{name}: {failing.nodeid if failing else 'NO TEST FAILS'}", flush=True)
            self.unnoticed += [] if failing else [name]
        return True


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--clauses", action="store_true")
    options, switches = parser.parse_args(), Switches()
    for file in FILES:
        if not options.clauses:
            switches.add(file, Thresholds)
            switches.add_rules(file)
        elif file.parent.name != "sessions":  # which applies decisions, and is tested elsewhere too
            switches.add(file, Clauses)
    names = [name for name in switches.values if any(word in name for word in options.words or [""])]
    trial = Trial(switches, names)
    status = pytest.main([str(ROOT / "tests/matching"), "-k", SMALL_TESTS, "-qqs", "--tb=no"], [trial])
    print(f"{len(names)} switched off, and no test noticed {len(trial.unnoticed)}")
    return status or bool(trial.unnoticed)


if __name__ == "__main__":
    sys.exit(main())
