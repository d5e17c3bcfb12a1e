"""Packs what has been built for some platforms.

Usage: pack.py c OUT PLATFORM=PREFIX...       an archive for each, in the folder OUT
       pack.py python OUT PLATFORM=PREFIX...  a wheel for each; it needs hatchling
       pack.py go OUT PLATFORM=PREFIX...      one module, as OUT/resilience-go and in OUT/goproxy
       pack.py java JAR PLATFORM=PREFIX...    replaces the JNI libraries in a jar
"""

import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from platforms import FUNCTIONS, GLIBC, HEADER, MACOS, MUSL, PLATFORMS, ROOT, VERSION, Platform

Prefixes = dict[Platform, Path]
LICENCES = sorted(ROOT.glob("LICENSE-*"))
GO_BINDING = ROOT / "bindings/go"


def pack_c(out: Path, prefixes: Prefixes) -> None:
    """Archives each prefix."""
    for platform, prefix in prefixes.items():
        name = f"libresilience-{VERSION}-{platform.name}"
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, name)
            shutil.copytree(prefix, folder, symlinks=True, ignore=shutil.ignore_patterns("jni"))
            for licence in LICENCES:
                shutil.copy(licence, folder)
            out.mkdir(parents=True, exist_ok=True)
            if platform.system.go == "windows":
                shutil.make_archive(str(out / name), "zip", scratch, name)
            else:
                with tarfile.open(out / f"{name}.tar.gz", "w:gz", compresslevel=6) as archive:
                    archive.add(folder, name, filter=owned_by_root)


def owned_by_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    """Keeps the builder's account out of an archive."""
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "root", "root"
    return entry


def wheel_platform(platform: Platform, binaries: list[Path]) -> str:
    """A wheel's platform tag. The version of glibc in it is the newest that a binary names."""
    if platform.system is GLIBC:
        versions = (re.findall(rb"\0GLIBC_2\.(\d+)", binary.read_bytes()) for binary in binaries)
        minor = max(17, *(int(version) for found in versions for version in found))
        tag = f"manylinux_2_{minor}_{platform.processor}"
        # The older name is the only one that pip knew before 20.3.
        return f"manylinux2014_{platform.processor}.{tag}" if minor == 17 else tag
    if platform.system is MUSL:
        return f"musllinux_1_2_{platform.processor}"
    return f"macosx_11_0_{platform.apple_processor}" if platform.system is MACOS else "win_amd64"


def pack_python(out: Path, prefixes: Prefixes) -> None:
    """Has the build hook, bindings/python/build_library.py, take files that are already built."""
    for platform, prefix in prefixes.items():
        system = platform.system
        library, command = prefix / system.shared, prefix / "bin" / system.command
        prebuilt = {
            "platform": wheel_platform(platform, [library, command]),
            "library": str(library),
            "library_name": system.built,
            "command": str(command),
        }
        build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={out}"]
        environment = os.environ | {"RESILIENCE_PREBUILT": json.dumps(prebuilt)}
        subprocess.run(build, cwd=ROOT, env=environment, check=True)


def pack_java(jar: Path, prefixes: Prefixes) -> None:
    """Rewrites the jar with each platform's JNI library."""
    with ZipFile(io.BytesIO(jar.read_bytes())) as old, ZipFile(jar, "w", ZIP_DEFLATED) as new:
        for entry in old.infolist():
            if not entry.filename.startswith("resilience/native/"):
                new.writestr(entry, old.read(entry))
        for platform, prefix in prefixes.items():
            name = platform.system.jni
            new.write(prefix / "jni" / name, f"resilience/native/{platform.name}/{name}")


def module_files(folder: Path) -> Iterator[Path]:
    """The files of a Go module, without those of the modules in its folders."""
    for path in sorted(folder.iterdir()):
        if path.is_file():
            yield path
        elif not (path / "go.mod").exists():
            yield from module_files(path)


def publish_module(module: Path, proxy: Path) -> None:
    """Writes a module into a tree that GOPROXY=file://... can read."""
    path, version = (module / "go.mod").read_text().split()[1], f"v{VERSION}"
    versions = proxy / path / "@v"
    versions.mkdir(parents=True)
    (versions / "list").write_text(f"{version}\n")
    (versions / f"{version}.info").write_text(json.dumps({"Version": version}))
    shutil.copy(module / "go.mod", versions / f"{version}.mod")
    with ZipFile(versions / f"{version}.zip", "w", ZIP_DEFLATED) as archive:
        for file in module_files(module):
            archive.write(file, f"{path}@{version}/{file.relative_to(module)}")


def add_go_archives(module: Path, prefixes: Prefixes) -> None:
    """Adds the static libraries, and the cgo lines that choose among them.

    Go has no build constraint for the C library. So on Linux the linker gets both archives, the
    functions have other names in musl's, and the header asks for those unless it finds glibc.
    """
    lines, digest = [], hashlib.sha256()
    for platform, prefix in prefixes.items():
        system, archive = platform.system, module / f"libresilience-{platform.name}.a"
        shutil.copy(prefix / "lib/libresilience.a", archive)
        if system is MUSL:
            renames = [f"--redefine-sym={name}={name}_musl" for name in FUNCTIONS]
            subprocess.run([f"{platform.binutils}objcopy", *renames, archive], check=True)
        digest.update(archive.read_bytes())
        macro = "RSL_GO_MUSL_ARCHIVE" if system is MUSL else "RSL_GO_ARCHIVE"
        flags = f"${{SRCDIR}}/{archive.name} {system.libraries}".rstrip()
        lines += [f"#cgo {platform.go} CFLAGS: -D{macro}", f"#cgo {platform.go} LDFLAGS: {flags}"]
    link = (GO_BINDING / "package/link.go.in").read_text()
    link = link.replace("@ARCHIVES@", "\n".join(lines)).replace("@DIGEST@", digest.hexdigest())
    (module / "link.go").write_text(link)
    renames = [f"#pragma redefine_extname {name} {name}_musl" for name in FUNCTIONS]
    choice = (GO_BINDING / "package/choice.h.in").read_text()
    (module / "resilience.h").write_text(choice.replace("@RENAMES@", "\n".join(renames)) + HEADER)


def pack_go(out: Path, prefixes: Prefixes) -> None:
    """Makes the module that needs no installed library, and publishes it with its adapters."""
    module, proxy = out / "resilience-go", out / "goproxy"
    for folder in (module, proxy):
        shutil.rmtree(folder, ignore_errors=True)
    adapters = [file.parent for file in sorted(GO_BINDING.glob("*/go.mod"))]
    left_out = ["*_test.go", "testdata", "examples", "package", *(path.name for path in adapters)]
    shutil.copytree(GO_BINDING, module, ignore=shutil.ignore_patterns(*left_out))
    for licence in LICENCES:
        shutil.copy(licence, module)
    add_go_archives(module, prefixes)
    for folder in (module, *adapters):
        publish_module(folder, proxy)


def main(kind: str, out: str, *places: str) -> None:
    """Does what the usage says."""
    pack = {"c": pack_c, "python": pack_python, "go": pack_go, "java": pack_java}[kind]
    pairs = (place.split("=", 1) for place in places)
    pack(Path(out).resolve(), {PLATFORMS[name]: Path(prefix).resolve() for name, prefix in pairs})


if __name__ == "__main__":
    main(*sys.argv[1:])
