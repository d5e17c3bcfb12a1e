"""Orders cbindgen's header by topic: `order_header.py ffi/src/lib.rs < plain.h > resilience.h`.

cbindgen writes all constants, then all types, then all functions. Here the functions that a server
needs come first. Then each Rust module is a topic, in the order of the `mod` lines, under the first
sentence of its comment. A declaration moves up only when an earlier one needs it.
"""

import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

SERVER_FUNCTIONS = {
    "rsl_engine_open": "reads the rules, once",
    "rsl_engine_guard": "names a resource, once",
    "rsl_guard_enter": "asks to make a call",
    "rsl_engine_sleep": "waits for the call's turn",
    "rsl_guard_exit": "says how the call ended",
    "rsl_guard_retry": "decides whether to try again",
    "rsl_http_status": "turns a refusal into a response",
    "rsl_error_free": "frees an error",
    "rsl_guard_free": "frees a guard",
    "rsl_engine_free": "frees the engine",
}
# Inline functions from cbindgen.toml's trailer, by the type that they follow.
CONSTRUCTORS = {
    "rsl_text": "rsl_str",
    "rsl_options": "rsl_default_options",
    "rsl_call": "rsl_default_call",
}
NAME = r"\b(?:rsl|RSL)_\w+"
BEGIN_C = '#ifdef __cplusplus\nextern "C" {\n#endif'
END_C = '#ifdef __cplusplus\n}  // extern "C"\n#endif'


def code_of(declaration: str) -> str:
    return re.sub(r"//.*", "", declaration)


def name_of(declaration: str) -> str | None:
    code = code_of(declaration).strip()
    if code.startswith("typedef"):
        found = re.search(rf"\(\*({NAME})\)[^}}]*$", code) or re.search(rf"({NAME});$", code)
    else:
        found = re.search(rf"#define ({NAME})", code) or re.search(rf"({NAME})\(", code)
    return found[1] if found else None


def modules(file: Path) -> Iterator[str]:
    """The source of a module and of all within it."""
    source = file.read_text()
    yield source
    folder = file.parent if file.name in ("lib.rs", "mod.rs") else file.with_suffix("")
    for name in re.findall(r"^(?:pub\S* )?mod (\w+);", source, re.M):
        flat = folder / f"{name}.rs"
        yield from modules(flat if flat.exists() else folder / name / "mod.rs")


def title_of(source: str) -> str:
    comment = " ".join(re.findall(r"^//! (.*)", source, re.M))
    return re.split(r"\.(?: |$)", comment)[0]


class Header:
    def __init__(self, declarations: dict[str, str], sources: list[str]) -> None:
        self.left = declarations
        self.typed_constants = re.findall(rf"pub const ({NAME}): ({NAME})", "".join(sources))
        self.paragraphs: list[str] = []

    def add(self, name: str) -> None:
        """Adds a declaration after those that it needs, and a type's constants after the type."""
        declaration = self.left.pop(name, None)
        if declaration is None:
            return
        for needed in re.findall(NAME, code_of(declaration)):
            self.add(needed)
        self.paragraphs.append(declaration)
        # There are too many statuses to put ahead of the first function.
        if name != "rsl_status":
            for constant, kind in self.typed_constants:
                if kind == name:
                    self.add(constant)
        if name in CONSTRUCTORS:
            self.add(CONSTRUCTORS[name])

    def add_topic(self, title: str, names: list[str]) -> None:
        if any(name in self.left for name in names):
            rule = "// " + "-" * 97
            lines = textwrap.wrap(title, 100, initial_indent="// ", subsequent_indent="// ")
            self.paragraphs.append("\n".join([rule, *lines, rule]))
            for name in names:
                self.add(name)


def main() -> None:
    paragraphs = sys.stdin.read().strip().split("\n\n")
    named = [(name_of(paragraph), paragraph) for paragraph in paragraphs]
    first = next(at for at, (name, _) in enumerate(named) if name)
    for name, paragraph in named[first:]:
        if not name and not paragraph.startswith(("#ifdef __cplusplus", "#endif")):
            sys.exit(f"cannot tell what this declares:\n{paragraph}")
    sources = list(modules(Path(sys.argv[1])))
    header = Header({name: paragraph for name, paragraph in named if name}, sources)
    if missing := SERVER_FUNCTIONS.keys() - header.left.keys():
        sys.exit(f"the header lacks {', '.join(missing)}")

    header.add_topic("What a server needs", list(SERVER_FUNCTIONS))
    for source in sources:
        names = re.findall(rf"\b(?:fn|const|struct|type) ({NAME})", source)
        header.add_topic(title_of(source), names)
    header.add_topic("Helpers", list(header.left))

    index = "\n".join(f"//   {name:18}{job}" for name, job in SERVER_FUNCTIONS.items())
    index = f"// A server needs these ten functions, which come first:\n{index}"
    top = [paragraphs[0], index, *paragraphs[1:first], BEGIN_C]
    print(*top, *header.paragraphs, END_C, "#endif  // RESILIENCE_H", sep="\n\n")


if __name__ == "__main__":
    main()
