import os
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2] / "bindings/python/tests"))


@pytest.fixture
def version_0_1():
    """The environment in which Python finds that version of the package and of the library."""
    root = Path(os.environ["RELEASED"])
    return os.environ | {
        "PYTHONPATH": str(root / "bindings/python/src"),
        "RESILIENCE_LIBRARY": str(root / "target/debug/libresilience.so"),
    }
