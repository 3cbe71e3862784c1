"""Edits to the drivers' source, which name their place by a function and a word in it."""

import difflib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

ETH = "drivers/net/ethernet/microsoft/mana"
IB = "drivers/infiniband/hw/mana"


@dataclass(frozen=True)
class Edit:
    function: str
    word: str
    how: Literal["before", "after", "replace"]
    text: str
    nth: int = 1
    """Which of the function's lines with the word is meant."""
    count: int = 1
    """How many lines from there on are replaced, or passed over."""


Source = dict[str, list[str]]


def read(top: Path) -> Source:
    files = [
        file for folder in (ETH, IB) for file in sorted((top / folder).glob("*.c"))
    ]
    return {
        str(file.relative_to(top)): file.read_text().splitlines(True) for file in files
    }


def functions(lines: list[str]) -> dict[str, range]:
    """The lines of each body. The kernel's style has a function's braces in the first column."""
    found, name, start = {}, "", 0
    for number, line in enumerate(lines):
        if match := re.match(r"(?:\w[\w *]*[ *])?(\w+)\(", line):
            name = match[1]
        elif line == "{\n":
            start = number + 1
        elif line == "}\n":
            found[name] = range(start, number)
    return found


def apply(source: Source, edits: list[Edit]) -> Source:
    source = {name: list(lines) for name, lines in source.items()}
    for edit in edits:
        places = [
            (lines, number)
            for lines in source.values()
            for number in functions(lines).get(edit.function, ())
            if edit.word in lines[number]
        ]
        if len(places) < edit.nth:
            raise SystemExit(f"this kernel's {edit.function}() lacks {edit.word}")
        lines, at = places[edit.nth - 1]
        indent = lines[at][: -len(lines[at].lstrip("\t"))]
        start = at + edit.count if edit.how == "after" else at
        end = at + edit.count if edit.how == "replace" else start
        lines[start:end] = [f"{indent}{line}\n" for line in edit.text.splitlines()]
    return source


def mail(subject: str, old: Source, new: Source) -> str:
    diffs = (
        difflib.unified_diff(old[name], new[name], f"a/{name}", f"b/{name}")
        for name in old
    )
    return f"Subject: [PATCH] {subject}\n\n" + "".join(
        line for diff in diffs for line in diff
    )
