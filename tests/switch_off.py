"""Shows that every rule and threshold of inference has a test, by switching each off in turn.

    python -m tests.switch_off [--clauses] [WORD...]

A rule is made to answer nothing. A threshold is set to 0 and then beyond reach, and a test must notice
one of the two. `--clauses` instead takes out each operand of every `and` and `or`, which takes longer.
With WORDs, only the switches whose names hold one are tried. It exits 1 if no test notices one.
"""

import argparse
import ast
import copy
import gc
import importlib
import inspect
import os
import signal
import sys
import time
from collections import defaultdict
from functools import partial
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
BEYOND_REACH = 1 << 30
PATIENCE_S = 60
SMALL_TESTS = "not interleaving and not thousand"


def module_of(file):
    return importlib.import_module(".".join(file.relative_to(ROOT).with_suffix("").parts))


def rules(file):
    """Yields a name, the ways to switch it off, and a test of whether some code is touched by that."""
    table = getattr(module_of(file), "RULES", {})
    for name, rule in table.items():
        switch = partial(table.__setitem__, name, lambda *_: None)
        yield f"{file.stem}: {name}", {"off": switch}, lambda code, rule=rule: code is rule.__code__


def thresholds(file):
    module, assigned = module_of(file), ast.parse(file.read_text()).body
    targets = [target for each in assigned if isinstance(each, ast.Assign) for target in each.targets]
    for name in [node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)]:
        if type(getattr(module, name)) in (int, float):
            ways = {"at 0": 0, "beyond reach": BEYOND_REACH}
            switches = {way: partial(set_everywhere, module, name, value) for way, value in ways.items()}
            yield f"{file.stem}: {name}", switches, lambda code, name=name: name in code.co_names


def set_everywhere(module, name, value):
    old = getattr(module, name)
    for each in map(module_of, FILES):
        if vars(each).get(name) is old:
            setattr(each, name, value)


def clauses(file):
    tree = ast.parse(file.read_text())
    for number, node in enumerate(ast.walk(tree)):
        for at, operand in enumerate(node.values if isinstance(node, ast.BoolOp) else ()):
            switch = partial(take_out, file, tree, number, at)
            name = f"{file.stem}:{operand.lineno} {ast.unparse(operand)[:70]}"
            yield name, {"out": switch}, partial(holds_line, file, operand.lineno)


def holds_line(file, line, code):
    return code.co_filename == str(file) and line in {each for _, _, each in code.co_lines()}


def take_out(file, tree, number, at):
    node = list(ast.walk(tree := copy.deepcopy(tree)))[number]
    del node.values[at]
    node.values.insert(0, ast.copy_location(ast.Constant(isinstance(node.op, ast.And)), node))
    compiled = {
        (code.co_qualname, code.co_firstlineno): code for code in codes_in(compile(tree, file, "exec"))
    }
    for function in filter(inspect.isfunction, gc.get_objects()):
        code = function.__code__
        if code.co_filename == str(file) and "<" not in code.co_qualname:
            function.__code__ = compiled[code.co_qualname, code.co_firstlineno]


def codes_in(code):
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from codes_in(each)


def passes(test):
    return not any(report.failed for report in runtestprotocol(test, log=False))


def first_failing(switch, tests):
    """In a process of its own, so that nothing has to be switched on again."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            switch()
            for test in tests:
                os.write(writing, f"{test.nodeid}\n".encode())
                signal.alarm(PATIENCE_S)
                if not passes(test):
                    break
            else:
                os.write(writing, b"\n")
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        tried = pipe.read().splitlines()
    os.waitpid(child, 0)
    return tried[-1]


class Switching:
    """A pytest plug-in. It sees once which code each test reaches, and runs it again where that changes."""

    def __init__(self, switches):
        self.switches, self.unnoticed = switches, []

    def pytest_runtestloop(self, session):
        reached, seconds, files = defaultdict(set), {}, set(map(str, FILES))
        for test in session.items:
            codes, started = set(), time.process_time()
            sys.settrace(lambda frame, *_, codes=codes: codes.add(frame.f_code))
            passed = passes(test)
            sys.settrace(None)
            if not passed:
                pytest.exit(f"{test.nodeid} fails with nothing switched off", 2)
            seconds[test] = time.process_time() - started
            for code in codes:
                if code.co_filename in files:
                    reached[code].add(test)
        for name, ways, touches in self.switches:
            tests = sorted(
                {test for code in filter(touches, reached) for test in reached[code]}, key=seconds.get
            )
            failing = {way: first_failing(switch, tests) for way, switch in ways.items()}
            for way, test in failing.items():
                print(f"{name}, {way}: {test.removeprefix('tests/matching/') or 'NO TEST FAILS'}", flush=True)
            self.unnoticed += [] if any(failing.values()) else [name]
        return True


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--clauses", action="store_true")
    options = parser.parse_args()
    kinds = [clauses] if options.clauses else [rules, thresholds]
    switches = [each for kind in kinds for file in FILES for each in kind(file)]
    plugin = Switching([each for each in switches if any(word in each[0] for word in options.words or [""])])
    status = pytest.main(
        [str(ROOT / "tests/matching"), "-k", SMALL_TESTS, "-qqs", "--tb=no", "--timeout=0"], [plugin]
    )
    print(
        f"{len(plugin.switches)} switched off, {len(plugin.unnoticed)} unnoticed", *plugin.unnoticed, sep="\n"
    )
    return status or bool(plugin.unnoticed)


if __name__ == "__main__":
    sys.exit(main())
