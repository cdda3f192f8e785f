"""What the tests share, apart from fixtures."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"


def shared(*parts):
    """A path among the public test files. Skips the test, or the module being imported, when it is absent.

    In CI that is a failure, or a run without the files would pass for one that had checked them.
    """
    path = SHARED.joinpath(*parts)
    if not path.exists():
        message = f"{path} is absent: public test files live beside the checkout"
        if os.environ.get("CI") == "true":
            pytest.fail(message, pytrace=False)
        pytest.skip(message, allow_module_level=True)
    return path
