"""Writes the shell inside each scenario to a script of its own, for shellcheck."""

import sys
import tomllib
from pathlib import Path


def extract(scenario_file: Path, source: Path, script: Path) -> None:
    scenario = tomllib.loads(scenario_file.read_text())
    if "step" not in scenario:
        return
    if "files" in scenario:
        sys.exit(f"{scenario_file}: no linter sees [files]; use `include`")
    parts = [
        "#!/bin/bash",
        f"# shellcheck source-path={source / 'programs'}",
        "set -Eeuo pipefail",
    ]
    if "library" in scenario:
        parts.append(f". {source}/library/{scenario['library']}.sh")
    # One script for all steps, so that a part of the prelude counts as used
    # if any step uses it.
    parts.append(scenario.get("prelude", ""))
    parts += [step.get("run", "") for step in scenario["step"]]
    script.write_text("\n".join(parts) + "\n")
    if build := scenario.get("guest", {}).get("build"):
        text = f"#!/bin/bash\nset -Eeuo pipefail\n{build}\n"
        script.with_suffix(".build.sh").write_text(text)


def main() -> None:
    source, target = map(Path, sys.argv[1:])
    target.mkdir(parents=True)
    for file in source.rglob("*.toml"):
        if file.is_relative_to(source / "tests"):
            continue
        name = "-".join(file.relative_to(source).with_suffix(".sh").parts)
        extract(file, source, target / name)


if __name__ == "__main__":
    main()
