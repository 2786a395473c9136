"""mlxk-embed with all-MiniLM-L6-v2, beside sentence-transformers on the CPU."""

import random

from bench.text import INSTRUCTION
from bench.timing import PEERS, cost, race, report
from support.real_models import EMBEDDER, folder

_PEER = """
import json, sys
from sentence_transformers import SentenceTransformer
for vector in SentenceTransformer(sys.argv[1], device="cpu").encode(sys.stdin.read().splitlines()):
    print(json.dumps(vector.tolist()))
"""


def run(shell):
    if not PEERS or shell.run([PEERS, "-c", "import sentence_transformers"]).status:
        print("sentence-transformers is skipped: BENCH_PEERS names no Python that has it")
        return
    chance, words = random.Random(0), INSTRUCTION.split()
    lines = "".join(
        " ".join(chance.choices(words, k=chance.randint(6, 24))) + "\n" for _ in range(1000)
    )

    def seconds(*command):
        done = cost(shell, command, lines.encode())
        assert done.stdout.count(b"\n") == 1000
        return done.seconds

    times = race(
        {
            "ours": lambda: seconds("mlxk-embed", EMBEDDER),
            "peer": lambda: seconds(PEERS, "-c", _PEER, folder(EMBEDDER)),
        }
    )
    job = "1,000 sentences embedded, whole process"
    report(job, times["ours"], "sentence-transformers", times["peer"])
