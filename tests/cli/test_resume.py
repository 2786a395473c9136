"""--resume, which the runner gives to every tool that runs a model."""

import json

from support.real_models import EMBEDDER
from support.server import eventually


def saved(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_killed_run_with_a_torn_line_is_finished_by_the_next(served, babbler, tmp_path):
    jobs, out = [{"id": f"r{n}", "prompt": f"q{n}"} for n in range(40)], tmp_path / "out"
    command = ["gen", babbler, "--max-tokens", 3, "--resume", out]
    with served.start(*command) as process:
        process.stdin.write("".join(json.dumps(job) + "\n" for job in jobs[:10]).encode())
        process.stdin.flush()
        eventually(lambda: out.exists() and out.read_bytes().count(b"\n") == 10)
        assert "another run" in served(*command, stdin=jobs).error["message"]
        process.kill()
    out.write_bytes(out.read_bytes()[:-30])
    assert [a["id"] for a in served(*command, stdin=jobs).ok] == [job["id"] for job in jobs[9:]]
    assert [record["data"]["id"] for record in saved(out)] == [job["id"] for job in jobs]
    assert served(*command, stdin=jobs).ok == []


def test_a_failed_job_runs_again(served, babbler):
    command = ["gen", babbler, "--max-tokens", 1, "--resume", "out"]
    assert served(*command, stdin=[{"id": 1, "prompt": "a"}, {"id": 2}]).status == 1
    again = served(*command, stdin=[{"id": 1, "prompt": "a"}, {"id": 2, "prompt": "b"}])
    assert again.one["id"] == 2


def test_a_position_is_skipped_only_if_it_holds_the_same_job(served):
    served("embed", EMBEDDER, "--resume", "out", stdin="one\ntwo\n")
    again = served("embed", EMBEDDER, "--resume", "out", stdin="one\nother\n")
    assert again.one["text"] == "other"


def test_the_input_is_refused_as_the_resume_file(served, babbler, tmp_path):
    (tmp_path / "rows").write_text('{"prompt":"a"}')
    assert served("gen", babbler, "q", "--resume", "rows").error["type"] == "invalid_input"
    assert (tmp_path / "rows").read_text() == '{"prompt":"a"}'


def test_appending_stdout_to_the_same_file_writes_once(served, babbler, tmp_path):
    served.pipeline(f"mlxk-gen {babbler} q --max-tokens 1 --resume out >> out")
    assert len(saved(tmp_path / "out")) == 1


def test_the_file_of_the_first_release_is_understood(mlxk, tmp_path):
    data = '{"id":1,"model":"m","hash":null,"text":"b","input":{"text":"a"},"finish_reason":"stop"}'
    record = f'{{"status":"success","command":"gen","data":{data},"error":null}}\n'
    (tmp_path / "out").write_text(record)
    assert mlxk("gen", "m", "--resume", "out", stdin="a").ok == []


def test_jobs_that_share_an_id_each_run_once(served):
    jobs = [{"id": 1, "text": text} for text in ("a", "b", "c")]
    served("embed", EMBEDDER, "--resume", "out", stdin=jobs[:1])
    assert [r["text"] for r in served("embed", EMBEDDER, "--resume", "out", stdin=jobs).ok] == [
        "b",
        "c",
    ]


def test_a_result_from_upstream_is_known_by_its_content_and_not_its_position(served, babbler):
    def heard(*files):
        about = {"model": "w", "hash": None, "input": {}, "text": "Hello."}
        return [about | {"id": number, "file": file} for number, file in enumerate(files, 1)]

    for command in (["embed", EMBEDDER], ["gen", babbler, "--max-tokens", 1]):
        served(*command, "--resume", command[0], stdin=heard("b.wav"))
        again = served(*command, "--resume", command[0], stdin=heard("a.wav", "b.wav"))
        assert again.one["input"]["file"] == "a.wav"
