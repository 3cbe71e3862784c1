"""One-line regressions, chosen by a rule."""

import hashlib
import re
from collections.abc import Iterator

from edits import ETH, IB, Source, functions

CLEANUP = (
    r"\w*(?:destroy|dereg|remove|unmap|release|uncfg|cleanup|disable|_put_|_del)\w*"
)

# Each has a pattern for a line and the one after it, and what becomes of the first.
KINDS = {
    "cleanup-dropped": (rf"(\t+){CLEANUP}\(.*\);\n", r"\1do {} while (0);\n"),
    "error-ignored": (
        r"(\t+)(err|ret) = (mana_\w+\(.*\));\n(?=\t+if \(\2\))",
        r"\1\2 = (\3, 0);\n",
    ),
    "status-success": (r"(\t\t+)return (?:err|ret|-E[A-Z]+);\n", r"\1return 0;\n"),
}


def candidates(
    source: Source, folder: str, kind: str
) -> list[tuple[str, str, int, str]]:
    pattern, replacement = KINDS[kind]
    found = []
    for name, lines in source.items():
        for function, body in (
            functions(lines).items() if name.startswith(folder) else ()
        ):
            for number in body:
                if match := re.match(pattern, lines[number] + lines[number + 1]):
                    found.append((name, function, number, match.expand(replacement)))
    return sorted(
        found, key=lambda one: hashlib.sha256(repr(one[:3]).encode()).digest()
    )


def mutants(source: Source) -> Iterator[tuple[str, Source]]:
    """They go round the drivers and the kinds. Within each, the hash of the place gives the order."""
    groups = [
        [(kind, *one) for one in candidates(source, folder, kind)]
        for kind in KINDS
        for folder in (ETH, IB)
    ]
    for turn in zip(*groups):
        for kind, name, function, number, text in turn:
            lines = source[name]
            changed = {**source, name: [*lines[:number], text, *lines[number + 1 :]]}
            yield f"{kind} in {function}(), line {number + 1}", changed
