"""Text engines in the test's own process, over models that note every pass."""

from mlxk.core.errors import Failure
from mlxk.core.models.folder import open_folder
from mlxk.engine.base import is_partial
from mlxk.engine.options import EngineOptions
from mlxk.engine.text import checkpoint, loader
from mlxk.engine.text.engine import Limits
from mlxk.engine.text.request import GenerationRequest
from mlxk.engine.text.sampling_params import SamplingParams


class Counted:
    """A model that notes the shape of each pass. It runs out of memory above `most_rows`."""

    def __init__(self, model):
        self.wrapped, self.layers, self.passes = model, model.layers, []
        self.model = getattr(model, "model", None)
        self.most_rows, self.cache = float("inf"), None

    def __call__(self, tokens, cache):
        if len(tokens) > self.most_rows:
            raise MemoryError
        self.passes.append(tokens.shape)
        self.cache = cache
        return self.wrapped(tokens, cache=cache)

    @property
    def tokens(self):
        return sum(rows * length for rows, length in self.passes)


def counted_engine(path, options=None, **limits):
    folder, options = open_folder(path), options or EngineOptions()
    model, tokenizer = checkpoint.load_model(folder, options)
    limits = Limits(**{"width": 8, "kv_tokens": None, "prefix_bytes": 2**30} | limits)
    counted = Counted(model)
    return loader.text_engine(folder, counted, tokenizer, limits, options), counted


def request(*turns, **settings):
    """A conversation whose turns are the user's and the assistant's by turns."""
    roles = ("user", "assistant")
    messages = [{"role": roles[n % 2], "content": text} for n, text in enumerate(turns)]
    return GenerationRequest(messages, SamplingParams(**{"max_tokens": 6} | settings))


def finish(engine, count):
    """Step until `count` requests have ended, and return their results in the order of the keys."""
    results = {}
    while len(results) < count:
        results |= {key: event for key, event in engine.step() if not is_partial(event)}
    return [results[key] for key in sorted(results)]


def answers(engine, requests):
    for key, each in enumerate(requests):
        engine.submit(key, each)
    return finish(engine, len(requests))


def texts(engine, requests):
    results = answers(engine, requests)
    assert not [result for result in results if isinstance(result, Failure)]
    return [result.text for result in results]
