"""Fails if files under one of the given `src` folders import each other in a circle.

A name that a module only re-exports counts for the file that defines it. Tests and
comments are left out.
"""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

Name = tuple[str, ...]

USE = re.compile(r"^ *(pub(?:\([^)]*\))? )?use ([^;]+);", re.MULTILINE)
INLINE = re.compile(r"\b\w+(?:::\w+)+")
GROUP = re.compile(r"([\w:]*)\{([^{}]*)\}")


def paths_in(tree: str) -> Iterator[Name]:
    def spread(group: re.Match[str]) -> str:
        items = filter(None, map(str.strip, group[2].split(",")))
        return ",".join(group[1] + item for item in items)

    while "{" in tree:
        tree = GROUP.sub(spread, tree)
    return (tuple(path.split()[0].split("::")) for path in tree.split(","))


class Crate:
    def __init__(self, source: Path) -> None:
        self.files: dict[Name, Path] = {}
        self.uses: dict[Name, list[Name]] = {}
        self.exports: dict[Name, Name] = {}
        for file in source.rglob("*.rs"):
            parts = file.relative_to(source).with_suffix("").parts
            if "tests" not in parts and parts != ("main",):
                self.files[tuple(p for p in parts if p not in ("mod", "lib"))] = file
        for module, file in self.files.items():
            self.read(module, file.read_text())

    def read(self, module: Name, text: str) -> None:
        text = re.sub(r"//.*", "", re.split(r"mod tests \{", text)[0])
        uses = [tuple(path.split("::")) for path in INLINE.findall(USE.sub("", text))]
        for is_public, tree in USE.findall(text):
            for path in paths_in(tree):
                if is_public:
                    self.exports[(*module, path[-1])] = self.absolute(module, path)
                else:
                    uses.append(path)
        self.uses[module] = [self.absolute(module, path) for path in uses]

    def absolute(self, module: Name, path: Name) -> Name:
        match path:
            case ("crate" | "$crate", *rest):
                return tuple(rest)
            case ("super", *rest):
                return self.absolute(module[:-1], tuple(rest))
            case ("self", *rest):
                return (*module, *rest)
        return (*module, *path)

    def home(self, name: Name) -> Path:
        if name in self.files:
            return self.files[name]
        return self.home(self.exports.get(name, name[:-1]))

    def check(self) -> None:
        graph = {
            file: {self.home(name) for name in self.uses[module]} - {file}
            for module, file in self.files.items()
        }
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            circle = " > ".join(map(str, reversed(error.args[1])))
            sys.exit(f"these import each other: {circle}")


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        Crate(Path(folder)).check()
