"""The matrix must not report a corner as passed unless it ran on that corner's versions."""

import pytest

from tests.support import programs
from tests.tools.matrix import __main__ as command
from tests.tools.matrix import versions
from tests.tools.matrix.corners import CORNERS, Corner, name_of
from tests.tools.matrix.environments import CornerFailed, Environment


def test_each_version_that_is_not_the_corner_s_is_named():
    found = versions.in_use(CORNERS["oldest"]) | {"pytest": pytest.__version__}
    other = Corner("other", "3.2", "redis-2.8", {"django": "==1.11.*"}, without=("pytest",))

    wrong = [text.split()[0] for text in versions.mismatches(other, found)]

    assert wrong == ["python", "redis-server", "django", "pytest"]


def test_redis_does_not_pass_for_valkey_of_the_same_number():
    corner = Corner("valkey", "3.12", "valkey-8")

    assert list(versions.mismatches(corner, {"python": "3.12.1", "valkey-server": "8.1.0"})) == []
    assert list(versions.mismatches(corner, {"python": "3.12.1", "redis-server": "8.1.0"})) == [
        "valkey-server should be ==8.*, but is missing"
    ]


def test_a_corner_installs_the_extras_except_those_it_goes_without():
    oldest, newest = (set(map(name_of, CORNERS[n].requirements)) for n in ("oldest", "newest"))

    assert {"hiredis", "django-tasks"} & oldest == {"django-tasks"}
    assert {"hiredis", "django-tasks"} & newest == {"hiredis"}
    assert "django-delayq" not in oldest


def test_a_failed_corner_fails_the_run_and_the_others_still_run(monkeypatch, capsys):
    def verify(environment):
        if environment.corner.name == "oldest":
            raise CornerFailed("django should be ==5.2")
        return "its versions"

    monkeypatch.setattr(command, "set_up", lambda environments, _: dict.fromkeys(environments, ()))
    monkeypatch.setattr(Environment, "verify", verify)
    monkeypatch.setattr(Environment, "make", lambda self, *_, **__: self.corner.name == "newest")

    assert command.main(["newest"]) == 0
    assert command.main(["oldest", "newest"]) == 1
    assert command.main(["valkey", "newest"]) == 1
    summary = capsys.readouterr().out.splitlines()[-2:]
    assert [line.split()[:2] for line in summary] == [["valkey", "FAILED"], ["newest", "ok"]]


def test_an_unknown_corner_is_refused_with_the_known_ones(capsys):
    with pytest.raises(SystemExit):
        command.main(["tests/broker"])

    assert "no corner 'tests/broker'. Choose from oldest, " in capsys.readouterr().err


def test_a_misspelt_build_is_refused_instead_of_using_another(monkeypatch):
    monkeypatch.setenv(programs.REDIS_BUILD, "7.0")

    with pytest.raises(programs.ProgramUnavailable, match=r"is '7\.0'\. Write it like redis-7\.0"):
        programs.find_redis()
