"""The README's quickstart works as it is written, in a new environment and a new project."""

import re
import sqlite3
from contextlib import closing

from tests.manual import pages
from tests.manual.newcomer import Newcomer
from tests.support.servers import RedisServer
from tests.support.waiting import wait_for

PASSED = re.compile(r"^Ran 1 test .*\n\nOK$", re.MULTILINE)


def test_the_quickstart_needs_no_server_and_then_fires_a_timer_on_a_worker(tmp_path):
    *setup, printed, test_file, test = pages.blocks(pages.section(pages.README, "Quickstart"))
    settings, start, log = pages.blocks(pages.section(pages.README, "Add Redis and a worker"))
    checkout, runqueue = start.text.splitlines()

    with RedisServer() as redis:
        user = Newcomer(tmp_path, redis.port)
        for block in setup:
            assert "redis://" not in block.text
            if block.language == "python":
                user.save(block.text)
            else:
                outputs = [user.type(line) for line in block.text.splitlines()]
        assert outputs[-1] == printed.text
        user.save(test_file.text)
        assert PASSED.search(user.type(test.text))

        user.save(settings.text)
        user.type(checkout)
        assert statuses(user) == ["cancelled", "unpaid"]
        with user.running(runqueue) as output:
            wait_for(lambda: alike(log.text) in alike(output()), timeout=60, message=output)
        assert statuses(user) == ["cancelled", "cancelled"]

        connections = connections_to(redis)
        assert PASSED.search(user.type(test.text))
        assert connections_to(redis) == connections


def alike(log):
    """Without what differs from run to run: a job's token, and its duration."""
    return re.sub(r"\b[0-9a-v]{20}\b|after [\d.,]+ m?s", "", log)


def statuses(user):
    with closing(sqlite3.connect(user.folder / "db.sqlite3")) as database:
        return [status for (status,) in database.execute("SELECT status FROM shop_order")]


def connections_to(redis):
    return redis.client.info("stats")["total_connections_received"]
