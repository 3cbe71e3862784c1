"""Holds each failure against the test's name and the error that it must end in."""

import re
from pathlib import Path

EXPLAINED = {
    "a raw QP needs DPDK's allocator and parent domain": (
        r"test_flow\.|raw_qp|test_rss_traffic\.",
        "Failed to create QP. Errno: 22",
    ),
    "the provider has no query_qp": (
        r"_rereg_|test_query_.c_qp|test_modify_rc_qp_rd_atomic",
        "Failed to query QP. Errno: 95",
    ),
    "it has no bind_mw": (r"mw_(ex_)?type1", "Failed to Bind MW. Errno: 95"),
    "it cannot post a bind": (r"mw_type2", "Failed to post send. Errno: 22"),
    "the driver does not check max_cqe": (r"test_create_cq_bad_flow", " != 22"),
    "it sets no sys_image_guid": (r"test_query_device", "attr.sys_image_guid != 0"),
}

listing, *failures = Path("results").read_text().split("=" * 70 + "\n")
for failure in failures:
    name = failure.splitlines()[0]
    causes = [
        cause
        for cause, (test, error) in EXPLAINED.items()
        if re.search(test, name) and error in failure
    ]
    assert causes, failure
    print(name, "-", causes[0])
assert listing.count(" ... ok\n") >= 40, "too few tests passed"
