"""Rules for the source that import-linter's layers do not cover."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import fraudray

ROOT = Path(fraudray.__file__).parent
PATHS = {".".join(path.relative_to(ROOT.parent).with_suffix("").parts): path for path in ROOT.rglob("*.py")}
MODULES = {name.removesuffix(".__init__"): ast.parse(path.read_bytes()) for name, path in PATHS.items()}


def imported_by(module):
    """Every module of ours that it imports, inside functions and for type checking too."""
    for node in ast.walk(MODULES[module]):
        if isinstance(node, ast.ImportFrom) and node.module in MODULES:
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name in MODULES else node.module


def test_no_modules_import_each_other_in_a_circle():
    order = TopologicalSorter({module: set(imported_by(module)) for module in MODULES}).static_order()
    assert set(order) == set(MODULES)  # a CycleError names the circle


def test_a_public_class_name_has_one_meaning():
    names = Counter(node.name for tree in MODULES.values() for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []
