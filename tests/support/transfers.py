"""Models to convert, copy and move, and ways to see what became of them."""

import json
import os
import time

from safetensors.numpy import load_file, save_file

from support import caches

MANIFEST = ".mlxk-manifest.json"
INDEX = "model.safetensors.index.json"


def contents(folder):
    """Every file below `folder`, hidden ones too, with its bytes."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def model_files(folder):
    return {name: data for name, data in contents(folder).items() if name != MANIFEST}


def names_in(folder):
    return sorted(os.listdir(folder)) if folder.exists() else []


def put_in_cache(shell, name, folder, refs=("main",)):
    """Returns the snapshot."""
    return caches.add(shell.cache, name, contents(folder), refs)


def shard_with_stale_index(folder):
    """Two whole shards beside an index that names five others. Returns the true map."""
    weights = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    places = {n: f"model-0000{1 + i % 2}-of-00002.safetensors" for i, n in enumerate(weights)}
    for shard in set(places.values()):
        save_file({n: t for n, t in weights.items() if places[n] == shard}, folder / shard)
    stale = {n: f"model-0000{1 + i % 5}-of-00005.safetensors" for i, n in enumerate(weights)}
    (folder / INDEX).write_text(json.dumps({"weight_map": stale}))
    return places


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
