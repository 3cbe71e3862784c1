"""Writes the shell and the files inside scenarios to a folder, for the linters."""

import sys
import tomllib
from pathlib import Path


def extract(scenario_file: Path, folder: Path) -> None:
    scenario = tomllib.loads(scenario_file.read_text())
    if "step" not in scenario:
        return
    folder.mkdir(parents=True)
    for name, text in scenario.get("files", {}).items():
        (folder / name).write_text(text)
    # One script for all steps, so that a part of the prelude counts as used
    # if any step uses it.
    parts = ["#!/bin/bash\nset -Eeuo pipefail", scenario.get("prelude", "")]
    parts += [step["run"] for step in scenario["step"]]
    (folder / "steps.sh").write_text("\n".join(parts) + "\n")


def main() -> None:
    source, target = map(Path, sys.argv[1:])
    for file in source.rglob("*.toml"):
        extract(file, target / "-".join(file.relative_to(source).with_suffix("").parts))


if __name__ == "__main__":
    main()
