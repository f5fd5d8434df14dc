import os
import subprocess
import sys

import pytest
from support import PATIENCE, ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("script", "rounds"), [("sparse_text", "600"), ("tables", "300")])
def test_parsers_match_a_reference_and_stay_within_bounds(tmp_path, script, rounds):
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path / "numba")}
    done = subprocess.run(
        [sys.executable, ROOT / f"tests/fuzz_{script}.py", "1", rounds],
        env=os.environ | checked,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == 0, done.stderr
