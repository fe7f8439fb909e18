#!/usr/bin/python3
"""Run the vendor-neutral tests that rdma-core ships for pyverbs, unmodified.

Usage: pyverbs_suite.py --dev NAME [-k PATTERN]

Prints one line for each test: its outcome, its name and any reason for a skip.
"""

import gzip
import importlib
import random
import sys
import tempfile
import unittest
from pathlib import Path

INSTALLED = Path("/usr/share/doc/rdma-core/tests")
VENDOR_TESTS = ("test_mlx5", "test_efa", "test_cuda")


def unpack(folder: Path) -> None:
    """Copy the tests to `folder`; Debian compresses the longer files."""
    folder.mkdir()
    for file in INSTALLED.glob("*.py*"):
        if not file.name.startswith(VENDOR_TESTS):
            content = file.read_bytes()
            if file.suffix == ".gz":
                content = gzip.decompress(content)
            (folder / file.name.removesuffix(".gz")).write_bytes(content)


def flatten(suite: unittest.TestSuite) -> list[unittest.TestCase]:
    cases = []
    for member in suite:
        cases += flatten(member) if isinstance(member, unittest.TestSuite) else [member]
    return cases


def run(case: unittest.TestCase) -> bool:
    """Run and report one test, and return whether it passed or was skipped."""
    random.seed(case.id())
    result = unittest.TestResult()
    unittest.TestSuite([case]).run(result)
    if not result.wasSuccessful():
        print("FAIL", case.id())
        for _, traceback in result.errors + result.failures:
            print(traceback, file=sys.stderr)
    elif result.skipped:
        print("skip", case.id(), result.skipped[0][1].replace("\n", " "))
    else:
        print("pass", case.id())
    sys.stdout.flush()
    return result.wasSuccessful()


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        unpack(Path(folder, "tests"))
        sys.path[:0] = [folder, f"{folder}/tests"]
        importlib.import_module("args_parser").parser.parse_args()
        loader = unittest.TestLoader()
        if sys.argv[1:2] == ["-k"]:
            loader.testNamePatterns = [f"*{sys.argv[2]}*"]
        cases = flatten(loader.loadTestsFromModule(importlib.import_module("tests")))
        failures = 0
        while cases:  # A finished test is dropped, and its queues with it.
            failures += not run(cases.pop(0))
        return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())
