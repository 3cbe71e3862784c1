"""Checks files against KCIDB's schema. Usage: validate_kcidb.py FILE..."""

import json
import sys
from pathlib import Path

from kcidb_io.schema import V5_3  # type: ignore[import-untyped]

for name in sys.argv[1:]:
    V5_3.validate_exactly(json.loads(Path(name).read_text()))
