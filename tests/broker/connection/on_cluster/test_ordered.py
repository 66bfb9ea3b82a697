from tests.broker.connection.on_cluster.test_routing import cluster
from tests.broker.looking import BASE, ids
from tests.db.helpers import unsent, with_databases
from tests.engine.test_ordering import task, worker
from tests.support.waiting import wait_for

__all__ = ["cluster", "task", "worker"]


@with_databases
def test_a_group_keeps_its_order_while_its_queue_moves_to_another_node(cluster, task, worker):
    with unsent():
        jobs = [task.enqueue()]
    jobs += [task.using(priority=9).enqueue(), task.using(key="a").enqueue()]
    worker.retry(*wait_for(worker.claim), delay=0.01)

    with cluster.moving("default", cluster.homes["mail"]):
        pass
    jobs.append(task.enqueue())

    assert worker.run(4) == ids(jobs)
    assert not cluster.homes["default"].client.exists(BASE + "order")
