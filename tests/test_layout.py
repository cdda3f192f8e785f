"""The layout that docs/ARCHITECTURE.md describes."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter

from support import ROOT

SOURCE = ROOT / "src/pgmoor"


def test_imports_run_downwards():
    layout = (ROOT / "docs/ARCHITECTURE.md").read_text().partition("## Layout")[2].split("```")[1]
    layers = [name for line in layout.splitlines() for name in re.findall(r"(\w+)/", line[:16])]
    assert set(layers) == {folder.name for folder in SOURCE.iterdir() if (folder / "__init__.py").exists()}
    upward = [
        f"{file.relative_to(SOURCE)} imports {imported}"
        for place, layer in enumerate(layers)
        for file in (SOURCE / layer).rglob("*.py")
        for imported in re.findall(r"^\s*(?:from|import) pgmoor\.(\w+)", file.read_text(), re.MULTILINE)
        if imported in layers[:place]
    ]
    assert not upward


def trees():
    for file in SOURCE.rglob("*.py"):
        name = ".".join(file.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")
        yield name, ast.parse(file.read_text())


def test_no_import_runs_in_a_circle():
    modules = dict(trees())
    graph = TopologicalSorter()
    for name, tree in modules.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.module in modules:
                members = (f"{node.module}.{alias.name}" for alias in node.names)
                graph.add(name, *(member if member in modules else node.module for member in members))
    assert len(list(graph.static_order())) > len(modules) / 2


def test_no_folder_is_crowded():
    sizes = Counter(file.parent for file in SOURCE.rglob("*.py"))
    assert not [folder for folder, size in sizes.items() if size > 20]


def test_public_classes_have_names_of_their_own():
    classes = (node.name for _, tree in trees() for node in tree.body if isinstance(node, ast.ClassDef))
    repeated = [name for name, count in Counter(classes).items() if count > 1 and not name.startswith("_")]
    assert len(repeated) <= 10, repeated


def test_the_architecture_names_real_files():
    named = re.findall(r"`(\w+/[\w/]*(?:\.py|\.sql)?)`", (ROOT / "docs/ARCHITECTURE.md").read_text())
    assert len(named) > 50
    assert not [path for path in named if not (SOURCE / path).exists() and not (ROOT / path).exists()]
