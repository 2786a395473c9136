"""More than one worker: GNU parallel over jobs, and mlx.launch over a model."""

import json
import shutil
import socket

import pytest

from support import tiny

JOBS = [{"prompt": "q" * (1 + n % 7) + str(n)} for n in range(60)]

# The recipe of mlxk(7), with a worker that dies once after writing part of its block.
PARALLEL = """
worker='mlxk-gen {model} --max-tokens 2 |
    if mkdir lost 2>/dev/null; then head -n 3; exit 255; else cat; fi'
jq -nc 'foreach inputs as $job (0; .+1; {{id: .}} + $job)' |
    parallel --pipe -N 10 -j 2 --keep-order --retries 3 "$worker"
"""


@pytest.mark.skipif(not shutil.which("parallel"), reason="needs GNU parallel")
def test_parallel_answers_every_id_once_though_a_worker_is_lost(served, babbler, tmp_path):
    ran = served.pipeline(PARALLEL.format(model=babbler), stdin=JOBS)
    assert (tmp_path / "lost").exists()
    assert [(a["id"], a["input"]) for a in ran.ok] == list(enumerate(JOBS, 1))


def launched(shell, ranks, command):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1] // 2  # below the ports that the system hands out
    launch = ["mlx.launch", "--hosts", "127.0.0.1", "-n", ranks, "--starting-port", port]
    return shell.run([*launch, "--", "sh", "-c", command])


def test_two_ranks_give_the_unsharded_answers(mlxk, served, babbler, tmp_path):
    jobs = [*JOBS[:5], {"prompt": ""}, {"prompt": "q", "temperature": 2, "seed": 1}]
    (tmp_path / "jobs").write_text("".join(json.dumps(job) + "\n" for job in jobs))
    ran = launched(mlxk, 2, f"mlxk-gen {babbler} --max-tokens 8 --resume out < jobs")
    whole = served("gen", babbler, "--max-tokens", 8, stdin=jobs)
    assert [answer["text"] for answer in ran.data] == [answer["text"] for answer in whole.data]
    assert (len(ran.data), ran.errors) == (6, whole.errors)
    assert (tmp_path / "out").read_bytes() == ran.stdout


def test_ranks_that_do_not_divide_the_heads_are_refused(mlxk, tmp_path):
    tiny.random_model(tmp_path / "m", num_attention_heads=1)
    errors = launched(mlxk, 2, "mlxk-gen ./m q -n").errors
    assert {error["type"] for error in errors} == {"unsupported_model"}
    assert "2 ranks" in errors[0]["message"]
