"""Imports run one way, and a name means one class. Imports for annotations and inside functions count too."""

import ast
import graphlib
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

LIB = Path(__file__).parents[2] / "lib"
COMMANDS = {"cron", "every", "lock", "periodic", "sched"}


def module_name(file):
    return ".".join(file.relative_to(LIB).with_suffix("").parts).removesuffix(".__init__")


FILES = {module_name(file): file for file in LIB.glob("periodic_tools/**/*.py")}


def nodes(module):
    return ast.walk(ast.parse(FILES[module].read_text()))


def imports(module):
    found = set()
    for node in nodes(module):
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                found.add(submodule if submodule in FILES else node.module)
    return found & FILES.keys()


def command_of(module):
    """None for the shared library."""
    return next((part for part in module.split(".")[1:2] if part in COMMANDS), None)


def test_imports_form_no_circle():
    graph = {module: imports(module) for module in FILES}
    assert any(graph.values())
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])), pytrace=False)


def test_nothing_imports_a_command_but_its_own_modules():
    assert {command_of(module) for module in FILES} == {None, *COMMANDS}
    pairs = [(module, imported) for module in FILES for imported in imports(module)]
    assert not [pair for pair in pairs if command_of(pair[1]) not in (None, command_of(pair[0]))]


@pytest.mark.parametrize("call", ["pp_lock L true", "pp_every run day k true", "pp_every read day k"])
def test_a_wrapper_without_options_loads_no_python_module_but_ours(call, tmp_path):
    def loaded(*argv):
        argv = [sys.executable, "-S", "-X", "importtime", *argv]
        said = subprocess.run(argv, cwd=tmp_path, env={"PYTHONPATH": LIB}, capture_output=True, text=True, check=True)
        return {line.split()[-1] for line in said.stderr.splitlines()}

    command, *words = call.split()
    added = loaded(LIB.parent / "bin" / command, *words) - loaded("-c", "import os")
    assert "periodic_tools.core.cli" in added
    c_modules = {"errno", "fcntl", "gc"}
    if not hasattr(os, "memfd_create"):
        c_modules.add("_ctypes")
    assert {name for name in added if not name.startswith("periodic_tools")} <= c_modules


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for module in FILES:
        for node in nodes(module):
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].append(module)
    assert homes
    assert not {name: modules for name, modules in homes.items() if len(modules) > 1}
