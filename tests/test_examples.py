"""The examples of the manual and the README run as they are printed."""

import os
import re
import shutil
import socket

import numpy as np
import pytest
from PIL import Image

from support import documents, real_models, sound, tiny
from support.commands import ROOT, SCRIPTS, Shell
from support.search import SearchableHub

MODELS = (real_models.CHAT, real_models.WHISPER, real_models.EMBEDDER)
LOCAL = re.compile(r"mlxk-serve|MLXK_SERVER|mlx\.launch|--adapter|--draft-model|--kv-bits")
"""Examples that match this load their own models. The others use the shared server."""


def commands(block):
    """A block that shows output marks its commands with "$ ". Any other is all commands."""
    return "".join(re.findall(r"^\$ ((?:.*[\\|]\n)*.*\n)", block, re.M)) or block


def examples():
    for page in sorted((ROOT / "man").iterdir()):
        section = page.read_text().partition(".Sh EXAMPLES")[2].partition("\n.Sh ")[0]
        for number, block in enumerate(re.findall(r"\.Bd -literal.*\n((?:.*\n)+?)\.Ed", section)):
            yield f"{page.name}-{number}", commands(block.replace("\\&", "").replace("\\e", "\\"))
    # Blocks marked `sh` install the tools, or start a server that stays.
    for number, block in enumerate(re.findall(r"```console\n(.+?)```", README, re.S)):
        yield f"README-{number}", commands(block)


README = (ROOT / "README.md").read_text()
EXAMPLES = dict(examples())
JOBS, DEMO = EXAMPLES.pop("README-0"), EXAMPLES.pop("README-1")
CRONTAB = EXAMPLES.pop(next(name for name, text in EXAMPLES.items() if "SHELL=" in text))


@pytest.fixture(scope="module")
def hub(real_home):
    """A hub that has the real models at their real commits."""
    with SearchableHub() as hub:
        for name in MODELS:
            folder = real_models.folder(name)
            paths = (path for path in folder.rglob("*") if path.is_file())
            files = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
            hub.publish(name, files, commit=folder.name)
        yield hub


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The files that the examples name."""
    home = shutil.copytree(ROOT / "tests/data/examples", tmp_path_factory.mktemp("files") / "home")
    shutil.copy(ROOT / "tests/data/meeting.wav", home / "audio.wav")
    for folder in ("photos", "talks"):
        (home / folder).mkdir()
    for name in ("photo.jpg", "photos/red.jpg"):
        Image.new("RGB", (64, 64), "red").save(home / name)
    samples = np.frombuffer((home / "audio.wav").read_bytes().partition(b"data")[2][4:], np.int16)
    sound.encode(home / "talks/monday.mp4", samples, "aac", video=True)
    pages = "Sales rose by a tenth in May.", "The new office opens in June."
    (home / "report.pdf").write_bytes(documents.pdf(*pages))
    tiny.random_model(home / "large")
    return home


@pytest.fixture
def user(tmp_path, real_home, hub, files):
    """A home with the examples' files, and a cache of its own with the real models in it."""

    def share(source, target):
        try:
            os.link(source, target)
        except OSError:  # another file system
            shutil.copy2(source, target)

    unused = ["models--" + name.replace("/", "--") for name in {*real_models.ALL} - {*MODELS}]
    options = {"symlinks": True, "copy_function": share, "ignore": shutil.ignore_patterns(*unused)}
    shutil.copytree(real_home / "hub", tmp_path / "hf/hub", **options)
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    shell = Shell(tmp_path, **hub.env)
    (tmp_path / "models.lock").write_bytes(shell("ls").stdout)
    yield shell
    shutil.rmtree(tmp_path / "hf")


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(user, server, name):
    with socket.create_server(("127.0.0.1", 0)) as free:
        script = EXAMPLES[name].replace("8765", str(free.getsockname()[1]))
    if "parallel" in script and not shutil.which("parallel"):
        pytest.skip("needs GNU parallel")
    warm = not LOCAL.search(script)
    ran = user.pipeline(f"set -e\n{script}", env={"MLXK_SERVER": server.url if warm else None})
    assert ran.status == 0, ran.stderr
    written = b"".join(path.read_bytes() for path in user.home.glob("*.jsonl"))
    assert b'"status":"error"' not in ran.stdout + written
    assert ran.stdout or b'"status":"success"' in written


def test_the_whole_jobs_that_open_the_readme_and_the_overview(user, server):
    assert commands((ROOT / "man/mlxk.7").read_text().replace("\\e", "\\")) == JOBS
    models = {"M": real_models.CHAT, "E": real_models.EMBEDDER, "VLM": real_models.VISION}
    # The small model stands in for the printed one, and would ramble without a limit.
    script = JOBS.replace("mlxk-gen ", "mlxk-gen --max-tokens 8 ")
    ran = user.pipeline(f"set -e\n{script}", env=models | {"MLXK_SERVER": server.url})
    assert ran.status == 0, ran.stderr
    assert "\n1,007,My invoice was charged twice.," in ran.text
    assert (ran.text.count('"command":"gen"'), ran.text.count('"status":"error"')) == (3, 0)
    assert "Friday" in (user.home / "talks/monday.srt").read_text()


def test_the_demo_is_the_readmes_example(user):
    assert DEMO in (ROOT / "tests/demo.sh").read_text()
    ran = user.run(["bash", ROOT / "tests/demo.sh"])
    assert ran.status == 0, ran.stderr
    assert "Paris" in ran.text
    assert "Friday" in ran.text


def test_the_crontab_is_silent_until_something_is_wrong(user):
    (user.home / ".local").mkdir()
    (user.home / ".local/bin").symlink_to(SCRIPTS)
    settings = dict(re.findall(r"^(\w+)=(.*)", CRONTAB, re.M))
    commands = re.findall(r"^(?:[\d*]+ ){5}(.*)", CRONTAB, re.M)

    def cron(command):
        return user.run([settings["SHELL"], "-c", command], env=settings)

    assert [(r.status, r.stdout, r.stderr) for r in map(cron, commands)] == [(0, b"", "")] * 4
    (user.home / "models.lock").unlink()
    assert all(ran.status and "models.lock" in ran.stderr for ran in map(cron, commands[1:]))
    assert len(user("ls").ok) == len(MODELS)
