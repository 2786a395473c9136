"""Batched captions with SmolVLM, and a stream's longest gap beside a long prompt or an image."""

import itertools
import time

from PIL import Image, ImageDraw

from bench import peers
from bench.timing import race, report, timed
from support import real_models
from support.real_models import CHAT, VISION

_COLOURS = ["red", "blue", "green", "yellow", "orange", "purple", "black", "brown"]
_CAPTION = {"prompt": "Describe this image in detail.", "no_tiling": True, "max_tokens": 64}


def run(shell):
    for colour in _COLOURS:
        image = Image.new("RGB", (640, 480), "white")
        ImageDraw.Draw(image).ellipse((170, 90, 470, 390), fill=colour)
        image.save(shell.home / f"{colour}.png")
    captions(shell)
    gaps(shell)


def captions(shell):
    jobs = [_CAPTION | {"images": [str(shell.home / f"{colour}.png")]} for colour in _COLOURS]
    with peers.co_process(shell, "mlxk-gen", VISION) as ours:
        ours([jobs[0] | {"max_tokens": 1}])
        times = race(
            {
                "together": lambda: timed(lambda: ours(jobs)),
                "singly": lambda: timed(lambda: [ours([job]) for job in jobs]),
            }
        )
    job = "8 captions of at most 64 tokens, loaded"
    report(job, times["together"], "one after another", times["singly"])


def gaps(shell):
    from mlxk.core.models.folder import open_folder
    from mlxk.engine.load import load_engine
    from mlxk.engine.options import EngineOptions
    from mlxk.engine.text.request import GenerationRequest, ImageFile
    from mlxk.engine.text.sampling_params import SamplingParams

    def asking(text, tokens, *images, **settings):
        message = {"role": "user", "content": text, "images": len(images)}
        return GenerationRequest([message], SamplingParams(max_tokens=tokens, **settings), images)

    image = ImageFile("red.png", (shell.home / "red.png").read_bytes())
    arrivals = [
        (CHAT, "a 4,000-token prompt", asking("word " * 4000, 1)),
        (VISION, "an image of 5 tiles", asking("What is this?", 1, image, max_image_size=1024)),
    ]
    # The schema keeps the stream from ending by itself.
    stream = asking("Count.", 2000, schema={"type": "array", "minItems": 2000})
    for model, what, arrival in arrivals:
        engine = load_engine(open_folder(real_models.folder(model)), EngineOptions())
        gap, whole = _longest_gap(engine, stream, arrival)
        report(f"a stream's longest gap beside {what}", gap, "reading it", whole)


def _longest_gap(engine, stream, arrival):
    """The longest time between two steps of the stream, and the time that the arrival took."""
    engine.submit(0, stream)
    while not engine.step():
        pass
    moments = [time.perf_counter()]
    engine.submit(1, arrival)
    events = {}
    while 1 not in events:
        events = dict(engine.step())
        moments.append(time.perf_counter())
    return max(b - a for a, b in itertools.pairwise(moments)), moments[-1] - moments[0]
