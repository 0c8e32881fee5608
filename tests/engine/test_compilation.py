"""The state machine runs without the JIT, and compiles without a cache directory."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import blendcast

INTERPRETED_TESTS = (
    "tests/engine/test_timing.py",
    "tests/engine/test_controls.py",
    "tests/engine/test_unmatched_outcomes.py",
    "tests/engine/test_determinism.py::test_one_log_keeps_the_invariants_across_restores",
    "tests/formats/test_fuzzing.py::test_sample_of_altered_fields_is_refused_or_safe_to_run",
)
LONG_TESTS = "max_pending_keeps or retrains or rewrite_no or change_no_blend or backfill_with"

CACHE_SCRIPT = """
import numpy as np
from blendcast.engine.machine import access, records

links = np.array([(0, 2), (0, 0), (0, 1)], records.get_dtype(records.Link))
rows = np.zeros(3, np.int64)
access.list_rows(links, 0, rows)
print(access.__file__, rows.tolist())
"""


def test_interpreted_engine_passes_with_bounds_checks(pytestconfig):
    """numpy checks every index, so an access that would corrupt memory in compiled code raises here."""
    result = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-qx",
            "--noconftest",
            "-k",
            f"not ({LONG_TESTS})",
            *INTERPRETED_TESTS,
        ],
        cwd=pytestconfig.rootpath,
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_entry_point_compiles_in_memory_without_a_writable_cache_directory(tmp_path):
    """Regular files occupy the directories' paths, because permissions would not stop root."""
    package = tmp_path / "blendcast"
    shutil.copytree(Path(blendcast.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for module in package.rglob("*.py"):
        (module.parent / "__pycache__").touch()
    blocked_path = str(package / "__pycache__")
    environment = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], blocked_path)
    result = subprocess.run(
        [sys.executable, "-c", CACHE_SCRIPT],
        env=environment | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.stdout == f"{package}/engine/machine/access.py [0, 2, 1]\n", result.stderr
    assert not list(tmp_path.rglob("*.nbi"))
