"""The requests that are measured, and what each must show."""

from datetime import timedelta
from typing import NamedTuple

from django.utils import timezone

from django_delayq.admin import paging
from django_delayq.broker import Listing, get_server, jobs_of
from django_delayq.core.job import State
from django_delayq.models import JobRecord
from tests.tools.benchmarks.pages import live_jobs, past_jobs, shop

_ADMIN = "/admin/django_delayq"
OVERVIEW = f"{_ADMIN}/queuelist/"
JOBS = f"{_ADMIN}/joblist/"
DEAD_LETTERS = f"{_ADMIN}/deadletterlist/"
REPLAY = f"{DEAD_LETTERS}replay/"
DISCARD = f"{DEAD_LETTERS}discard/"
RECORDS = f"{_ADMIN}/jobrecord/"

_DEEP = "First page"
_NONE = "No record was found."


class Visit(NamedTuple):
    """`rows` counts the jobs that the page links to. The page must also have the text `shows`."""

    label: str
    url: str
    fields: dict
    shows: str
    rows: int = paging.SIZE
    method: str = "get"


def of_redis(client, size):
    """Deep pages lie nine tenths of the way down their list."""
    timer, key = shop.cancel_unpaid, shop.FIRST_ORDER + size.timers - 1
    timers = _cursor(client, [timer.queue], "scheduled:0", 0.9)
    dead = _cursor(client, [shop.send_webhook.queue, shop.charge.queue, "mail"], "dead", 0.1)
    ready = paging.to_text({"mail/ready:0": (size.ready * 0.9, b"")})
    large, small = {"group": live_jobs.LARGE_GROUP}, {"group": live_jobs.SMALL_GROUP}
    running = live_jobs.WORKERS * live_jobs.THREADS

    def question(label, fields, text):
        return Visit(label, REPLAY, {"all": 1, **fields}, text, 10, "post")

    def job_page(label, job_id, text, rows=0):
        return Visit(label, f"{RECORDS}{job_id}/change/", {}, text, rows)

    def first(state):
        return next(jobs_of(Listing(get_server(), shop.send_receipt.queue).in_state(state)))

    last_timer, waiting = timer.by_key(key).info().id, first(State.WAITING)
    cancel = f"{JOBS}{last_timer}/cancel/"

    return [
        Visit("jobs, scheduled", JOBS, {}, f"of {size.timers:,}."),
        Visit("jobs, scheduled, deep", JOBS, {"after": timers}, _DEEP),
        Visit("jobs, waiting", JOBS, {"state": "waiting"}, f"of {size.waiting:,}."),
        Visit("jobs, ready", JOBS, {"state": "ready"}, f"of {size.ready - running:,}."),
        Visit("jobs, ready, deep", JOBS, {"state": "ready", "after": ready}, _DEEP),
        Visit("jobs, running", JOBS, {"state": "running"}, f"of {running}."),
        Visit("jobs, pending", JOBS, {"state": "pending"}, shop.charge.name),
        Visit("jobs, by key", JOBS, {"q": key}, f"order_id={key}", 1),
        job_page("a timer's page", last_timer, "it is not due until"),
        job_page("a ready job's page", first(State.READY).id, "are busy with"),
        job_page("a waiting job's page", waiting.id, "waits for its prerequisite", 1),
        Visit("cancel, the question", cancel, {}, "It will never run.", 0),
        Visit("dead letters", DEAD_LETTERS, {}, f"of {size.dead:,}."),
        Visit("dead letters, deep", DEAD_LETTERS, {"after": dead}, _DEEP),
        Visit("dead letters, largest group", DEAD_LETTERS, large, "TimeoutError"),
        Visit("dead letters, smallest group", DEAD_LETTERS, small, f"of {live_jobs.FEW}."),
        question("replay all, the question", {}, f"Replay {size.dead:,} dead letters?"),
        question("replay a group, the question", large, "<dd>TimeoutError</dd>"),
        Visit("discard all, the question", DISCARD, {"all": 1}, f"{size.dead:,} dead", 10, "post"),
        Visit("workers", f"{_ADMIN}/workerlist/", {}, "Alive", running),
    ]


def of_records(size, dead_letter):
    """Those that read the records, alone or beside Redis."""
    by_age = JobRecord.objects.order_by("enqueued_at")
    oldest, deep = by_age[0], by_age[size.records // 10]
    after = f"{deep.enqueued_at.isoformat()} {deep.pk}"
    day = (timezone.now() - timedelta(past_jobs.DAYS - 3)).date().isoformat()
    week, about = (timezone.now() - timedelta(6)).date().isoformat(), shop.label(shop.FIRST_ORDER)
    incident = {"from": day, "to": day}
    order = f"/admin/project/effect/{shop.FIRST_ORDER}/change/"
    receipt, webhook, timer = shop.send_receipt, shop.send_webhook, shop.cancel_unpaid

    def records(label, shows, rows=paging.SIZE, **fields):
        return Visit(f"records, {label}", RECORDS, fields, shows, rows)

    def failed(label, shows, rows=paging.SIZE, **fields):
        return Visit(f"failed, {label}", RECORDS, {"time": "failed", **fields}, shows, rows)

    def cell(task):
        return f">{task.name}<span"

    return [
        Visit("overview, hour", OVERVIEW, {}, f"<b>{size.timers:,}</b>", 5),
        Visit("overview, day", OVERVIEW, {"period": "day"}, f"<b>{size.dead:,}</b>", 5),
        Visit("schedules", f"{_ADMIN}/schedulelist/", {}, "30 2 * * *", 1),
        Visit("a dead letter's page", f"{RECORDS}{dead_letter}/change/", {}, "attempt 5 on", 0),
        Visit("an old job's page", f"{RECORDS}{oldest.pk}/change/", {}, shop.LONE_COUPON, 0),
        # Four old records, a timer and two dead letters.
        Visit("an order's page", order, {}, dead_letter, 7),
        records("first page", dead_letter),
        records("deep", by_age[size.records // 10 - 1].pk, after=after),
        records("common state", "delayq-succeeded", state="succeeded"),
        records("common state, deep", _DEEP, state="succeeded", after=after),
        records("common state, but not of late", "delayq-dead", state="dead"),
        records("rare state", "delayq-expired", state=past_jobs.RARE_STATE),
        records("common queue", cell(timer), queue=timer.queue),
        records("rare queue", cell(shop.close_books), queue=past_jobs.RARE_QUEUE),
        records("common task", cell(receipt), task=receipt.name),
        records("rare task", cell(past_jobs.RARE_TASK), task=past_jobs.RARE_TASK.name),
        records("task that often dies", cell(webhook), task=webhook.name, state="dead"),
        records("task that seldom dies", cell(receipt), task=receipt.name, state="dead"),
        records("queue with few deaths", cell(receipt), queue=receipt.queue, state="dead"),
        records("task that never dies", _NONE, 0, task=timer.name, state="dead"),
        records("task in its queue", cell(receipt), task=receipt.name, queue=receipt.queue),
        records("task in another queue", _NONE, 0, task=receipt.name, queue=timer.queue),
        records("past 7 days", dead_letter, **{"from": week}),
        records("one old day", f">{day}<", **incident),
        records("since an old day", dead_letter, **{"from": day}),
        records("one old day of a task", f">{day}<", task=webhook.name, **incident),
        records("by id", cell(past_jobs.RARE_TASK), 1, q=oldest.pk),
        records("by object", oldest.pk, 5, about=about),
        records("by id and state", oldest.pk, 1, q=oldest.pk, state="succeeded"),
        records("by object and more", oldest.pk, 1, about=about, queue="mail", state="succeeded"),
        failed("at any time", dead_letter),
        failed("deep", _DEEP, after=f"{deep.enqueued_at.isoformat()} 1"),
        failed("past 7 days, of a task", "delayq-succeeded", task=webhook.name, **{"from": week}),
        failed("a day when nearly all did", f">{day}<", **incident),
        failed("that day, of a task", cell(webhook), task=webhook.name, **incident),
        failed("that day, and still dead", "attempt 3", state="dead", **incident),
        failed("that day, a task that never did", _NONE, 0, task=timer.name, **incident),
        failed("a task that seldom does", cell(receipt), task=receipt.name),
        failed("a day when none did", _NONE, 0, **{"from": "2020-01-01", "to": "2020-01-01"}),
        failed("by id", dead_letter, 1, q=dead_letter),
        failed("by object", dead_letter, 2, about=about),
    ]


def walks_of_failures():
    """Filters that no index of the failures serves, so that they cost what a search does."""
    day = (timezone.now() - timedelta(past_jobs.DAYS - 3)).date().isoformat()
    incident = {"time": "failed", "from": day, "to": day}
    filters = {
        "a common word": ({"q": "spring"}, paging.SIZE),
        "no match": ({"q": "xylophone"}, 0),
        "a state that none has": ({"state": past_jobs.RARE_STATE}, 0),
        "a queue that none has": ({"queue": past_jobs.RARE_QUEUE}, 0),
    }
    return [
        Visit(f"failed that day, {what}", RECORDS, incident | fields, "", rows)
        for what, (fields, rows) in filters.items()
    ]


def without_redis(dead_letter):
    """Those that list from the records and the outbox while Redis is down."""
    order = f"/admin/project/effect/{shop.FIRST_ORDER}/change/"
    return [
        Visit("Redis down: jobs, scheduled", JOBS, {}, "As last recorded"),
        Visit("Redis down: jobs, pending", JOBS, {"state": "pending"}, "May have reached Redis"),
        Visit("Redis down: dead letters", DEAD_LETTERS, {}, dead_letter),
        Visit("Redis down: an order's page", order, {}, "As last recorded", 5),
    ]


def searches(name, url, **fields):
    """`rows` is the least that all the requests of one search must find together."""
    key = str(shop.FIRST_ORDER)
    words = [
        ("a common word", "spring", paging.SIZE),
        ("one job, the last reached", shop.LONE_COUPON, 1),
        (f"part of keys, {key}", key, 1),
        ("a word only in tracebacks", "httpclient", 0),
        ("no match", "xylophone", 0),
    ]
    return [Visit(f"{name}, {what}", url, {"q": q, **fields}, "", rows) for what, q, rows in words]


def _cursor(client, queues, zset, share):
    """The same time in each queue: that of the job which is so far into the first one's zset."""
    key = get_server().key(queues[0], zset)
    rank = int(client.zcard(key) * share)
    [(member, score)] = client.zrange(key, rank, rank, withscores=True)
    return paging.to_text({f"{queue}/{zset}": (score, member) for queue in queues})
