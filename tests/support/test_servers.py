"""What the other tests take for granted of their servers."""

import socket

import pytest

from tests.project.models import Effect
from tests.support.servers import HOST, MySQLServer, PostgresServer, RedisServer


@pytest.mark.parametrize(
    "kind",
    [
        RedisServer,
        pytest.param(PostgresServer, marks=pytest.mark.postgres),
        pytest.param(MySQLServer, marks=pytest.mark.mysql),
    ],
)
def test_a_server_that_loses_its_port_to_another_takes_a_new_one(kind, request):
    rival = {RedisServer: "shared_redis", PostgresServer: "postgres_server"}
    taken = request.getfixturevalue(rival.get(kind, "mysql_server")).port
    server = kind()
    server.port = taken

    with server:
        assert server.port != taken


def test_a_restart_never_moves_a_server_away_from_its_clients():
    with RedisServer() as server:
        server.stop()

        with socket.create_server((HOST, server.port)), pytest.raises(RuntimeError, match="in use"):
            server.start()


@pytest.mark.django_db(transaction=True)
def test_another_process_can_write_the_same_effect_twice(each_database, manage):
    create = f"Effect.objects.using({each_database!r}).create(label='\\U0001f33b')"

    assert manage("shell", "--command", f"{create}; {create}").wait() == 0

    assert [effect.label for effect in Effect.objects.using(each_database)] == ["\U0001f33b"] * 2
