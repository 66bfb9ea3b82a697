"""Ways to see what a queue holds."""

from django_delayq import get_queue
from django_delayq.broker import Inspection, get_server
from django_delayq.core.options.related_object import label_of

BASE = "delayq:{default}:"


def ids(jobs):
    return [job.id for job in jobs]


def listed(state, queue="default"):
    return list(get_queue(queue).jobs(state))


def jobs_about(instance, queue="default"):
    return Inspection(get_server(), queue).about(label_of(instance), 100)


def depths(queue="default"):
    """The depths that are not zero."""
    stats = get_queue(queue).stats()
    states = ("scheduled", "waiting", "ready", "running", "dead")
    return {state: getattr(stats, state) for state in states if getattr(stats, state)}


def drain(worker):
    """Claim until Redis says that nothing more is due."""
    jobs = []
    while True:
        exchanged = worker.claims.exchange(100)
        jobs += exchanged.jobs
        if exchanged.wait != 0:
            return jobs


def lasting_keys(client):
    """The keys without a time to live, besides those that every queue has."""
    keys = {key.decode() for key in client.scan_iter("delayq:*") if client.ttl(key) == -1}
    # A rate's window stays until a worker deletes it.
    names = {key.partition("}:")[2] for key in keys if "}:starts:" not in key}
    sizes = {"jobs": client.hlen, "keys": client.hlen}
    if client.hexists(BASE + "meta", "sealed"):
        names -= {name for name, size in sizes.items() if size(BASE + name) == 1}
    return names - {"meta", "events", "deliveries", "leases", "lanes"}


def commands_run(client):
    """How often Redis has run each command, inside scripts too."""
    stats = client.info("commandstats")
    return {name.removeprefix("cmdstat_"): counts["calls"] for name, counts in stats.items()}
