"""Generation under mlx.launch, with the model split between ranks."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from mlxk.operations.generate import TextModel


def launched_rank() -> int | None:
    """This process's rank, if mlx.launch started it with others."""
    rank, hosts = os.environ.get("MLX_RANK", ""), os.environ.get("MLX_HOSTFILE")
    if not rank.isdecimal():
        return None
    if hosts:
        with open(hosts, "rb") as file:
            if not file.read().strip():  # The ring has one rank.
                return None
    return int(rank)


@contextmanager
def leading(model: TextModel) -> Iterator[TextModel]:
    from mlxk.engine.text.distributed import Leader

    leader = Leader(model.engine)
    yield model._replace(engine=leader)
    leader.dismiss()  # After an error or a signal, mlx.launch stops the others.


def follow(model: TextModel) -> None:
    from mlxk.engine.text import distributed

    distributed.follow(model.engine)
