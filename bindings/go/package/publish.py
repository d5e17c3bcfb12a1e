"""Writes a Go module's folder into a tree that GOPROXY=file://... can read."""

import json
import shutil
import sys
import zipfile
from pathlib import Path


def main(module: Path, version: str, proxy: Path) -> None:
    """Makes `version` the only one of the module in `proxy`."""
    path = (module / "go.mod").read_text().split()[1]
    versions = proxy / path / "@v"
    versions.mkdir(parents=True)
    (versions / "list").write_text(f"{version}\n")
    (versions / f"{version}.info").write_text(json.dumps({"Version": version}))
    shutil.copy(module / "go.mod", versions / f"{version}.mod")
    with zipfile.ZipFile(versions / f"{version}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(module.iterdir()):
            archive.write(file, f"{path}@{version}/{file.name}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
