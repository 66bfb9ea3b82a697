import signal

import pytest

from tests.broker.connection.cluster import Cluster
from tests.broker.connection.load import Load
from tests.broker.connection.replication import stop_replicating
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.slow]


@pytest.mark.parametrize(
    ("queue", "end"),
    [("default", signal.SIGKILL), ("orders", signal.SIGSTOP)],
    ids=["kill", "hang"],
)
def test_a_failover_under_load_that_loses_writes_loses_no_committed_job(
    settings, manage, journal, queue, end
):
    with Cluster(node_timeout=2) as cluster:
        primary, replica = cluster.homes[queue], cluster.add_replica(queue)
        settings.DELAYQ = {"URL": f"{cluster.url}?socket_timeout=2", "CLUSTER": True, "LEASE": 3}
        workers = [manage("runqueue") for _ in range(2)]

        with Load(journal) as load:
            load.wait_until_served()
            stop_replicating(primary)
            load.wait_for_checkouts(20)
            load.wait_until_served()
            primary.process.send_signal(end)
            wait_for(lambda: replica.client.info("replication")["role"] == "master", 60)
            load.wait_until_served()

        load.judge()
        assert any(f"lost its last writes to the queue {queue}" in w.output for w in workers)
