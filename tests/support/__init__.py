"""What the tests share, apart from fixtures."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"


def shared(*parts):
    """A path among the public test files. Skips the test, or the module being imported, when it is absent."""
    path = SHARED.joinpath(*parts)
    if not path.exists():
        pytest.skip(f"{path} is absent: public test files live beside the checkout", allow_module_level=True)
    return path
