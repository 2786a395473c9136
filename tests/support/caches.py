"""Models of a few kilobytes, and caches laid out as huggingface_hub lays them out."""

import functools
import hashlib
import json
import os
import random
import stat
import time

from mlxk.core.fs.folders import inspecting

LFS_SUFFIXES = (".safetensors", ".bin", ".gguf", ".npz", ".onnx", ".h5", ".msgpack")
CONFIG = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "max_position_embeddings": 64,
    "hidden_size": 8,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
}


def as_json(value):
    return json.dumps(value).encode()


def safetensors(seed=0, size=4096):
    """A whole file with one float32 tensor of `size` bytes."""
    tensor = {"dtype": "F32", "shape": [size // 4], "data_offsets": [0, size]}
    header = as_json({f"tensor{seed}": tensor})
    return len(header).to_bytes(8, "little") + header + random.Random(seed).randbytes(size)


def model(seed=0, size=4096, **config):
    """The files of a text model. Only its weights depend on `seed`."""
    return {
        "README.md": b"---\nlicense: mit\n---\nA model.\n",
        "config.json": as_json(CONFIG | config),
        "model.safetensors": safetensors(seed, size),
        "tokenizer.json": as_json({"model": {"vocab": {"a": 0}}}),
        "tokenizer_config.json": as_json({"chat_template": "{{ messages }}"}),
    }


def sharded(count=3, pattern="model-{:05}-of-{:05}.safetensors", size=4096):
    shards = {pattern.format(n, count): safetensors(n, size) for n in range(1, count + 1)}
    return without(model(), "model.safetensors") | shards | index(shards)


def index(names):
    mapping = {f"tensor{n}": name for n, name in enumerate(names, 1)}
    return {"model.safetensors.index.json": as_json({"weight_map": mapping})}


def without(files, *names):
    return {name: content for name, content in files.items() if name not in names}


@functools.cache
def git_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


@functools.cache
def etag(name, content):
    return hashlib.sha256(content).hexdigest() if name.endswith(LFS_SUFFIXES) else git_id(content)


def commit_of(files):
    return git_id(repr(sorted((name, git_id(content)) for name, content in files.items())).encode())


def folder_of(cache, name):
    return cache / ("models--" + name.replace("/", "--"))


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def write_folder(path, files):
    for name, content in files.items():
        write(path / name, content)
    return path


def add(cache, name, files, refs=("main",), *, shared=False, links=True, tree=None, days_old=0):
    """Cache one revision and return its snapshot. `tree` is what the hub is remembered to hold."""
    home, commit = folder_of(cache, name), commit_of(tree or files)
    snapshot = home / "snapshots" / commit
    snapshot.mkdir(parents=True, exist_ok=True)
    (home / "blobs").mkdir(exist_ok=True)
    for file, content in files.items():
        blob = home / "blobs" / etag(file, content) if links else snapshot / file
        if not blob.exists():
            if shared and links and file.endswith(LFS_SUFFIXES):
                _share(cache, blob, content)
            else:
                write(blob, content)
        if links:
            _link(snapshot / file, blob)
    for ref in refs:
        write(home / "refs" / ref, commit.encode())
    if tree:
        listed = {file: _tree_entry(file, content) for file, content in tree.items()}
        write(home / "trees" / f"{commit}.json", as_json({"format_version": 1, "files": listed}))
    if days_old:
        backdate(snapshot, days_old)
    return snapshot


def _tree_entry(name, content):
    entry = {"size": len(content), "blob_id": git_id(content)}
    large = {"lfs_sha256": etag(name, content), "lfs_size": len(content)}
    return entry | large if name.endswith(LFS_SUFFIXES) else entry


def _link(link, target):
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(os.path.relpath(target, link.parent))


def _share(cache, blob, content):
    name = hashlib.blake2s(content).hexdigest()  # like a Xet hash, it is not the SHA-256
    payload = cache / "blobs" / name[:2] / name
    write(cache / "blobs" / ".huggingface-shared-blobs", b"1\n")
    if not payload.exists():
        write(payload, content)
        payload.chmod(0o444)
    with open(f"{payload}.refs", "a") as users:
        users.write(f"{blob.relative_to(cache)}\n")
    _link(blob, payload)


def backdate(folder, days):
    then = (time.time() - days * 86_400,) * 2
    for path in (*folder.rglob("*"), folder):
        os.utime(path, then)
        os.utime(path, then, follow_symlinks=False)


def overwrite(path, content):
    """Change a cached file's bytes where they are kept."""
    path.chmod(0o644)
    path.write_bytes(content)


def flip(path):
    """Wrong bytes of the right length."""
    content = path.read_bytes()
    overwrite(path, content[:-9] + bytes([content[-9] ^ 1]) + content[-8:])


def disk_use(folder):
    """The lengths of all files, each counted once."""
    statuses = (path.lstat() for path in folder.rglob("*"))
    return sum({s.st_ino: s.st_size for s in statuses if stat.S_ISREG(s.st_mode)}.values())


def state(folder):
    """Every name below `folder`, with what it holds or leads to."""
    return {
        path: os.readlink(path) if path.is_symlink() else path.is_file() and _peek(path)
        for path in folder.rglob("*")
    }


def _peek(path):
    """Read a file without making its model look used."""
    with inspecting(path) as file:
        return file.read()
