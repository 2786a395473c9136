"""mlxk-serve with SmolLM2-135M-Instruct, beside a cold mlxk-gen and mlx_lm.server."""

import time

from bench import peers
from bench.text import stories
from bench.timing import cost, race, report
from support.real_models import CHAT, folder


def throughput(client, model, clients, tokens=32):
    bodies = [
        {"model": model, "messages": [{"role": "user", "content": story}], "max_tokens": tokens}
        for story in stories(clients)
    ]
    started = time.perf_counter()
    replies = peers.post_all(client, "/v1/chat/completions", bodies, clients)
    return sum(r["usage"]["completion_tokens"] for r in replies) / (time.perf_counter() - started)


def run(shell):
    def serving(*command):
        return peers.http_server(lambda port: ([*command, "--port", port], shell.env))

    def call(*flags):
        command = ["mlxk-gen", CHAT, *stories(1), "-n", "--max-tokens", 1, *flags]
        return cost(shell, command).seconds

    path = str(folder(CHAT))
    with (
        serving("mlxk-serve", "--model", CHAT) as ours,
        serving("mlx_lm.server", "--model", path) as stock,
    ):
        throughput(ours, CHAT, 2)
        throughput(stock, path, 1, 1)
        times = race({"warm": lambda: call("--server", ours.base_url), "cold": call}, rounds=5)
        report("one token through a warm server", times["warm"], "cold", times["cold"], target="8")
        rates = race(
            {
                "one": lambda: throughput(ours, CHAT, 1),
                "many": lambda: throughput(ours, CHAT, 16),
            }
        )
        report("16 clients × 32 tokens", rates["many"], "one client", rates["one"], "tokens/s", "3")
        # Small and once, since mlx_lm.server takes minutes on a CPU.
        ours, stock = throughput(ours, CHAT, 8, 16), throughput(stock, path, 8, 16)
    report("8 clients × 16 tokens", ours, "mlx_lm.server", stock, "tokens/s")
