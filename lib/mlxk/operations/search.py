"""Finds models on the hub, most downloaded first."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from mlxk.core.errors import Failure, as_failure
from mlxk.core.progress import notices
from mlxk.hub.search import SearchResult, inspect, list_models

_THREADS = 8
_CANDIDATES_PER_RESULT = 5
_FEWEST_CANDIDATES = 50


def search(words: str, *, top: int, only_fitting: bool) -> Iterator[SearchResult | Failure]:
    """Yield up to `top` models, and a failure for each that could not be judged.

    Each candidate costs three requests and the hub limits their rate, so the look for fitting
    models is bounded.
    """
    limit = max(_FEWEST_CANDIDATES, top * _CANDIDATES_PER_RESULT) if only_fitting else top
    candidates = list_models(words, limit)
    found = done = 0
    with ThreadPoolExecutor(_THREADS) as pool:
        while batch := candidates[done : done + min(_THREADS, top - found)]:
            done += len(batch)
            for model, future in [(model, pool.submit(inspect, model)) for model in batch]:
                try:
                    result = future.result()
                except Exception as error:
                    failure = as_failure(error).about(name=model.id)
                    if failure.type == "network_error":  # The next model would fare no better.
                        raise failure from error
                    yield failure
                    continue
                if not only_fitting or (result.runtime_compatible and result.fits):
                    found += 1
                    yield result
    if only_fitting and found < top and len(candidates) == limit:
        notices.warning(f"only the first {limit} matches were examined; add words, or raise --top")
