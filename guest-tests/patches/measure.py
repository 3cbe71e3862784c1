"""Runs `manatest check` on each patch of make.py's that measures it, and prints a table.

A finished result is kept as RESULTS/NAME.json, and holds until its patch changes. Delete it to
run that patch again.
"""

import argparse
import hashlib
import json
import subprocess
import sys
import time
from dataclasses import asdict
from fnmatch import fnmatchcase
from pathlib import Path

import score
from score import Result

# Any other status is of wrong usage or a signal, and says nothing about the patch.
FINISHED = (0, 1, score.NO_ANSWER)


def digest(patch: Path) -> str:
    return hashlib.sha256(patch.read_bytes()).hexdigest()


def load(patch: Path, results: Path) -> Result | None:
    file = results / f"{patch.stem}.json"
    if not file.exists():
        return None
    result = Result(**json.loads(file.read_text()))
    return result if result.patch_sha256 == digest(patch) else None


def save(patch: Path, results: Path, result: Result) -> None:
    # An interruption must not leave half a result.
    draft = results / f"{patch.stem}.part"
    draft.write_text(json.dumps(asdict(result), indent=1) + "\n")
    draft.replace(results / f"{patch.stem}.json")


def check(manatest: str, patch: Path, results: Path, options: list[str]) -> Result:
    out = results / patch.stem
    command = [manatest, "check", "--first", "--out", str(out), *options, str(patch)]
    sha256, start = digest(patch), time.monotonic()
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=False
        )
    except OSError as error:
        raise SystemExit(f"cannot run {manatest}: {error.strerror}") from error
    if done.returncode not in FINISHED:
        raise SystemExit(
            f"the check of {patch} has ended with status {done.returncode}"
        )
    seconds = round(time.monotonic() - start, 1)
    text = done.stdout.decode(errors="replace")
    return Result(done.returncode, seconds, text, options, sha256)


def select(folder: Path, globs: list[str]) -> list[Path]:
    patches = [
        patch
        for series in score.SERIES
        for patch in sorted(folder.glob(f"{series}-*.patch"))
    ]
    chosen: set[Path] = set()
    for glob in globs:
        matches = [
            patch
            for patch in patches
            if fnmatchcase(patch.stem, glob.removesuffix(".patch"))
        ]
        if not matches:
            raise SystemExit(f"{folder} has no patch to measure that matches {glob}")
        chosen.update(matches)
    return [patch for patch in patches if patch in chosen]


def parse(words: list[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        description=__doc__,
        usage="%(prog)s [--manatest PROGRAM] [--only GLOB]... [--table] PATCHES RESULTS"
        " [-- OPTIONS OF CHECK]",
    )
    parser.add_argument("--manatest", default="manatest", metavar="PROGRAM")
    parser.add_argument(
        "--only",
        action="append",
        metavar="GLOB",
        help="names of patches, such as 'real-*'",
    )
    parser.add_argument(
        "--table", action="store_true", help="print what is there, and run nothing"
    )
    parser.add_argument(
        "patches",
        type=Path,
        metavar="PATCHES",
        help="the folder that make.py has filled",
    )
    parser.add_argument(
        "results", type=Path, metavar="RESULTS", help="the folder for the results"
    )
    end = words.index("--") if "--" in words else len(words)
    return parser.parse_args(words[:end]), words[end + 1 :]


def main() -> None:
    args, options = parse(sys.argv[1:])
    patches = select(args.patches, args.only or ["*"])
    pending = [
        patch
        for patch in patches
        if not (
            args.table or score.cannot_show(patch.stem) or load(patch, args.results)
        )
    ]
    for number, patch in enumerate(pending, 1):
        print(f"measure: {patch.stem}, {number} of {len(pending)}", file=sys.stderr)
        args.results.mkdir(parents=True, exist_ok=True)
        save(patch, args.results, check(args.manatest, patch, args.results, options))
    print(score.report({patch.stem: load(patch, args.results) for patch in patches}))


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
