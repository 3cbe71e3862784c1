"""Edits to the drivers' source, which name their place by a function and a word in it."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

ETH = "drivers/net/ethernet/microsoft/mana"
IB = "drivers/infiniband/hw/mana"
OTHER_FILES = (
    f"{IB}/Kconfig",
    f"{IB}/Makefile",
    f"{IB}/shadow_queue.h",
    "include/net/mana/mana.h",
)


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


@dataclass(frozen=True)
class Substitution:
    """It replaces each match of a regular expression, in every file."""

    pattern: str
    text: str


@dataclass(frozen=True)
class Addition:
    """It goes at the end of a file, which may be new."""

    file: str
    text: str


@dataclass(frozen=True)
class NewFunction:
    """It goes above the function that is named, and above that one's comment."""

    above: str
    text: str


Change = Edit | Substitution | Addition | NewFunction
Source = dict[str, list[str]]


def read(top: Path) -> Source:
    files = [
        file for folder in (ETH, IB) for file in sorted((top / folder).glob("*.c"))
    ] + [top / name for name in OTHER_FILES]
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


def edit_function(source: Source, edit: Edit) -> None:
    places = [
        (lines, number)
        for lines in source.values()
        if edit.function in "".join(lines)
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


def add_function(source: Source, new: NewFunction) -> None:
    for lines in source.values():
        if body := functions(lines).get(new.above):
            gap = max(at for at in range(body.start) if lines[at] == "\n")
            lines[gap:gap] = f"\n{new.text}\n".splitlines(True)
            return
    raise SystemExit(f"this kernel's drivers lack {new.above}()")


def substitute(source: Source, change: Substitution) -> None:
    matches = 0
    for name, lines in source.items():
        text, count = re.subn(change.pattern, change.text, "".join(lines))
        source[name] = text.splitlines(True)
        matches += count
    if not matches:
        raise SystemExit(f"this kernel's drivers lack {change.pattern}")


def apply(source: Source, changes: Iterable[Change]) -> Source:
    source = {name: list(lines) for name, lines in source.items()}
    for change in changes:
        if isinstance(change, Edit):
            edit_function(source, change)
        elif isinstance(change, Substitution):
            substitute(source, change)
        elif isinstance(change, NewFunction):
            add_function(source, change)
        else:
            source.setdefault(change.file, []).extend(change.text.splitlines(True))
    return source


def mail(subject: str, old: Source, new: Source) -> str:
    diffs = (
        difflib.unified_diff(
            old.get(name, []),
            lines,
            f"a/{name}" if name in old else "/dev/null",
            f"b/{name}",
        )
        for name, lines in new.items()
        if lines != old.get(name)
    )
    return f"Subject: [PATCH] {subject}\n\n" + "".join(
        line for diff in diffs for line in diff
    )
