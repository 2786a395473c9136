"""mlxk-push, with the real huggingface_hub client and a hub on the loopback interface."""

import pytest

from support import caches
from support.uploads import TOKEN, UploadHub

FILES = caches.model()


@pytest.fixture(autouse=True)
def hub(mlxk):
    """Every command here is pointed at it. The folder ./mine holds `FILES`."""
    caches.write_folder(mlxk.home / "mine", FILES)
    with UploadHub() as hub:
        mlxk.env |= hub.env | {"HF_TOKEN": TOKEN}
        yield hub


def test_a_new_repository_is_private_and_gives_the_same_files_back(mlxk, hub):
    script = "mlxk-clone ./mine | mlxk-push me/new --create -m First | tee pushed | mlxk-pull"
    ran = mlxk.pipeline(script)
    assert (ran.one["hash"], ran.stderr) == (hub.repos["me/new"].refs["main"], "")
    assert caches.without(hub.files("me/new"), ".gitattributes") == FILES
    assert (hub.private, hub.log) == ({"me/new"}, [("First", sorted(FILES))])
    again = mlxk("push", "./mine", "me/new", "--create").one
    assert (again["action"], again["hash"]) == ("unchanged", ran.one["hash"])
    assert len(hub.log) == 1


def test_a_public_repository_with_a_branch(mlxk, hub):
    pushed = mlxk("push", "./mine", "me/new", "--create", "--public", "--branch", "try/1").one
    assert (pushed["created"], pushed["private"], hub.private) == (True, False, set())
    assert pushed["url"].endswith(f"/me/new/commit/{hub.repos['me/new'].refs['try/1']}")
    assert list(hub.files("me/new")) == [".gitattributes"]
    assert FILES.items() <= hub.files("me/new", "try/1").items()


def test_a_dry_run_lists_what_the_real_one_then_sends(mlxk, hub):
    old = {"model.safetensors": caches.safetensors(1), "README.md": FILES["README.md"].upper()}
    hub.publish("me/old", caches.without(FILES, "tokenizer.json") | old | {"notes.txt": b"kept"})
    dry = mlxk("push", "./mine", "me/old", "--dry-run")
    assert (dry.one["added"], dry.one["changed"]) == (["tokenizer.json"], sorted(old))
    assert (dry.one["hash"], dry.one["dry_run"], hub.writes()) == (None, True, [])
    assert "changed model.safetensors\nwould push" in mlxk("fmt", stdin=dry.stdout).text
    pushed = mlxk("push", "./mine", "me/old").one
    for field in ("action", "added", "changed", "upload_bytes", "remote_only"):
        assert pushed[field] == dry.one[field]
    assert hub.log[0][1] == sorted([*old, "tokenizer.json"])
    assert hub.files("me/old") == FILES | {"notes.txt": b"kept"}


def test_ignored_files_stay_at_home(mlxk, hub):
    private = {
        ".env": b"0",
        "logs/run.txt": b"1",
        "sub/secret.key": b"2",
        "cle\u0301": b"",
        "scratch.txt": b"3",
    }
    public = {"public.key": b"4", ".gitignore": b"scratch.txt\n"}
    patterns = "\ufeff*.key\r\n# a comment\r\n!public.key\r\nlogs/\r\ncl\u00e9".encode()
    hidden = {".hfignore": patterns, ".git/config": b"5", ".mlxk_workspace.json": b"{}"}
    caches.write_folder(mlxk.home / "mine", private | public | hidden)
    dry = mlxk("push", "./mine", "me/new", "--create", "--dry-run").one
    assert (dry["added"], dry["ignored"]) == (sorted(FILES | public), sorted(private))
    assert (dry["created"], dry["private"], hub.repos) == (True, True, {})


@pytest.mark.parametrize(
    ("file", "content", "kind"),
    [
        ("model.safetensors", FILES["model.safetensors"][:-1], "model_unhealthy"),
        (".hfignore", "*.key\n".encode("utf-16"), "invalid_input"),
        (".hfignore", "*.key\n".encode("utf-16-le"), "invalid_input"),
        (".hfignore", b"*\n", "invalid_input"),
        (".gitignore", b"*.safetensors\n", "invalid_input"),
    ],
    ids=["cut weights", "UTF-16", "UTF-16 without a mark", "all ignored", "weights ignored"],
)
def test_the_model_is_checked_before_the_hub_is_asked(mlxk, hub, file, content, kind):
    caches.write(mlxk.home / "mine" / file, content)
    error = mlxk("push", "./mine", "me/new", "--create").error
    assert (error["type"], hub.requests) == (kind, [])
    assert file in error["message"]


def test_a_repository_is_neither_made_nor_published_to_by_surprise(mlxk, hub):
    hub.publish("me/open", {"README.md": b""})
    assert "--create" in mlxk("push", "./mine", "me/absent").error["message"]
    assert "is public" in mlxk("push", "./mine", "me/open", "--create").error["message"]
    assert mlxk("push", "me/open", stdin="./mine\n./mine\n").error["type"] == "invalid_input"
    assert mlxk("push", "./mine").error["type"] == "usage"
    assert mlxk("push", "me/open").ok == []
    assert hub.writes() == []


@pytest.mark.parametrize("token", [None, "hf_secretReadOnly", "hf_secret\fbroken"])
def test_a_token_that_may_not_write_is_not_shown(mlxk, hub, token):
    hub.publish("me/old", {"README.md": b""})
    ran = mlxk("push", "./mine", "me/old", "--debug", env={"HF_TOKEN": token})
    assert ran.error["type"] == "access_denied"
    assert "hf_secret" not in ran.text + ran.stderr


def test_an_unknown_token_is_not_taken_for_a_missing_repository(mlxk):
    ran = mlxk("push", "./mine", "me/new", "--create", "--dry-run", env={"HF_TOKEN": "hf_wrong"})
    assert ran.error["type"] == "access_denied"


def test_a_refused_model_card_gives_the_hubs_reason_without_the_token(mlxk, hub):
    caches.write(mlxk.home / "mine/README.md", b"---\nlicense: none\n---\n")
    ran = mlxk("push", "./mine", "me/new", "--create", "--debug")
    assert ran.error["type"] == "invalid_input" and "unknown license" in ran.error["message"]
    assert TOKEN not in ran.text + ran.stderr


@pytest.mark.parametrize(
    ("status", "request_", "kind"),
    [(403, "PUT", "access_denied"), (412, "/commit/", "target_exists")],
)
def test_a_failed_upload_commits_nothing(mlxk, hub, status, request_, kind):
    hub.fail(status, request_)
    assert mlxk("push", "./mine", "me/new", "--create").error["type"] == kind
    assert hub.log == []


def test_a_file_that_the_hub_dropped_is_no_success(mlxk, hub):
    hub.ignored.add("tokenizer.json")
    assert mlxk("push", "./mine", "me/new", "--create").error["file"] == "tokenizer.json"


def test_old_weights_on_the_hub_get_a_warning_and_a_terminal_sees_progress(mlxk, hub):
    hub.publish("me/old", caches.sharded(2))
    ran = mlxk.on_terminal("push", "./mine", "me/old")
    assert ran.status == 0
    assert "model-00002-of-00002.safetensors" in ran.text and "100%" in ran.text
