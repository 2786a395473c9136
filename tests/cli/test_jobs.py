"""Tables, files and joined records as jobs, and input that is not what it is taken for."""

import json

import pytest


@pytest.fixture
def gen(served, babbler):
    return lambda *args, stdin=b"": served("gen", babbler, "--max-tokens", 12, *args, stdin=stdin)


def texts(ran):
    return [answer["text"] for answer in ran.data]


def test_a_row_is_a_job_whose_cells_are_never_settings(gen):
    table = 'id;Why not?;temperature\r\n007;"a\r\nb";mild\r\n;c;\r\nx;;hot\r\n'
    ran = gen("--input", "csv", "--template", "{Why not?}", "--resume", "out", stdin=table)
    assert texts(ran) == texts(gen(stdin=[{"prompt": "a\nb"}, {"prompt": "c"}]))
    assert [answer["id"] for answer in ran.data] == ["007", 2]
    assert ran.data[0]["input"] == {"Why not?": "a\nb", "temperature": "mild"}
    assert (ran.error["id"], ran.error["input"]["temperature"]) == ("x", "hot")
    again = gen("--input", "csv", "--template", "{Why not?}", "--resume", "out", stdin=table)
    assert (again.data, again.error["id"]) == ([], "x")


@pytest.mark.parametrize(("flags", "hint"), [(["Say"], "sum"), (["--template", "{Body}"], "body")])
def test_a_table_without_the_column_fails_once_and_lists_its_columns(gen, flags, hint):
    ran = gen("--input", "csv", *flags, stdin="id,subject,body,sum\n1,a,b,1\n2,c,d,2\n")
    assert "id, subject, body" in ran.error["message"]
    assert f"'{{{hint}}}'" in ran.error["message"]


def test_a_file_is_a_job_and_runs_again_when_it_changes(gen, tmp_path):
    (tmp_path / "a b.txt").write_bytes(b"\xef\xbb\xbfone\r\n")
    (tmp_path / "c\nd").write_text("two")
    (tmp_path / "e.JPG").write_bytes(b"\xff\xd8\xff")
    flags = ["Say", "--input", "files", "--resume", "out"]
    ran = gen(*flags, stdin="a b.txt\0c\nd\0missing\0e.JPG\0")
    assert texts(ran) == texts(gen("Say", "--input", "lines", stdin="one\rtwo\r"))
    assert [answer["id"] for answer in ran.data] == ["a b.txt", "c\nd"]
    assert [error["id"] for error in ran.errors] == ["missing", "e.JPG"]
    assert "cannot see images" in ran.errors[1]["message"]
    assert gen(*flags, stdin="a b.txt\r\n").ok == []
    (tmp_path / "a b.txt").write_text("two")
    again = gen("Say", "--input", "files", "--choices", "a", stdin="a b.txt")
    assert (len(again.ok), again.stderr) == (1, "")
    assert gen(*flags, stdin="a b.txt").one["text"] == ran.data[1]["text"]


@pytest.mark.parametrize(
    "flags", [["--template", "{file}: {text}"], ["--join", "--template", "A {text}"]]
)
def test_a_template_does_not_hide_that_a_file_is_empty(gen, tmp_path, flags):
    (tmp_path / "a.md").touch()
    ran = gen("--input", "files", *flags, "--choices", "a", stdin="a.md")
    assert (len(ran.ok), ran.stderr.count("job a.md: the file has no text")) == (1, 1)


def test_names_of_files_are_warned_of_once(gen, tmp_path):
    (tmp_path / "a.jpg").touch()
    ran = gen("Caption", "--input", "lines", stdin="a.jpg\na.jpg\n")
    assert (len(ran.ok), ran.stderr.count("--input files")) == (2, 1)


def test_join_makes_one_job_of_labelled_texts(gen):
    records = [{"id": "a.md#1", "text": "one"}, {"text": "two", "file": "b.wav"}]
    answer = gen("--join", "Merge", "--resume", "out", stdin=records).one
    written = gen("Merge\n\n[a.md#1]\none\n\n[2: b.wav]\ntwo").one
    assert (answer["text"], answer["usage"]) == (written["text"], written["usage"])
    assert answer["input"] == {"ids": ["a.md#1", 2]}
    assert gen("--join", "Merge", "--resume", "out", stdin=records).ok == []
    records[0]["text"] = "new"
    assert len(gen("--join", "Merge", "--resume", "out", stdin=records).ok) == 1


def test_join_gives_no_answer_after_an_error_or_for_nothing(gen):
    upstream = {"status": "error", "command": "split", "data": None, "error": {"type": "io_error"}}
    jobs = [{"text": "a"}, upstream, {"no": "text"}, {"text": "b", "images": ["b.png"]}]
    ran = gen("--join", "Merge", stdin=jobs)
    assert (ran.status, ran.data, ran.records[0]) == (1, [], upstream)
    assert "3 of 4" in ran.errors[-1]["message"]
    assert gen("--join", "Merge").ok == []


def test_integers_above_64_bits_stay_exact(gen):
    jobs = [{"id": 2**64 + n, "order": {"number": -(2**70) - 1}} for n in (1, 2)]
    flags = ["--template", "{order}", "--resume", "out"]
    answer = gen(*flags, stdin=json.dumps(jobs[0], indent=1)).one
    assert (answer["id"], answer["input"]["order"]) == (2**64 + 1, jobs[0]["order"])
    assert gen(*flags, stdin=jobs).one["id"] == 2**64 + 2


@pytest.mark.parametrize("tool", ["gen", "embed"])
@pytest.mark.parametrize(
    ("stdin", "remedy"),
    [
        (b"%PDF-1.4\n1 0 obj\n\xe2\xe3", "mlxk-split"),
        (b"\xff\xd8\xff\xe0\0\x10JFIF", "--image"),
        ("text\nmore".encode("utf-16"), "iconv"),
        (b'{\n  "name": "package"\n}\n', "--input text"),
    ],
)
def test_what_is_no_job_names_its_own_remedy(mlxk, tool, stdin, remedy):
    message = mlxk(tool, "m", stdin=stdin).error["message"]
    assert remedy in message
    assert ("iconv" in message) == (remedy == "iconv")


def test_what_the_model_does_not_get_is_warned_of_once(gen, tmp_path):
    (tmp_path / "a.jpg").touch()
    table = "text,photo\nCaption,a.jpg\nCaption,a.jpg\n"
    unseen = gen("Say {photo}", "--input", "csv", "--reasoning-effort", "high", stdin=table)
    for warning in ('the image in "photo"', "gets {photo} as it is", "did not reason"):
        assert unseen.stderr.count(warning) == 1
    flags = ["--input", "csv", "--template", "{id}: {text}", "--choices", "a", "--no-job-options"]
    blank = gen(*flags, stdin=table + ",12\n,13\n")
    assert len(blank.ok) == 4
    for id, warning in zip((3, 4), blank.stderr.splitlines(), strict=True):
        assert f"job {id}: the template's fields are all blank" in warning


def test_a_job_without_text_or_with_a_flag_of_the_run_is_warned_of(gen):
    jobs = [{"id": 1, "text": "Buy", "adapter": "./mine"}, {"id": 2}, {"id": 3}]
    ran = gen("Is it spam?", "--choices", "a", stdin=jobs)
    adapter, bare = ran.stderr.splitlines()
    assert (len(ran.ok), '"adapter" is taken as data' in adapter) == (3, True)
    assert "job 2: PROMPT is answered alone" in bare


@pytest.mark.parametrize("text", ["", " ", None, "Fine"])
def test_a_prompt_whose_text_is_empty_is_warned_of(gen, text):
    ran = gen(stdin=[{"prompt": "Is it good?", "text": text}])
    assert (len(ran.ok), '"text" is empty' in ran.stderr) == (1, text != "Fine")


def test_files_inside_a_message_are_refused(gen):
    turns = [{"role": "user", "content": "What?", key: ["a.png"]} for key in ("images", "audio")]
    ran = gen(stdin=[{"messages": [turn]} for turn in turns])
    assert ["beside its messages" in error["message"] for error in ran.errors] == [True, True]


def test_text_that_a_message_holds_beside_its_content_is_refused(gen):
    extras = ({"text": "A note"}, {"files": ["a.txt"]}, {"text": "What?"})
    ran = gen(stdin=[{"messages": [{"role": "user", "content": "What?"} | e]} for e in extras])
    assert [e["id"] for e in ran.errors if 'only its "content"' in e["message"]] == [1, 2]


def test_what_a_template_or_join_leaves_out_is_told(gen, tmp_path):
    (tmp_path / "a.txt").write_text("Notes")
    job = {"q": "Who?", "messages": [{"role": "user", "content": "I am Bo."}]}
    assert 'not the job\'s "messages"' in gen("--template", "{q}", stdin=[job]).stderr
    assert "no {text}" in gen("--input", "files", "--template", "{file}", stdin="a.txt").stderr
    assert "only a file's name" in gen("--template", "{f}", stdin=[{"f": "a.txt"}]).stderr
    assert "jobs: system" in gen("--join", "Q", stdin=[{"text": "a", "system": "Be curt"}]).stderr
    ran = gen("--join", "Q", stdin=[{"text": "a", "audio": ["a.wav"]}])
    assert (ran.data, "the job's audio" in ran.errors[0]["message"]) == ([], True)


def test_an_answer_that_was_cut_off_is_warned_of_down_the_chain(gen):
    cut = gen("Say", "-n", "--max-tokens", 1).stdout
    assert "may be incomplete: 1" in gen("--join", "Merge", stdin=cut).stderr


def test_the_first_row_with_too_few_cells_is_named(gen):
    ran = gen("--input", "csv", stdin="id,text,note\n1,a,\n2,b\n3,c\n")
    assert (len(ran.ok), ran.stderr.count("too few cells")) == (3, 1)
    assert "line 3 has too few cells" in ran.stderr


def test_a_header_that_reorders_the_columns_is_warned_of(gen):
    ran = gen("--input", "csv", stdin="id,text\n1,a\nid,text\n2,b\ntext,id\nc,3\n")
    assert [data["id"] for data in ran.ok] == ["1", "2", "3"]
    assert ran.stderr.count("is taken as a header") == ran.stderr.count("line 5 is taken") == 1


def test_a_field_of_the_earlier_job_is_pointed_to(gen):
    records = gen(stdin=[{"prompt": "q", "title": "t"}]).records
    assert "write {input.title}" in gen("--template", "{title}", stdin=records).error["message"]


def test_a_setting_in_another_spelling_is_warned_of(gen):
    others = {"maxTokens": 1, "top-p": 1, "Schema": {}, "choice": "a", "no_chat_template": True}
    ran = gen(stdin=[{"prompt": "q", "no_reasoning": True} | others])
    for meant in ("max_tokens", "top_p", "schema", "choices", "raw", "no_think"):
        assert f'is no setting; that is "{meant}"' in ran.stderr


def test_a_closed_stdin_and_an_empty_file_name_are_named(mlxk, babbler):
    assert "stdin cannot be read" in mlxk.pipeline(f"mlxk-gen {babbler} Say <&-").error["message"]
    assert "name is empty" in mlxk("ls", "--keep", "").error["message"]


def test_a_file_that_a_question_names_is_warned_of_unless_a_text_comes_with_it(gen, tmp_path):
    (tmp_path / "m.c").touch()
    assert "only the name of ./m.c" in gen("What is in ./m.c?", "-n").stderr
    assert "only the name" not in gen("What is in ./m.c?", stdin="int i;").stderr


@pytest.mark.parametrize("name", ["“my talk.wav”", "a.wav's start", "a.wav:12"])
def test_a_recording_in_a_question_is_pointed_to_its_tool(gen, tmp_path, name):
    (tmp_path / "my talk.wav").touch()
    (tmp_path / "a.wav").touch()
    assert ".wav; use mlxk-transcribe" in gen(f"What is said in {name}?", "-n").stderr


def test_names_of_files_in_another_folder_or_as_the_system_prompt_are_warned_of(gen):
    ran = gen("Summarise", "--system", "rules.txt", stdin="a.txt\nb.md\n")
    assert ran.stderr.count("a file's name only") == 2


@pytest.mark.parametrize(
    ("text", "is_warned"),
    [
        *[("d\nd/a.md\n", True), ("a.bmp\nmy b.BMP\nold\n", True), ("d/", True), ("d", False)],
        *[("m.c n.c\n", True), ("m.c, n.c", True), ('["m.c","n.c"]', True), ("See m.c", False)],
    ],
)
def test_listings_with_folders_and_spaces_are_warned_of(gen, tmp_path, text, is_warned):
    (tmp_path / "d").mkdir()
    (tmp_path / "m.c").touch()
    (tmp_path / "n.c").touch()
    assert ("a file's name only" in gen("Summarise", stdin=text).stderr) == is_warned


def test_a_field_that_asks_for_something_and_is_not_used_is_warned_of_once(gen):
    turns = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "q"}]
    unused = {"prompt": "p", "text": "x", "system": "Be long", "model": "other", "n": 3}
    unused |= {"response_format": {"type": "json_object"}, "max_completion_tokens": 9}
    unused |= {"parallel_tool_calls": False, "reasoning": {"effort": "none"}, "format": "json"}
    ran = gen(stdin=[{"messages": turns} | unused] * 2)
    assert len(ran.ok) == 2
    assert [ran.stderr.count(f'"{name}"') for name in unused] == [1] * len(unused)
    harmless = {"prompt": "q", "system": "Be brief", "n": 1, "format": "pdf"}
    repeated = gen(stdin=[{"messages": turns} | harmless])
    assert (len(repeated.ok), '"' in repeated.stderr) == (1, False)


def test_an_empty_file_on_stdin_is_warned_of(served, babbler):
    ran = served.pipeline(f": > empty; mlxk-gen {babbler} q --max-tokens 1 < empty")
    assert (len(ran.ok), "stdin was empty" in ran.stderr) == (1, True)


def test_a_data_sets_field_with_the_name_of_a_setting_stays_data(gen):
    data = {"logprobs": [-0.1], "reasoning_effort": "hard", "tool_choice": 2, "audio": [0.5]}
    ran = gen(stdin=[{"prompt": "q"} | data, {"prompt": "q", "logprobs": True}, {"prompt": "q"}])
    assert (len(ran.ok), len(set(texts(ran))), ran.stderr.count("is taken as data")) == (3, 1, 4)
    assert ran.data[0]["input"] == {"prompt": "q"} | data


def test_a_field_beside_a_records_data_is_warned_of_once(gen):
    records = [record | {"max_tokens": 1} for record in gen(stdin=[{"prompt": "q"}] * 2).records]
    assert gen("Again", stdin=records).stderr.count(".max_tokens is left out") == 1


@pytest.mark.parametrize(
    "flags",
    [["--system", "For {id}"], ["For {who}", "--template", "{text}"], ["For {who}", "--join"]],
)
def test_braces_that_are_not_filled_in_are_warned_of(gen, flags):
    assert "as it is" in gen(*flags, stdin=[{"id": "a", "who": "Bo", "text": "q"}]).stderr


@pytest.mark.parametrize(
    ("form", "jobs", "count"),
    [
        ("csv", "id,text\n,a\n1,b\n,c\n", 1),
        ("csv", 'id,text\n2,a\n3,"b"c\n', 1),
        ("records", [{"id": 2, "text": "a"}, {"id": None, "text": "b"}], 1),
        ("csv", "text\na\nb\n", 0),
    ],
)
def test_a_position_among_ids_that_are_numbers_is_warned_of_once(gen, form, jobs, count):
    assert gen("--input", form, stdin=jobs).stderr.count("gets its position") == count


def test_a_text_that_a_repeated_flag_replaces_is_warned_of(gen):
    ran = gen("-n", "-p", "one", "-p", "two", "--max-tokens", 1, "--system", "s", "--system", "s")
    assert ran.stderr.count("more than once") == ran.stderr.count("-p is given") == 1


@pytest.mark.parametrize("value", [["a.jpg"], {"photo": "a.jpg"}])
def test_an_image_that_is_named_deep_in_a_field_is_told_to_be_unseen(gen, tmp_path, value):
    (tmp_path / "a.jpg").touch()
    assert 'the image in "meta"' in gen(stdin=[{"text": "Caption", "meta": value}]).stderr


def test_join_tells_of_an_empty_text_and_of_what_it_leaves_out(gen):
    ran = gen(
        "--join", "Merge", stdin=[{"text": "", "tool_calls": [{"name": "w"}], "context": "x"}]
    )
    assert "job 1: its text is empty" in ran.stderr
    assert "leaves out these fields of its jobs: context, tool_calls" in ran.stderr


def test_a_field_of_a_message_that_the_model_does_not_get_is_told(gen):
    turn = {"role": "user", "content": "Which code?", "id": "m1", "refusal": None}
    others = [{"context": "4711"}, {"context": "4712"}, {"documents": ["4711"]}]
    ran = gen(stdin=[{"messages": [turn | other]} for other in others])
    assert (len(ran.data), 'cannot hold "documents"' in ran.error["message"]) == (2, True)
    assert ran.stderr.count("get a message's") == ran.stderr.count('message\'s "context"') == 1


@pytest.mark.parametrize("field", ["image", "image_url", "content"])
def test_a_text_part_cannot_hold_other_content(gen, field):
    turn = {"role": "user", "content": [{"type": "text", "text": "Which?", field: "x"}]}
    assert f'cannot hold "{field}"' in gen(stdin=[{"messages": [turn]}]).error["message"]


@pytest.mark.parametrize("form", ["text", "lines"])
def test_records_that_are_read_as_text_are_warned_of(gen, form):
    failed = gen(stdin=[{}, {}]).stdout
    assert gen("--input", form, stdin=failed).stderr.count("stdin holds records") == 1


@pytest.mark.parametrize("nothing", ["[]\n", "null\n", '\x1e{"prompt":"q"}\n'])
def test_what_jq_writes_that_is_no_job_is_warned_of(gen, nothing):
    assert "looks like JSON" in gen(stdin=nothing).stderr


@pytest.mark.parametrize("line", ["--choices a b", "--choices a,b c,d", "--system Be terse"])
def test_half_of_an_unquoted_value_is_told_to_be_the_prompt(gen, line):
    flag, *words = line.split()
    assert f"'{words[1]}' is taken as the prompt" in gen(flag, *words, stdin="q").stderr
    assert "as the prompt" not in gen(flag, words[0], "Sum up", stdin="q").stderr


def test_doubled_braces_around_a_column_are_named(gen):
    ran = gen("--input", "csv", "--template", "On {{text}}", stdin="text\ncat\n")
    assert "doubled braces" in ran.error["message"]


def test_a_call_that_the_next_tool_does_not_get_is_told(gen):
    result = gen("Say", "-n").one | {"tool_calls": [{"name": "w"}]}
    assert 'does not get the job\'s "tool_calls"' in gen("Again", stdin=[result]).stderr


def test_columns_that_are_named_like_settings_are_told_to_be_data(gen):
    table = "text,system,max_tokens,stop\na,Be curt,1,\nb,Be kind,2,\n"
    assert gen("--input", "csv", stdin=table).stderr.count("only data: system, max_tokens;") == 1
    assert "only data" not in gen("--input", "csv", "--no-job-options", stdin=table).stderr


def test_every_idle_keyword_of_a_schema_is_named(gen):
    schemas = [{"enum": [1], "contentEncoding": "base64"}, {"enum": [1], "minumum": 5, "max": 9}]
    ran = gen(stdin=[{"text": "q", "schema": schema} for schema in schemas])
    assert [ran.stderr.count(f'"{word}" in') for word in ("contentEncoding", "minumum", "max")] == [
        1,
        1,
        1,
    ]


@pytest.mark.parametrize("flag", ["--stop", "--template"])
def test_a_backslash_and_an_n_are_told_from_a_line_break(gen, flag):
    assert f"{flag} gets \\n as two" in gen(flag, "{text}\\n", stdin=[{"text": "q"}]).stderr
    assert "as two" not in gen(flag, "{text}\n", stdin=[{"text": "q"}]).stderr


def test_a_table_that_is_read_as_one_text_is_pointed_to_its_flag(gen):
    table = "id,text\n1,good\n2,bad\n"
    assert "add --input csv" in gen("--template", "{text}?", stdin=table).stderr
    assert "--input csv" not in gen("--input", "text", stdin=table).stderr


def test_a_field_in_the_choices_is_not_taken_literally_in_silence(gen):
    ran = gen("--template", "{a} or b?", "--choices", "{a},b", stdin=[{"a": "x"}])
    assert "only --template is filled in" in ran.stderr


@pytest.mark.parametrize("header", ["prompt,Text", "Prompt,text"])
def test_a_half_of_the_job_in_another_case_is_named(gen, header):
    assert "the model does not get" in gen("--input", "csv", stdin=f"{header}\na,b\n").stderr


@pytest.mark.parametrize(
    ("field", "warning"),
    [
        ({"context": "It rained."}, 'does not get "context"'),
        ({"history": [["Hi", "Hello"]]}, 'does not get "history"'),
        ({"Messages": [{"role": "user", "content": "Hi"}]}, 'call it "messages"'),
        ({"messages": [{"role": r, "content": "Q: Why?"} for r in ("user", "assistant")]}, "turn"),
        ({"question": "Why?", "input": ""}, None),
    ],
)
def test_a_part_of_the_question_that_the_model_misses_is_named(gen, field, warning):
    stderr = gen("--choices", "a,b", stdin=[{"prompt": "Q: Why?", **field}]).stderr
    assert warning in stderr if warning else not stderr


def test_a_jobs_choices_in_one_string_are_warned_of(gen):
    assert "only one choice" in gen(stdin=[{"prompt": "q", "choices": ["a,b"]}]).stderr


def test_a_template_that_leaves_out_the_only_text_is_warned_of(gen):
    assert "text is unread" in gen("--template", "Sum {id}", stdin="hello").stderr
    job = {"text": "hello", "lang": "German"}
    assert "text is unread" in gen("--template", "In {lang}: {{text}}", stdin=[job]).stderr


def test_two_tools_of_one_name_are_refused(gen):
    tools = [{"function": {"name": "f", "description": text}} for text in "ab"]
    assert "two tools" in gen(stdin=[{"prompt": "q", "tools": tools}]).error["message"]


def test_joined_names_of_files_are_warned_of(gen):
    assert "only the name of a file" in gen("--join", "Sum", stdin="a.txt\nb.txt\n").stderr


def test_the_answer_null_is_in_json(gen):
    assert gen(stdin=[{"prompt": "q", "schema": {"type": "null"}}]).one["json"] is None


@pytest.mark.parametrize(
    ("properties", "warning"),
    [
        ({"age": {"type": "integer", "enum": [20, "30"]}}, 'value "30" is never given'),
        ({"ages": {"items": {"type": "string", "const": 3}}}, "value 3 is never given"),
        ({"age": {"minimum": 50, "maximum": 10}}, "minimum 50 and maximum 10"),
        ({"age": {"exclusiveMinimum": 5, "maximum": 5}}, "exclusiveMinimum 5 and maximum 5"),
        ({"additionalProperties": False}, '"additionalProperties" in the schema is not enforced'),
        ({"age": {"minimum": 0, "exclusiveMinimum": True, "maximum": 1}}, ""),
        ({"age": {"enum": [1, "a", None], "minimum": 1, "maximum": 1}}, ""),
    ],
)
def test_an_optional_part_that_nothing_fits_is_warned_of(gen, properties, warning):
    schema = {"properties": properties, "const": {}}
    ran = gen(stdin=[{"prompt": "q", "schema": schema, "max_tokens": 9}])
    assert ran.one["json"] == {}
    assert warning in ran.stderr if warning else not ran.stderr


def test_a_schema_with_a_key_twice_is_refused(mlxk):
    (mlxk.home / "s.json").write_text('{"required": ["a"], "required": ["b"]}')
    assert "required has two values" in mlxk("gen", "t/m", "Hi", "--schema", "s.json").stderr


def test_names_from_find_print0_are_pointed_to_their_flag(gen, tmp_path):
    (tmp_path / "a.txt").touch()
    assert "--input files" in gen(stdin="a.txt\0").error["message"]
    (tmp_path / "a").touch()
    assert "UTF-16" in gen(stdin="a".encode("utf-16-le")).error["message"]


@pytest.mark.parametrize(
    ("table", "warning"),
    [
        ("text\na\ntext\nb\n", "line 3 repeats the column's name"),
        ('id,text\n1,"he said\n2,more\n3,it is 5"\n', "lines 2-4 look like separate rows"),
        ('id,text\n1,"Hello, you\nthere"\n', ""),
    ],
)
def test_rows_that_may_be_something_else_are_told(gen, table, warning):
    ran = gen("--input", "csv", "--choices", "a,b", stdin=table)
    assert warning in ran.stderr if warning else ran.stderr == ""


@pytest.mark.parametrize("name", ["file", "path"])
def test_a_file_that_a_job_only_names_is_told_to_be_unread(gen, tmp_path, name):
    (tmp_path / "a.txt").touch()
    assert f'does not get its "{name}"' in gen(stdin=[{"prompt": "Sum up", name: "a.txt"}]).stderr


def test_a_format_of_a_number_and_a_prompt_beside_a_template_are_warned_of(gen):
    schema = {"type": "integer", "format": "int32", "const": 1}
    assert '"format" in the schema is not' in gen(stdin=[{"prompt": "q", "schema": schema}]).stderr
    ran = gen("--template", "T {text}", stdin=[{"text": "a", "prompt": "Translate"}])
    assert 'not the job\'s "prompt"' in ran.stderr


def test_a_table_of_one_line_is_warned_of(gen):
    ran = gen("--input", "csv", "--template", "{body}", stdin="1,My invoice\n")
    assert (ran.ok, "taken for the header" in ran.stderr) == ([], True)
