"""--resume, which the runner gives to every tool that runs a model."""

import json
import os
import random
import shutil

import pytest

from support import caches, real_models, tiny
from support.real_models import CHAT, EMBEDDER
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
    again = served(*command, stdin=jobs)
    assert [a["id"] for a in again.ok] == [job["id"] for job in jobs[9:]]
    assert "is not a whole record" in again.stderr
    assert [record["data"]["id"] for record in saved(out)] == [job["id"] for job in jobs]
    assert served(*command, stdin=jobs).ok == []


def test_a_skipped_answer_that_was_cut_off_is_told_again(served, babbler):
    command = ["gen", babbler, "--max-tokens", 1, "--resume", "out"]
    jobs = [{"id": "whole", "prompt": "a", "choices": ["a"], "max_tokens": 9}, {"prompt": "b"}]
    served(*command, stdin=jobs)
    assert "may be incomplete: 1; the first is 2: the answer" in served(*command, stdin=jobs).stderr


def test_a_failed_job_runs_again(served, babbler):
    command = ["gen", babbler, "--max-tokens", 1, "--resume", "out"]
    assert served(*command, stdin=[{"id": 1, "prompt": "a"}, {"id": 2}]).status == 1
    again = served(*command, stdin=[{"id": 1, "prompt": "a"}, {"id": 2, "prompt": "b"}])
    assert again.one["id"] == 2


def test_a_position_is_skipped_only_if_it_holds_the_same_job(real_served):
    real_served("embed", EMBEDDER, "--resume", "out", stdin="one\ntwo\n")
    again = real_served("embed", EMBEDDER, "--resume", "out", stdin="one\nother\n")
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


def test_jobs_that_share_an_id_each_run_once(real_served):
    jobs = [{"id": 1, "text": text} for text in ("a", "b", "c")]
    real_served("embed", EMBEDDER, "--resume", "out", stdin=jobs[:1])
    assert [
        r["text"] for r in real_served("embed", EMBEDDER, "--resume", "out", stdin=jobs).ok
    ] == [
        "b",
        "c",
    ]


def test_a_result_from_upstream_is_known_by_its_content_and_not_its_position(real_served, babbler):
    def heard(*files):
        about = {"model": "w", "hash": None, "input": {}, "text": "Hello."}
        return [about | {"id": number, "file": file} for number, file in enumerate(files, 1)]

    for command in (["embed", EMBEDDER], ["gen", babbler, "--max-tokens", 1]):
        real_served(*command, "--resume", command[0], stdin=heard("b.wav"))
        again = real_served(*command, "--resume", command[0], stdin=heard("a.wav", "b.wav"))
        assert again.one["input"]["file"] == "a.wav"


def answers(path):
    return [(record["data"]["id"], record["data"]["text"]) for record in saved(path)]


def changed(chance, jobs):
    """Edit, repeat, move and add jobs, and take their ids away."""
    jobs = [dict(job) for job in jobs]
    for job in chance.sample(jobs, 3):
        job["prompt"] = chance.choice("abcdefgh")
    chance.choice(jobs).pop("id", None)
    jobs.append(dict(chance.choice(jobs)))
    jobs.append({"id": chance.choice(jobs).get("id", "r0"), "prompt": chance.choice("abcdefgh")})
    jobs.append({"prompt": chance.choice("abcdefgh")})
    chance.shuffle(jobs)
    return jobs


@pytest.mark.parametrize("seed", [0, 1])
def test_killed_and_resumed_batches_end_with_the_answers_of_a_clean_run(
    served, babbler, tmp_path, seed
):
    chance, out = random.Random(seed), tmp_path / "out"
    command = ["gen", babbler, "--max-tokens", 3]
    jobs = [
        {"id": chance.choice([None, n, f"r{n % 3}"]), "prompt": "ab"[n % 2]} for n in range(1, 7)
    ]
    jobs = [{name: value for name, value in job.items() if value} for job in jobs]
    for _ in range(2):
        for _ in range(2):
            jobs = changed(chance, jobs)
            with served.start(*command, "--resume", out) as process:
                part = jobs[: chance.randrange(len(jobs))] + [
                    {"id": "x", "prompt": "x", "seed": ""}
                ]
                process.stdin.write("".join(json.dumps(job) + "\n" for job in part).encode())
                process.stdin.flush()
                while b"seed must be" not in process.stdout.readline():
                    assert process.poll() is None
                process.kill()
            os.truncate(out, max(0, out.stat().st_size - chance.randrange(1, 600)))
        jobs.append({"id": "x", "prompt": "x"})
        assert served(*command, "--resume", out, stdin=jobs).status == 0
        clean = served(*command, stdin=jobs).ok
        ids = {str(answer["id"]) for answer in clean}
        current = [record["data"] for record in saved(out) if str(record["data"]["id"]) in ids]
        assert [a | {"timing": 0} for a in current] == [a | {"timing": 0} for a in clean]
    assert served(*command, "--resume", out, stdin=jobs).ok == []


def test_another_model_option_or_text_is_another_job(served, workspaces, babbler, tmp_path):
    model = tiny.random_model(workspaces / "retrained", seed=1)

    def ran(model, *flags, prompt="a"):
        flags = ["--max-tokens", 4, "--resume", "out", *flags]
        return served("gen", model, *flags, stdin=[{"id": "j", "prompt": prompt}])

    runs = [ran(babbler), ran(model), ran(model, "Say"), ran(model, "Say", "--raw")]
    runs.append(ran(model, "Say", "--raw", prompt="b"))
    assert ran(model, "Say", "--raw", "--batch-size", 2, prompt="b").ok == []
    shutil.rmtree(model)
    runs.append(ran(tiny.random_model(model, seed=2), "Say", "--raw", prompt="b"))
    assert len({run.one["fingerprint"] for run in runs}) == 6
    assert saved(tmp_path / "out") == runs[-1].records
    assert saved(tmp_path / "out.old") == [run.records[0] for run in runs[:-1]]
    assert "out.old" in runs[-1].stderr


def test_a_run_that_fails_or_has_other_jobs_takes_nothing_away(served, babbler, tmp_path):
    flags, out = ["--choices", "a", "--resume", "out"], tmp_path / "out"
    served("gen", babbler, *flags, stdin=[{"id": "j", "prompt": "q"}])
    missing = served("gen", "no/such-model", *flags, stdin=[{"id": "j", "prompt": "q"}])
    assert missing.error["type"] == "model_not_found"
    assert served("gen", babbler, *flags, stdin=[{"id": "k", "prompt": "q"}]).one["id"] == "k"
    assert answers(out) == [("j", "a"), ("k", "a")]
    assert not (tmp_path / "out.old").exists()


def test_in_a_chain_equal_texts_are_each_answered(served, babbler, tmp_path):
    labels = [
        {"id": n, "model": "m", "hash": None, "text": "yes", "input": {}} for n in (1, 2, "c")
    ]
    command = ["gen", babbler, "--choices", "a", "--resume", "out"]
    served(*command, stdin=labels[:1])
    assert [answer["id"] for answer in served(*command, stdin=labels[1:]).ok] == [2, "c"]
    assert [id for id, _ in answers(tmp_path / "out")] == [1, 2, "c"]


def test_results_without_a_fingerprint_are_matched_by_all_they_hold(served, babbler, tmp_path):
    names = ["same", "edited", "other model", "cut off", "lower limit"]
    jobs = [{"id": name, "prompt": "q"} for name in names]
    jobs[3] |= {"schema": {"const": 1}, "max_tokens": 8}
    command = ["gen", babbler, "--max-tokens", 2]
    old = served(*command, stdin=jobs).records
    for record in old:
        del record["data"]["fingerprint"]
    old[2]["data"]["model"] = "other"
    del old[3]["data"]["json"]
    old[4]["data"] |= {"finish_reason": "length", "usage": {"completion_tokens": 1}}
    (tmp_path / "out").write_text("".join(json.dumps(record) + "\n" for record in old))
    jobs[1]["prompt"] = "new"
    again = served(*command, "--resume", "out", stdin=jobs)
    assert [answer["id"] for answer in again.ok] == names[1:]
    assert again.stderr.count("without a fingerprint") == 1


def test_reindexing_embeds_only_what_changed_and_leaves_only_what_is_there(real_served, tmp_path):
    def passages(root, **files):
        return [
            {
                "id": f"{root}/{file}#{n}",
                "file": f"{root}/{file}",
                "text": text,
                "line": n,
                "root": root,
            }
            for file, texts in files.items()
            for n, text in enumerate(texts.split(), 1)
        ]

    command, index = ["embed", EMBEDDER, "--resume", "index"], tmp_path / "index"
    elsewhere = passages("other", a="far")
    before = passages("notes", a="one two two three", b="four five", gone="six")
    vectors = {
        r["text"]: r["embedding"] for r in real_served(*command, stdin=elsewhere + before).ok
    }
    index.chmod(0o640)
    after = passages("notes", a="zero one two two three", b="five")
    assert real_served(*command, stdin=after).one["text"] == "zero"
    stored = [record["data"] for record in saved(index)]
    assert [r["input"] | {"id": r["id"], "text": r["text"]} for r in stored] == elsewhere + after
    assert all(r["embedding"] == pytest.approx(vectors[r["text"]], abs=1e-5) for r in stored[2:])
    assert {"four", "six"} <= {text for _, text in answers(tmp_path / "index.old")}
    assert index.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("operands", ["notes", "notes/a.txt", "notes b.txt", "notes/a.txt b.txt"])
def test_an_emptied_file_or_folder_leaves_the_index(real_served, tmp_path, operands):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/a.txt").write_text("old")
    (tmp_path / "b.txt").write_text("kept")
    command = f"mlxk-split {operands} | mlxk-embed {EMBEDDER} --resume index"
    assert real_served.pipeline(command).ok[0]["text"] == "old"
    (tmp_path / "notes/a.txt").write_text("\n")
    if "a.txt" not in operands:
        (tmp_path / "notes/a.txt").unlink()
    ran = real_served.pipeline(command)
    assert (ran.ok, f"{operands.split()[0]} has no text" in ran.stderr) == ([], True)
    assert [text for _, text in answers(tmp_path / "index")] == ["kept"] * ("b.txt" in operands)
    assert [text for _, text in answers(tmp_path / "index.old")] == ["old"]


@pytest.mark.parametrize("id", [102, "a#1"])
@pytest.mark.parametrize("is_tried", [False, True])
def test_an_error_that_goes_untried_is_told(served, babbler, id, is_tried):
    command = "gen", babbler, "--choices", "a", "--resume", "out"
    assert served(*command, stdin=[{"id": id, "prompt": ""}]).status == 1
    ran = served(*command, stdin=[{"id": id if is_tried else 103, "prompt": "q"}])
    assert ran.ok and (f"has their id: 1; the first is {id}," in ran.stderr) != is_tried


def test_a_run_without_jobs_clears_no_error(served, babbler, tmp_path):
    assert served("gen", babbler, "--resume", "out", stdin=[{"prompt": ""}]).status == 1
    assert served("gen", babbler, "--resume", "out", "--input", "records").ok == []
    assert [record["status"] for record in saved(tmp_path / "out")] == ["error"]


def test_results_are_never_resumed_into_the_file_that_is_being_read(served, babbler, tmp_path):
    command = f"mlxk-gen {babbler} q --max-tokens 1 --resume out"
    ran = served.pipeline(f"{command} -n > /dev/null; {command} < out")
    assert "also the input" in ran.error["message"]
    assert len(saved(tmp_path / "out")) == 1


def test_an_id_in_another_spelling_replaces_its_result(served, babbler, tmp_path):
    def run(*flags, stdin):
        served("gen", babbler, "--max-tokens", 1, "--resume", "out", *flags, stdin=stdin)

    for path, number in (("a.txt", 7.0), (f"{tmp_path}/a.txt", 7)):
        (tmp_path / "a.txt").write_text(path)
        run("--input", "files", stdin=path)
        run(stdin=[{"id": number, "text": path}])
    assert [id for id, _ in answers(tmp_path / "out")] == [f"{tmp_path}/a.txt", 7]


def test_an_index_warns_of_whole_files_that_are_gone(real_served, tmp_path):
    command = ["embed", EMBEDDER, "--input", "files", "--resume", "out"]
    for name in "ab":
        (tmp_path / name).write_text("Tea")
    real_served(*command, stdin="a\nb\n")
    assert "whole files" not in real_served(*command, stdin="a\n").stderr
    (tmp_path / "b").unlink()
    assert f"1; the first is {tmp_path}/b," in real_served(*command, stdin="a\n").stderr


def test_a_row_that_is_now_malformed_loses_its_old_result(served, babbler, tmp_path):
    command = ["gen", babbler, "--max-tokens", 1, "--input", "csv", "--resume", "out"]
    served(*command, stdin="id,text\n1,cat\nb,dog\n")
    assert served(*command, stdin="id,text\n1,cat\nb,cow,pig\n").error["id"] == "b"
    assert [record["status"] for record in saved(tmp_path / "out")] == ["success", "error"]
    assert served(*command, stdin=b"PK\3\4\0").status == 1
    assert [id for id, _ in answers(tmp_path / "out.old")] == ["b"]


def test_a_job_that_is_added_in_the_middle_has_its_result_there(served, babbler, tmp_path):
    jobs = [{"id": name, "prompt": "q"} for name in "abc"]
    command = ["gen", babbler, "--max-tokens", 1, "--resume", "out"]
    served(*command, stdin=jobs[::2])
    again = served(*command, stdin=jobs)
    assert (again.one["id"], "not in this pipe: 2" in again.stderr) == ("b", True)
    assert [id for id, _ in answers(tmp_path / "out")] == ["a", "b", "c"]
    emptied = served.pipeline(f"mlxk-{' '.join(map(str, command))} > copy", stdin=jobs)
    assert "not in this output file: 3" in emptied.stderr


def test_an_adapter_folder_without_its_files_is_not_the_plain_model(
    mlxk, served, babbler, tmp_path
):
    command = ["gen", babbler, "q", "--max-tokens", 1, "--resume", "out"]
    served(*command)
    mlxk.env["MLXK_WORKSPACE_HOME"] = babbler.parent  # The model then has the server's name for it.
    assert mlxk(*command).ok == []
    (tmp_path / "adapter").mkdir()
    assert "adapter" in mlxk(*command, "--adapter", "adapter").error["message"]


def test_a_run_that_skips_jobs_is_silent_when_nothing_reads_it(served, babbler):
    command = f"mlxk-gen {babbler} q -n --choices a --resume out > /dev/null"
    ran = served.pipeline(f"{command} && {command}")
    assert (ran.status, ran.stderr) == (0, "")


def test_a_shortened_file_leaves_every_index_of_a_chain(real_served, tmp_path):
    command = (
        f"mlxk-split --tokens 4 a.md | mlxk-embed {EMBEDDER} --resume first > /dev/null && "
        f"mlxk-embed {EMBEDDER} --resume second < first"
    )
    for texts in (["A cat.", "A dog.", "A cow."], ["A cat."], ["A cat.", "A hen."]):
        (tmp_path / "a.md").write_text("\n\n".join(texts))
        assert real_served.pipeline(command).status == 0
        assert [text.strip() for _, text in answers(tmp_path / "second")] == texts


@pytest.mark.parametrize("ids", [(1, "1"), ("a.png", "./a.png")])
def test_two_spellings_of_an_id_leave_one_answer(served, babbler, tmp_path, ids):
    for id, prompt in zip(ids, ("old", "new"), strict=True):
        job = {"id": id, "prompt": prompt}
        assert served("gen", babbler, "--max-tokens", 1, "--resume", "out", stdin=[job]).ok
    assert [id for id, _ in answers(tmp_path / "out")] == [ids[1]]


def test_a_subfolder_that_was_once_indexed_alone_leaves_with_its_files(real_served, tmp_path):
    (tmp_path / "n/sub").mkdir(parents=True)
    (tmp_path / "n/sub/b.md").write_text("Banana")
    index = f"mlxk-embed {EMBEDDER} --resume index"
    real_served.pipeline(f"mlxk-split n/sub | {index}; mv n/sub n/new; mlxk-split n | {index}")
    assert answers(tmp_path / "index") == [("n/new/b.md#1", "Banana")]


def test_a_result_that_moves_upstream_has_one_answer_downstream(served, babbler, tmp_path):
    gen = f"mlxk-gen {babbler} --choices a"
    for lines in ("cat dog hen", "dog hen"):
        first = f"printf '%s\\n' {lines} | {gen} --input lines --resume first > /dev/null"
        assert served.pipeline(f"{first} && {gen} --resume second < first").status == 0
    stored = [record["data"] for record in saved(tmp_path / "second")]
    assert [data["id"] for data in stored] == [1, 2]


def test_a_reused_result_gets_the_new_fields_from_upstream(served, babbler, tmp_path):
    gen = ("gen", babbler, "--choices", "a")
    first = served(*gen, stdin=[{"prompt": "q"}]).one
    served(*gen, "--resume", "out", stdin=[first])
    before = (tmp_path / "out").read_bytes()
    served(*gen, "--resume", "out", stdin=[first | {"timing": {}}])
    assert (tmp_path / "out").read_bytes() == before
    assert served(*gen, "--resume", "out", stdin=[first | {"probability": 0.5}]).records == []
    assert [r["data"]["input"]["probability"] for r in saved(tmp_path / "out")] == [0.5]


def test_a_job_that_now_fails_upstream_loses_its_answer_downstream(served, babbler, tmp_path):
    gen = f"mlxk-gen {babbler} --max-tokens 1"
    jobs = [{"id": "a", "prompt": "a"}, {"id": "b", "prompt": "b"}]
    assert served.pipeline(f"{gen} | {gen} Again --resume out", stdin=jobs).status == 0
    assert served.pipeline(f"{gen} | {gen} Again --resume out", [jobs[0], {"id": "b"}]).status == 1
    assert [record["status"] for record in saved(tmp_path / "out")] == ["success", "error"]
    assert [id for id, _ in answers(tmp_path / "out.old")] == ["b"]


def test_answers_past_the_end_of_an_input_without_ids_are_warned_of(served, babbler):
    command = ["gen", babbler, "--input", "lines", "--choices", "x,y", "--resume", "out"]
    assert served(*command, stdin="a\nb\nc\n").stderr == ""
    assert "this input does not have: 1" in served(*command, stdin="a\nedited\n").stderr
    assert "this input does not have: 3" in served(*command).stderr
    chain = f"mlxk-gen {babbler} --input lines --choices x,y | mlxk-gen {babbler} --choices x"
    assert served.pipeline(f"{chain} --resume second >/dev/null", "a\nb\n").stderr == ""
    assert "does not have: 1" in served.pipeline(f"{chain} --resume second", "a\n").stderr
    ranked = [{"id": n, "text": "q", "rank": n, "score": 0.5} for n in (1, 2)]
    command = ["gen", babbler, "--choices", "x", "--resume", "third"]
    assert served(*command, stdin=ranked).stderr == ""
    assert "does not have: 1" in served(*command, stdin=ranked[:1]).stderr


def test_two_results_for_a_job_outside_the_input_are_warned_of(served, babbler, tmp_path):
    command = ["gen", babbler, "--max-tokens", 1]
    both = [{"id": "a", "prompt": "old"}, {"id": "a", "prompt": "new"}]
    (tmp_path / "out").write_bytes(served(*command, stdin=both).stdout)
    command += ["--resume", "out"]
    assert "repeat an id" in served(*command, stdin=[{"id": "b", "prompt": "q"}]).stderr
    assert "repeat an id" not in served(*command, stdin=both[1:]).stderr


def test_the_passages_of_a_renamed_folder_are_warned_of(real_served, tmp_path):
    (tmp_path / "before").mkdir()
    (tmp_path / "before" / "a.txt").write_text("one")
    index = f"mlxk-embed {EMBEDDER} --resume out >/dev/null"
    assert real_served.pipeline(f"mlxk-split before | {index}").stderr == ""
    ran = real_served.pipeline(f"mv before after && mlxk-split after | {index}")
    assert "before, which is gone" in ran.stderr
    assert "after" not in real_served.pipeline(f"mlxk-split after/* | {index}").stderr
    ran = real_served.pipeline(f"mv after later && mlxk-split later/* | {index}")
    assert "after, which is gone" in ran.stderr


@pytest.mark.parametrize("names", [("d", "link"), ("link/a.txt", "d/a.txt")])
def test_a_folder_is_the_same_through_a_link(real_served, tmp_path, names):
    (tmp_path / "d").mkdir()
    (tmp_path / "link").symlink_to("d")
    for name, text in zip(names, ("Monday", "Friday"), strict=True):
        (tmp_path / "d/a.txt").write_text(text)
        assert real_served.pipeline(f"mlxk-split {name} | mlxk-embed {EMBEDDER} --resume out").ok
    assert [record["data"]["text"] for record in saved(tmp_path / "out")] == ["Friday"]


def test_a_split_that_is_cut_off_in_a_file_takes_nothing_out(real_served, tmp_path):
    (tmp_path / "d").mkdir()
    for name in "ab":
        (tmp_path / "d" / name).write_text("A cat. A dog.")
    passages = real_served("split", "d", "--tokens", 4).records
    assert len(real_served("embed", EMBEDDER, "--resume", "out", stdin=passages).ok) == 4
    ran = real_served("embed", EMBEDDER, "--resume", "out", stdin=passages[:1])
    assert (len(saved(tmp_path / "out")), "as if it was cut off" in ran.stderr) == (4, True)
    vectors = saved(tmp_path / "out")
    assert real_served("embed", EMBEDDER, "--resume", "next", stdin=vectors).stderr == ""
    assert (
        "but not in it: 2"
        in real_served("embed", EMBEDDER, "--resume", "next", stdin=vectors[:2]).stderr
    )


def test_passages_of_piped_text_are_not_taken_for_those_of_deleted_files(real_served, tmp_path):
    (tmp_path / "a.txt").write_text("A bird.")
    piped = [[{"id": "monday", "text": "A cat."}], "A cow.", [{"id": "tuesday", "text": "A dog."}]]
    runs = [real_served("split", stdin=text) for text in piped] + [real_served("split", "a.txt")]
    for passages in runs:
        assert (
            real_served("embed", EMBEDDER, "--resume", "out", stdin=passages.records).stderr == ""
        )
    ids = {record["data"]["id"] for record in saved(tmp_path / "out")}
    assert ids == {"monday#1", "stdin#1", "tuesday#1", "a.txt#1"}


def test_passages_that_are_split_again_still_follow_their_files(real_served, tmp_path):
    def index():
        passages = real_served("split", "--tokens", 5, "doc").records
        again = real_served("split", stdin=passages).records
        assert real_served("embed", EMBEDDER, "--resume", "out", stdin=again).status == 0
        return [record["data"]["id"] for record in saved(tmp_path / "out")]

    (tmp_path / "doc").mkdir()
    (tmp_path / "doc/a.txt").write_text("One one one.\n\nTwo two two.\n")
    (tmp_path / "doc/b.txt").write_text("A cat.")
    assert index() == ["doc/a.txt#1#1", "doc/a.txt#2#1", "doc/b.txt#1#1"]
    (tmp_path / "doc/a.txt").write_text("One one one.\n")
    (tmp_path / "doc/b.txt").unlink()
    assert index() == ["doc/a.txt#1#1"]


def test_a_field_added_to_a_result_is_current_after_a_resume(served, babbler, tmp_path):
    command = ["gen", babbler, "--choices", "a,b"]
    first = served(*command, stdin=[{"id": "x", "prompt": "q"}]).one
    for gold in "ab":
        served(*command, "--resume", "out", stdin=[first | {"gold": gold}])
    assert [record["data"]["input"]["gold"] for record in saved(tmp_path / "out")] == ["b"]


def test_passages_of_records_past_the_end_of_an_input_without_ids_are_warned_of(real_served):
    for texts in (["One.", "Two."], ["One."]):
        passages = real_served("split", stdin=[{"text": text} for text in texts]).records
        ran = real_served("embed", EMBEDDER, "--resume", "out", stdin=passages)
    assert "numbered jobs that this input does not have: 1" in ran.stderr


def test_an_edit_of_a_cached_model_makes_its_results_out_of_date(real_home, mlxk):
    folder = real_models.folder(EMBEDDER)
    paths = (path for path in folder.rglob("*") if path.is_file())
    files = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
    pooling = caches.add(mlxk.cache, "t/m", files, days_old=1) / "1_Pooling/config.json"
    command = ["embed", "t/m", "A cat", "--resume", "out"]
    before = mlxk(*command).one["embedding"]
    assert mlxk(*command).ok == []
    (pooling.parents[1] / "sentence_bert_config.json").unlink()
    assert len(mlxk(*command).ok) == 1
    modes = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    pooling.write_text(json.dumps(json.loads(pooling.read_text()) | modes))
    assert mlxk(*command).one["embedding"] != before


def test_results_from_before_a_model_was_replaced_are_warned_of(mlxk, tmp_path):
    def warning(*ids):
        jobs = [{"id": id, "text": "q"} for id in ids]
        return mlxk("gen", model, "--choices", "a,b", "--resume", "out", stdin=jobs).stderr

    model = tiny.scripted_model(tmp_path / "m", [["q", "a"]])
    assert warning("x") == warning("y") == ""
    os.utime(model / "model.safetensors", (0, 0))
    assert "from before the model was edited, replaced or repaired: 2;" in warning("z")
    shutil.copytree(model, twin := tmp_path / "twin")  # It has the same sizes and times.
    shutil.rmtree(model)
    model.symlink_to(twin)
    assert "replaced or repaired: 3;" in warning("w")


@pytest.mark.parametrize("end", ["", "\n"])
def test_other_json_that_begins_like_a_record_is_never_taken_for_a_torn_one(mlxk, end):
    (mine := mlxk.home / "reply.json").write_text(text := '{"status":"success","count":42}' + end)
    error = mlxk("embed", "m", "--resume", mine, stdin="a").error
    assert ("is no record" in error["message"], mine.read_text()) == (True, text)


@pytest.mark.parametrize("fault", [('"text":"a"', '"text":""mine""'), ("\n", "")])
def test_a_broken_line_is_told_and_set_aside(served, babbler, tmp_path, fault):
    command, out = ["gen", babbler, "--choices", "a", "--resume", "out"], tmp_path / "out"
    jobs = [{"id": id, "prompt": "q"} for id in "xyz"]
    served(*command, stdin=jobs)
    out.write_text(broken := out.read_text().replace(*fault, 1))
    assert "line 1 of out is not one whole record" in served(*command, stdin=jobs).stderr
    assert [record["data"]["id"] for record in saved(out)] == [*"xyz"]
    assert (tmp_path / "out.old").read_text() == broken.splitlines(keepends=True)[0]
    out.write_text(json.dumps(saved(out)[0], indent=2))
    assert "jq -c" in served(*command, stdin=jobs).error["message"]


def test_results_for_positions_are_warned_of_once_the_input_has_ids(served, babbler):
    command = ["gen", babbler, "--choices", "a,b", "--resume", "out"]
    assert served(*command, stdin=[{"text": "q"}]).stderr == ""
    assert "for numbered jobs that" in served(*command, stdin=[{"id": "x", "text": "q"}]).stderr


def test_a_file_that_failed_stays_on_record_until_it_is_tried_again(real_served, tmp_path):
    def errors(path):
        passages = real_served("split", path).records
        real_served("embed", EMBEDDER, "--resume", "out", stdin=passages)
        return [r["error"]["file"] for r in saved(tmp_path / "out") if r["error"]]

    (tmp_path / "bad.txt").write_bytes(b"%PDF-1.4 junk")
    (tmp_path / "good.txt").write_text("A cat.")
    assert errors("bad.txt") == errors("good.txt") == errors("bad.txt") == ["bad.txt"]
    (tmp_path / "bad.txt").write_text("A dog.")
    assert errors("bad.txt") == []


def test_results_of_another_model_or_tool_that_stay_are_warned_of(real_served, babbler):
    def warning(id, *command):
        return real_served(*command, "--resume", "out", stdin=[{"id": id, "text": "q"}]).stderr

    gen = ["gen", "--choices", "a,b"]
    assert warning("x", *gen, babbler) == warning("y", *gen, babbler) == ""
    assert ": 2; the first is from mlxk-gen with babbler" in warning("z", *gen, CHAT)
    assert f"not from mlxk-embed with {EMBEDDER}@" in warning("x", "embed", EMBEDDER)


def test_a_recording_is_known_by_its_name_further_down_a_chain(served, babbler, tmp_path):
    command = ["gen", babbler, "--choices", "a"]
    for file in ("a.wav", "b.wav"):
        heard = {"id": 1, "model": "m", "hash": None, "text": file, "file": file, "input": {}}
        last = served(*command, "--resume", "out", stdin=served(*command, stdin=[heard]).stdout)
    assert (len(saved(tmp_path / "out")), last.stderr) == (2, "")


def test_passages_of_segments_follow_their_recording(real_served, tmp_path):
    def index(file, *starts):
        segment = {"id": 1, "file": file, "text": "Hi.", "fingerprint": "f"}
        passages = real_served("split", stdin=[segment | {"start": s} for s in starts]).records
        real_served("embed", EMBEDDER, "--resume", "out", stdin=passages)
        return {record["data"]["id"] for record in saved(tmp_path / "out")}

    index("a.wav", 0.5, 3.5)
    assert index("b.wav", 1.5) == {"a.wav@0.5#1", "a.wav@3.5#1", "b.wav@1.5#1"}
    assert index("a.wav", 2.5) == {"a.wav@2.5#1", "b.wav@1.5#1"}


@pytest.fixture
def index_docs(real_served, tmp_path):
    (tmp_path / "d/sub").mkdir(parents=True)
    for name in ("d/a.txt", "d/sub/b.txt"):
        (tmp_path / name).write_text("A cat.")

    def index(*operands):
        passages = real_served("split", *operands).records
        return real_served("embed", EMBEDDER, "--resume", "out", stdin=passages).stderr

    return index


@pytest.mark.parametrize("part", ["d/sub", "d/sub/b.txt"])
def test_an_excluded_file_that_was_indexed_another_way_is_warned_of(index_docs, part):
    assert index_docs(part) == ""
    assert "sub/b.txt, and they stay" in index_docs("d", "--exclude", "b.txt")


def test_the_last_file_of_a_folder_is_not_lost_in_silence(index_docs, tmp_path):
    assert index_docs("d/a.txt", "d/sub/b.txt") == ""
    (tmp_path / "d/sub/b.txt").unlink()
    assert "sub/b.txt, and they stay" in index_docs("d/a.txt")


def test_the_segments_of_a_recording_repeat_no_id(real_served):
    segment = {"id": 1, "model": "m", "hash": None, "text": "Hi.", "input": {}}
    for file in ("a.wav", "b.wav"):
        data = [segment | {"file": file, "fingerprint": file, "start": s} for s in (0.0, 2.5)]
        heard = [
            {"status": "success", "command": "transcribe", "data": d, "error": None} for d in data
        ]
        ran = real_served("embed", EMBEDDER, "--resume", "out", stdin=heard)
        assert (len(ran.ok), ran.stderr) == (2, "")
