"""Keeps a run's evidence for the judge's tests: save_evidence.py RUN_FOLDER NAME.

The lines of the boot, and repeats of a line, are left out of its kernel logs.
"""

import bisect
import json
import re
import shutil
import sys
from pathlib import Path
from typing import Any

BANNER = "Linux version "


def trim(guest: dict[str, Any]) -> None:
    log = guest["log"]
    lines: list[str] = log["lines"]
    starts = (n for n, line in enumerate(lines) if line.startswith("manatest: begin"))
    first = next(starts, 0)
    kept = [n for n in range(first, len(lines)) if lines[n] != lines[n - 1]]
    # The banner names the machine that built the kernel.
    log["lines"] = [BANNER if lines[n].startswith(BANNER) else lines[n] for n in kept]
    log["stamps"] = [log["stamps"][n] for n in kept]
    log["places"] = {
        bisect.bisect_left(kept, int(n)): place for n, place in log["places"].items()
    }
    for counted in guest["warn_counts"]:
        counted["lines"] = bisect.bisect_left(kept, counted["lines"])


def main(run: str, name: str) -> None:
    evidence = json.loads(Path(run, "evidence.json").read_text())
    for guest in evidence["guests"]:
        trim(guest)
    folder = Path(__file__).parent.parent / "guest-tests/tests/evidence" / name
    folder.mkdir(exist_ok=True)
    shutil.copy(Path(run, "scenario.toml"), folder)
    text = json.dumps(evidence, separators=(",", ":"))
    # UBSAN names a file by its path on the machine that built the kernel.
    text = re.sub(r" /[^ ]*/(drivers/)", r" \1", text)
    (folder / "evidence.json").write_text(text + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
