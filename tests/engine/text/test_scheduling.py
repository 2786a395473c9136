"""The engine is fair to its streams, keeps their prefixes, and gets over a lack of memory."""

from support.engines import answers, counted_engine, finish, request, texts


def test_streams_go_on_and_short_prompts_pass_while_a_long_prompt_is_read(babbler):
    engine, _ = counted_engine(babbler, prefill_seconds=0)
    engine.submit(0, request("stream", max_tokens=200))
    while not engine.step():
        pass
    engine.submit(1, long := request("x" * 3000, max_tokens=2))
    engine.step()
    engine.submit(2, request("short", max_tokens=1))
    steps = []
    while not steps or 1 not in steps[-1]:
        steps.append(dict(engine.step()))
    assert len(steps) > 10
    assert all(0 in events for events in steps)
    assert any(2 in events for events in steps[:-3])
    assert finish(engine, 1)[0].text == texts(counted_engine(babbler)[0], [long])[0]


def test_a_cancelled_prompt_is_read_no_further(babbler):
    engine, counted = counted_engine(babbler, prefill_seconds=0, prefix_bytes=0, proven=True)
    engine.submit(0, request("stream", max_tokens=30))
    engine.submit(1, request("x" * 3000))
    while counted.tokens < 500:
        engine.step()
    engine.cancel(1)
    assert finish(engine, 1)[0].completion_tokens == 30
    assert counted.tokens < 600


def test_the_next_step_is_queued_before_this_one_is_read_though_jobs_wait(babbler):
    engine, counted = counted_engine(babbler, width=2, proven=True, prefill_seconds=60)
    for key in range(4):
        engine.submit(key, request(f"job {key}"))
    engine.step()
    assert counted.passes[-2:] == [(2, 1), (2, 1)]


def converse(engine, count, turns):
    """Each round's completions of conversations that are batched together."""
    histories = [[f"{number}" * 100] for number in range(count)]
    for turn in range(turns):
        yield (results := answers(engine, [request(*history) for history in histories]))
        for history, result in zip(histories, results, strict=True):
            history += [result.text, f"and {turn}?"]


def test_batched_conversations_each_read_only_their_new_tokens(babbler):
    engine, counted = counted_engine(babbler)
    first, *later = converse(engine, 6, 3)
    assert max(result.cached_tokens for result in first) < 5
    assert all(r.prompt_tokens - r.cached_tokens < 20 for results in later for r in results)
    assert counted.tokens < 6 * 180
    *_, uncached = converse(counted_engine(babbler, prefix_bytes=0)[0], 6, 3)
    assert [result.text for result in later[-1]] == [result.text for result in uncached]
    assert {result.cached_tokens for result in uncached} == {0}


def test_a_filter_keeps_no_cache_for_each_job_of_its_batch(babbler):
    _, second = converse(counted_engine(babbler, conversations=False)[0], 6, 2)
    assert max(result.cached_tokens for result in second) < 20


def test_prefixes_stay_within_their_budget(babbler):
    token_bytes = 2 * 2 * 64 * 4
    _, second = converse(counted_engine(babbler, prefix_bytes=250 * token_bytes)[0], 6, 2)
    assert sum(result.cached_tokens > 100 for result in second) == 2


def test_a_batch_that_runs_out_of_memory_shrinks_and_gives_the_same_answers(babbler):
    requests = [request(f"job {number}", max_tokens=4 + number) for number in range(8)]
    engine, counted = counted_engine(babbler, proven=True)
    expected = texts(engine, requests)
    for key, each in enumerate(requests):
        engine.submit(key, each)
    engine.step()
    counted.most_rows = 3
    assert [result.text for result in finish(engine, 8)] == expected


def test_a_job_that_does_not_fit_alone_fails_and_the_engine_goes_on(babbler):
    engine, counted = counted_engine(babbler, proven=True)
    counted.most_rows = 0
    failures = answers(engine, [request("a"), request("b")])
    assert [failure.type for failure in failures] == ["insufficient_memory"] * 2
    counted.most_rows = 2
    assert all(texts(engine, [request("a"), request("b")]))
    assert counted.passes[-1] == (2, 1)


def test_a_prompt_of_one_token_shares_the_batch(babbler):
    requests = [request("<s>", raw=True), request("a longer one"), request("<s>", raw=True)]
    engine, counted = counted_engine(babbler, proven=True, prefill_seconds=60)
    assert texts(engine, requests) == texts(counted_engine(babbler, width=1)[0], requests)
    assert counted.passes[-1] == (3, 1)
