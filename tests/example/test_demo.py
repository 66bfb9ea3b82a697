"""Starting and stopping `make demo`."""

import socket

import pytest

from tests.example.demo import Demo
from tests.example.visitor import Visitor
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def test_ctrl_c_leaves_no_process(tmp_path):
    with Demo(tmp_path) as demo:
        demo.wait_until_ready()

        demo.press_ctrl_c()

        demo.wait_until_gone()
        assert "The demo has stopped." in demo.output
        assert "Traceback" not in demo.output


def test_sigterm_to_make_leaves_no_process_and_the_next_run_fires_the_timers(tmp_path):
    with Demo(tmp_path, order_timeout=5) as first:
        first.wait_until_ready()
        order = Visitor(first.url).reserve("sunflower")

        first.make.terminate()

        first.wait_until_gone()
        assert "The demo has stopped." in first.output

    with Demo(tmp_path, port=first.port) as second:
        second.wait_until_ready()
        visitor = Visitor(second.url)
        wait_for(lambda: visitor.status(order) == "cancelled", 30, lambda: second.output)
        assert second.password == first.password


def test_a_stop_during_start_up_leaves_no_process(tmp_path):
    with Demo(tmp_path) as demo:
        wait_for((tmp_path / "redis.log").exists, 90, lambda: demo.output)

        demo.make.terminate()

        demo.wait_until_gone()
        assert "The demo has stopped." in demo.output


def test_a_second_demo_does_not_share_the_files_of_a_running_one(tmp_path):
    with Demo(tmp_path) as first:
        wait_for((tmp_path / "redis.log").exists, 90, lambda: first.output)
        with Demo(tmp_path) as second:
            assert second.wait_until_gone() != 0
            assert "Another demo is using" in second.output


def test_a_taken_port_is_reported_with_the_fix(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        Demo(tmp_path, port=taken.getsockname()[1]) as demo,
    ):
        assert demo.wait_until_gone() != 0
        assert f"Cannot listen on port {demo.port}" in demo.output
        assert "make demo PORT=" in demo.output


@pytest.mark.parametrize(
    "variable", ["REMINDER_DELAY", "REPLAY_AFTER", "TRIAL_LENGTH", "CARD_TIMEOUT"]
)
def test_a_bad_duration_is_reported_by_its_name(tmp_path, variable):
    with Demo(tmp_path, **{variable: "1h"}) as demo:
        assert demo.wait_until_gone() != 0
        assert f"{variable} is '1h'" in demo.output


@pytest.mark.parametrize("timeout", ["soon", "0", "nan"])
def test_a_bad_order_timeout_is_reported_with_the_fix(tmp_path, timeout):
    with Demo(tmp_path, order_timeout=timeout) as demo:
        assert demo.wait_until_gone() != 0
        assert "Give a positive number of seconds" in demo.output
