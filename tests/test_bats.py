"""Runs each suite in tests/bats, offline and with an empty cache. REAL_HF_HOME has the models."""

import os
import shutil

import pytest

from support.commands import ROOT

SUITES = sorted((ROOT / "tests" / "bats").glob("*.bats"))
BATS = os.environ.get("BATS") or shutil.which("bats") or ROOT / ".tools/bats/bin/bats"


@pytest.mark.parametrize("suite", SUITES, ids=lambda path: path.stem)
def test_suite(mlxk, real_home, suite):
    env = {"REAL_HF_HOME": real_home, "PYTHONPATH": ROOT / "tests"}
    ran = mlxk.run([BATS, "--print-output-on-failure", suite], env=env)
    assert ran.status == 0, ran.text + ran.stderr
    assert "\nok 1 " in ran.text
