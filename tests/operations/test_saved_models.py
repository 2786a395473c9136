"""Workspaces and packs in every released format. The samples are never made anew."""

import shutil

from support.caches import flip
from support.commands import ROOT
from support.transfers import contents

SAMPLES = ROOT / "tests/data/formats"
COMMIT = "0123456789abcdef0123456789abcdef01234567"


def test_a_version_1_workspace(mlxk):
    folder = shutil.copytree(SAMPLES / "workspace-v1", mlxk.home / "workspaces/old")
    checked = mlxk("health", "--deep", "old").one
    assert (checked["origin"], checked["warnings"]) == (f"sample/cached@{COMMIT}", [])
    flip(folder / "model.safetensors")
    (warning,) = mlxk("health", "--deep", "old").one["warnings"]
    assert (warning["code"], warning["file"]) == ("modified", "model.safetensors")


def test_a_version_1_pack(mlxk):
    unpack = f"mlxk-unpack '{SAMPLES}/pack-v1.tar' | mlxk-health --deep"
    cached, workspace = mlxk.pipeline(unpack).ok
    assert (cached["name"], cached["hash"]) == ("sample/cached", COMMIT)
    assert cached["refs"] == ["main", "v1"]
    assert cached["warnings"] == workspace["warnings"] == []
    assert contents(mlxk.home / "workspaces/sample") == contents(SAMPLES / "workspace-v1")
