"""Runs each suite in tests/bats, offline and with an empty cache.

A suite finds the real models in REAL_HF_HOME, and a server that runs them at REAL_SERVER.
"""

import os
import shutil

import pytest

from support.commands import ROOT

SUITES = sorted((ROOT / "tests" / "bats").glob("*.bats"))
WITH_MODELS = [suite for suite in SUITES if "REAL_" in suite.read_text()]
BATS = os.environ.get("BATS") or shutil.which("bats") or ROOT / ".tools/bats/bin/bats"


def run_suite(shell, suite, **env):
    env["PYTHONPATH"] = ROOT / "tests"
    ran = shell.run([BATS, "--print-output-on-failure", suite], env=env)
    assert ran.status == 0, ran.text + ran.stderr
    assert "\nok 1 " in ran.text


@pytest.mark.parametrize("suite", sorted({*SUITES} - {*WITH_MODELS}), ids=lambda path: path.stem)
def test_suite(mlxk, suite):
    run_suite(mlxk, suite)


@pytest.mark.parametrize("suite", WITH_MODELS, ids=lambda path: path.stem)
def test_suite_with_real_models(mlxk, real_home, server, suite):
    run_suite(mlxk, suite, REAL_HF_HOME=real_home, REAL_SERVER=server.url)
