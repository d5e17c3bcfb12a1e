import shutil

import pytest
from packages import DIST
from platforms import VERSION


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    """Gives the folder of a platform's C package."""
    folder = tmp_path_factory.mktemp("c")

    def unpack(platform):
        name = f"libresilience-{VERSION}-{platform}"
        if not (folder / name).exists():
            (archive,) = DIST.glob(f"{name}.*")
            shutil.unpack_archive(archive, folder)
        return folder / name

    yield unpack
    shutil.rmtree(folder)


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("PYTHONPATH", "RESILIENCE_LIBRARY", "LD_LIBRARY_PATH", "PKG_CONFIG_PATH"):
        monkeypatch.delenv(name, raising=False)
    yield
    shutil.rmtree(tmp_path)
