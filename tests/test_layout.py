"""The layout that docs/ARCHITECTURE.md describes."""

import re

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
