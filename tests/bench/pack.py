"""Packing and unpacking, against tar followed by openssl on the same files."""

import shutil

from bench.timing import cost, race, report
from support.real_models import BASE, CHAT, VISION, folder

MODELS = (CHAT, VISION, BASE)
PEER = "tar, openssl dgst"


def run(shell):
    out, peaks = shell.home / "out", {}

    def runner(command, env=None):
        def seconds():
            shutil.rmtree(out, ignore_errors=True)
            out.mkdir()
            spent = cost(shell, command, env=env)
            peaks[command[0]] = max(peaks.get(command[0], 0), spent.peak_bytes)
            return spent.seconds

        return seconds

    def compare(job, ours, script, *arguments, env=None):
        peer = ["sh", "-ec", script, "sh", *arguments]
        times = race({"ours": runner(ours, env), "peer": runner(peer)})
        job = f"{job} {size / 1e9:.2f} GB, peak {peaks[ours[0]] / 2**20:.0f} MiB"
        report(job, times["ours"], PEER, times["peer"])

    assert shell("pack", *MODELS, "-o", "models.tar").ok
    size = (shell.home / "models.tar").stat().st_size
    digest = "-type f -exec openssl dgst -sha256 {} +"
    compare(
        "pack",
        ["mlxk-pack", *MODELS, "-o", "out/models.tar"],
        f'tar -chf out/models.tar "$@"; find -L "$@" {digest}',
        *map(folder, MODELS),
    )
    compare(
        "unpack",
        ["mlxk-unpack", "models.tar"],
        f"tar -xf models.tar -C out; find out {digest}",
        env={"HF_HOME": out},
    )
