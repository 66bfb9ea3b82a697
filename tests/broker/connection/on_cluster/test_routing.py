import signal
from contextlib import contextmanager

import pytest
from django.core.checks import run_checks

from django_delayq import BrokerError, BrokerUnavailable, get_queue
from django_delayq.broker import Claims, Client, Leases, get_server
from tests.broker.connection.load import Load
from tests.broker.looking import BASE, depths, drain, ids
from tests.db.helpers import relay_all
from tests.project.tasks import cancel_unpaid, echo, mark_mail
from tests.support.claiming import HandWorker
from tests.support.servers import HOST, free_port
from tests.support.waiting import wait_for
from tests.worker.helpers import wait_for_record

with_databases = pytest.mark.django_db(transaction=True)


@pytest.fixture
def cluster(redis_server):
    """Puts back the slots that the test has moved."""
    homes = dict(redis_server.homes)
    yield redis_server
    for queue, home in homes.items():
        if redis_server.homes[queue] is not home:
            with redis_server.moving(queue, home):
                pass


@contextmanager
def frozen(node):
    node.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        node.process.send_signal(signal.SIGCONT)


def test_each_queue_lives_whole_on_the_node_that_has_its_slot(cluster, client):
    for task in (echo, mark_mail, cancel_unpaid):
        task.using(key=1, delay=0).enqueue(1)
        assert len(HandWorker(task.queue).run_all()) == 1

    for queue, node in cluster.homes.items():
        assert {key.split(b":")[1].decode() for key in node.client.scan_iter()} == {f"{{{queue}}}"}


def test_further_seeds_stand_in_for_the_urls_node(cluster, client, configure):
    configure(URL=f"redis://{HOST}:{free_port()}")
    with pytest.raises(BrokerUnavailable, match="cannot be reached"):
        echo.enqueue()

    configure(CLUSTER=[f"{HOST}:{cluster.homes['mail'].port}"])
    assert echo.enqueue().state == "ready"


def test_a_cluster_that_is_taken_for_one_server_says_which_setting_is_missing(client, configure):
    configure(CLUSTER=False)

    with pytest.raises(BrokerError, match=r'Set DELAYQ\["CLUSTER"\] to True'):
        mark_mail.enqueue(1)


def test_one_server_that_is_taken_for_a_cluster_says_so(shared_redis, client, configure):
    configure(URL=shared_redis.url)

    with pytest.raises(BrokerError, match=r'no Redis Cluster. Remove DELAYQ\["CLUSTER"\]'):
        echo.enqueue()


def test_the_deploy_check_looks_at_every_node(cluster):
    node = cluster.homes["orders"].client
    node.config_set("maxmemory-policy", "allkeys-lru")
    try:
        found = run_checks(tags=["delayq"], include_deployment_checks=True)
    finally:
        node.config_set("maxmemory-policy", "noeviction")

    assert sorted(message.id for message in found) == ["delayq.W002", "delayq.W003"]


def test_no_script_runs_on_a_queue_that_is_half_moved(cluster, worker):
    jobs = echo.enqueue_many([(1,), (2,)])

    with cluster.moving("default", cluster.homes["mail"]) as move:
        # A claim would now take the jobs for lost.
        move(BASE + "jobs")
        with pytest.raises(BrokerUnavailable, match="moving the queue"):
            worker.claim()
        move(BASE + "meta")
        with pytest.raises(BrokerUnavailable, match="moving the queue"):
            echo.enqueue(3)
        assert mark_mail.enqueue(1).state == "ready"

    assert ids(drain(worker)) == ids(jobs)


@with_databases
def test_what_is_enqueued_during_a_move_waits_in_the_outbox(cluster):
    echo.enqueue()
    with cluster.moving("default", cluster.homes["mail"]):
        job = echo.enqueue()
        assert job.state == "pending"
        assert not get_server().breaker.is_open("mail")

    relay_all()
    wait_for(lambda: not get_server().breaker.is_open("default"))
    assert (job.state, depths()) == ("ready", {"ready": 2})


def test_a_clearance_ends_when_its_queue_moves_to_a_node_that_is_connected_already(cluster, client):
    link = Client(get_server(), "guarded")
    claims = Claims(link, "default", 15, has_barrier=True)
    link.command("mail", "PING")
    claims.exchange(0)
    claims.permit = claims.required_permit
    echo.enqueue()

    with cluster.moving("default", cluster.homes["mail"]):
        pass

    assert claims.exchange(1).jobs == []
    claims.permit = claims.required_permit
    assert claims.exchange(1).jobs


def test_a_clearance_ends_with_an_outage_that_broke_no_connection(cluster, client):
    claims = Claims(Client(get_server(), "guarded"), "default", 15, has_barrier=True)
    claims.exchange(0)
    claims.permit = claims.required_permit
    node = cluster.homes["default"].client

    node.config_set("min-replicas-to-write", 1)
    try:
        with pytest.raises(BrokerUnavailable, match="NOREPLICAS"):
            claims.exchange(1)
    finally:
        node.config_set("min-replicas-to-write", 0)

    assert not claims.may_claim


def test_a_silent_node_is_waited_for_once_and_holds_up_no_other(cluster, client, configure):
    configure(URL=f"{cluster.url}?socket_timeout=1")
    mail = get_queue("mail")
    mail.stats()

    with frozen(cluster.homes["mail"]):
        with pytest.raises(BrokerUnavailable, match="did not answer in time"):
            mail.stats()
        with pytest.raises(BrokerUnavailable, match=r"The node \S+ does not answer"):
            mail.stats()
        assert echo.enqueue().state == "ready"

    def answers():
        try:
            return mail.stats()
        except BrokerUnavailable:
            return None

    wait_for(answers)


@with_databases
def test_slots_move_under_load_and_every_job_runs_once(cluster, workers, journal):
    workers(2)
    nodes = dict(cluster.homes)

    with Load(journal) as load:
        load.wait_until_served()
        for queue, target in [("default", "mail"), ("orders", "default"), ("mail", "orders")]:
            with cluster.moving(queue, nodes[target]) as move:
                move(f"delayq:{{{queue}}}:jobs")
                load.wait_for_checkouts(4)
            load.wait_until_served()

    assert load.judge() == 0


@with_databases
def test_a_worker_starts_and_serves_the_other_queues_while_a_node_hangs(
    cluster, configure, manage, journal
):
    configure(URL=f"{cluster.homes['mail'].url}?socket_timeout=1", LEASE=60)

    with frozen(cluster.homes["default"]):
        manage("runqueue").wait_for_output("Cannot serve the queue default")
        job = mark_mail.enqueue(1)
        wait_for_record(job, "succeeded")
        assert cluster.homes["mail"].client.pubsub_numsub("delayq:{mail}:work")[0][1] == 1


def test_renewing_leases_does_not_wait_long_for_a_silent_node(cluster, configure):
    configure(URL=f"{cluster.url}?socket_timeout=600", LEASE=1.5)
    leases = Leases(get_server(), "mail")

    with frozen(cluster.homes["mail"]), pytest.raises(BrokerUnavailable, match="in time"):
        leases.renew([])
