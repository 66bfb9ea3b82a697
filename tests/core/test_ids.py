import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from django_delayq.core import ids


def test_tokens_ascend_even_when_the_clock_steps_back(monkeypatch):
    tokens = [ids.new_token() for _ in range(2000)]
    earlier = time.time_ns() - 30 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: earlier)
    tokens += [ids.new_token() for _ in range(2000)]

    assert tokens == sorted(set(tokens))


def test_tokens_do_not_stay_in_a_future_that_the_clock_has_left(monkeypatch):
    for millis in (5 * 10**12, 10**12):
        monkeypatch.setattr(time, "time_ns", lambda millis=millis: millis * 10**6)
        assert ids.created_millis(ids.new_token()) == millis


def test_threads_never_get_the_same_token():
    with ThreadPoolExecutor(4) as pool:
        batches = list(pool.map(lambda _: [ids.new_token() for _ in range(3000)], range(4)))

    assert len(set().union(*batches)) == 12_000


def test_a_token_tells_when_it_was_made():
    before = time.time_ns() // 10**6
    token = ids.new_token()

    assert before <= ids.created_millis(token) <= time.time_ns() // 10**6


@pytest.mark.parametrize("queue", ["default", "a.b-c_d", "q" * 40])
def test_an_id_is_short_and_leads_to_its_queue(queue):
    token = ids.new_token()
    job_id = ids.join(queue, token)

    assert len(job_id) < 64
    assert ids.split(job_id) == (queue, token)


@pytest.mark.parametrize(
    "text", [None, 7, "", "default", "0" * 20, f"a{{b}}.{'0' * 20}", f"default.{'0' * 20}\n"]
)
def test_other_text_is_no_id(text):
    assert ids.split(text) is None


def test_a_keyed_jobs_token_shares_its_keys_group_and_still_ascends():
    keys = [str(number) for number in range(1000)]
    tokens = [ids.new_token(ids.partition_of_key(key)) for key in keys]

    assert list(map(ids.partition_of_token, tokens)) == list(map(ids.partition_of_key, keys))
    assert tokens == sorted(tokens)
    assert len(set(map(ids.partition_of_token, tokens))) > 990


def test_tokens_that_are_made_together_ascend_and_share_a_group():
    before, tokens, after = ids.new_token(), ids.new_tokens(3000), ids.new_token()

    assert [before, *tokens, after] == sorted({before, *tokens, after})
    assert len(set(map(ids.partition_of_token, tokens))) == 1


def test_tokens_of_one_millisecond_have_groups_of_their_own(monkeypatch):
    monkeypatch.setattr(time, "time_ns", lambda: 10**18)

    assert len({ids.partition_of_token(ids.new_token()) for _ in range(2000)}) == 2000
