"""mlxk-search, with the real client against the loopback hub."""

import pytest

from support import caches
from support.commands import Shell
from support.hub import Hub
from support.search import SearchableHub

MODELS = {
    "t/llama-rare": caches.model(1),
    "t/llama-gguf": {"model.gguf": b"GGUF" * 8},
    "t/llama-alien": caches.model(2, model_type="alien", architectures=["AlienForCausalLM"]),
    "t/llama-own-code": caches.model(3, model_file="own.py"),
    "t/llama-torn": caches.model(4) | {"config.json": b"{"},
    "t/llama-good": caches.model(5) | {"pytorch_model.bin": b"the same weights again"},
    "mlx-community/other": caches.model(6),
}
"""The first is the least downloaded."""


@pytest.fixture
def hub():
    with SearchableHub() as hub:
        for downloads, (name, files) in enumerate(MODELS.items()):
            hub.publish(name, files)
            hub.popularity[name] = downloads
        yield hub


@pytest.fixture
def online(tmp_path, hub):
    return Shell(tmp_path, **hub.env)


def names(records):
    return [record["name"] for record in records]


def test_it_agrees_with_what_a_pull_then_finds(online, hub):
    ran = online("search", "LLAMA")
    assert names(ran.ok) == list(MODELS)[-2::-1]
    assert [found["downloads"] for found in ran.data] == [5, 4, 3, 2, 1, 0]
    assert set(hub.downloads()) == {"config.json"}
    assert not online.cache.exists()
    online("pull", stdin=ran.stdout)
    fields = ("runtime_compatible", "reason", "size_bytes")
    pulled = {model["name"]: [model[field] for field in fields] for model in online("ls").ok}
    assert {found["name"]: [found[field] for field in fields] for found in ran.data} == pulled
    table = online("fmt", stdin=ran.stdout).text.splitlines()
    assert table[0].split() == ["NAME", "SIZE", "DOWNLOADS", "RUNS", "NOTE"]
    assert [row.split()[4] for row in table[1:]] == ["yes", "no", "no", "no", "no", "yes"]


def test_fits_looks_past_the_models_that_would_not_run(online, hub):
    assert names(online("search", "llama", "--fits", "--top", 2).ok) == [
        "t/llama-good",
        "t/llama-rare",
    ]
    hub.claimed_size = 2**50
    assert online("search", "good", "llama", "--top", 1).one["fits"] is False
    assert online("search", "good", "--fits").ok == []


def test_fits_says_when_it_gave_up(online, hub):
    for number in range(51):
        hub.publish(f"many/m{number}", {"model.gguf": b"GGUF"})
    ran = online("search", "many", "--fits")
    assert (ran.ok, "first 50 matches" in ran.stderr) == ([], True)


def test_without_words_it_lists_mlx_models(online):
    assert names(online("search").ok) == ["mlx-community/other"]


def test_a_gated_model_is_judged_and_a_forbidden_one_fails_alone(online, hub):
    hub.gated.add("t/llama-good")
    hub.fail("gated", "llama-good/resolve")
    hub.fail(403, "llama-torn")
    ran = online("search", "llama")
    assert (ran.error["type"], ran.error["name"]) == ("access_denied", "t/llama-torn")
    assert (ran.data[0]["gated"], ran.data[0]["runtime_compatible"]) == (True, True)
    assert len(ran.data) == 5


def test_a_hub_that_cannot_search_is_an_error_and_no_empty_result(mlxk, online, hub):
    assert "offline" in mlxk("search", "llama").error["message"]
    with Hub() as mirror:
        assert "no search" in mlxk("search", "llama", env=mirror.env).error["message"]
    hub.fail(200, "GET /api/models$")
    assert online("search", "llama").error["type"] == "network_error"
