"""The cache tools against `hf cache ls` and openssl."""

import shutil

from bench.timing import cost, race, report
from support import caches
from support.commands import Shell

PEER = "hf cache ls"
COMMANDS = {"ls": ["mlxk-ls"], "health": ["mlxk-health", "--all"], PEER: PEER.split()}
LARGE_FILES, LARGE_BYTES = 4, 2**27
COMPANIONS = {
    name: caches.as_json({name: 1})
    for name in ("generation_config.json", "special_tokens_map.json", "vocab.json", "merges.txt")
}
"""With these a model has nine files, about as many as the real ones."""


def run(shell):
    times = race({name: _seconds(shell, command) for name, command in COMMANDS.items()}, 21)
    report("ls, the real models", times["ls"], PEER, times[PEER])
    report("health --all, the real models", times["health"], PEER, times[PEER])
    _many_models(Shell(shell.home / "many"))
    _large_files(Shell(shell.home / "large"))


def _seconds(shell, command):
    return lambda: cost(shell, command).seconds


def _many_models(shell):
    _fill(shell.cache, range(1000))
    times = race({name: _seconds(shell, command) for name, command in COMMANDS.items()}, 7)
    peaks = {name: cost(shell, command).peak_bytes / 2**20 for name, command in COMMANDS.items()}
    _fill(shell.cache, range(1000, 10_000))
    for tool in ("ls", "health"):
        job = f"{tool}, 1,000 models"
        report(job, times[tool], PEER, times[PEER])
        report(f"{job}, peak memory", peaks[tool], PEER, peaks[PEER], "MiB")
        tenfold = cost(shell, COMMANDS[tool]).seconds
        report(f"{tool}, 10,000 models", tenfold, "10 times 1,000", 10 * times[tool])


def _fill(cache, numbers):
    for number in numbers:
        files = caches.model(number, size=64) | COMPANIONS
        caches.add(cache, f"org{number % 50}/model-{number}", files, tree=files)


def _large_files(shell):
    shards = caches.sharded(LARGE_FILES, size=LARGE_BYTES)
    files = sorted(caches.add(shell.cache, "org/sharded", shards).glob("*.safetensors"))
    for number in range(LARGE_FILES):
        snapshot = caches.add(shell.cache, f"org/{number}", caches.model(number, LARGE_BYTES))
        files.append(snapshot / "model.safetensors")
    if not shutil.which("openssl"):
        return
    runners = {
        "ours": _seconds(shell, ["mlxk-health", "--all", "--deep"]),
        "openssl": _seconds(shell, ["openssl", "dgst", "-sha256", *files]),
    }
    times = race(runners)
    job = f"health --deep, {len(files)} files, 1 GiB"
    report(job, times["ours"], "openssl dgst -sha256", times["openssl"])
