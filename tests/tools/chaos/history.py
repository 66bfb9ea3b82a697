"""Made-up ledgers, for the tests of the judge."""

import itertools

from tests.tools.chaos.judge import judge
from tests.tools.chaos.ledger import Cancellation, Ledger, tick_label
from tests.tools.chaos.timeline import Fault, Timeline

OPTIONS = ("group", "after", "expires_at", "expires_in")


def id_of(label):
    return f"plain.token-{label}"


class History:
    """A ledger whose calls are about one subject and its job "a", unless they say otherwise."""

    def __init__(self):
        self.ledger, self._faults, self._names = Ledger(), [], map(str, itertools.count())
        self.left = []

    def call(self, verb, at, due=0, *, label="a", how="commit", outcome="pending", **details):
        name, add = f"producer-{next(self._names)}", self.ledger.add
        add("request", at, request=name)
        add(
            "call",
            at,
            call=name,
            request=name,
            verb=verb,
            labels={details.get("subject", "subject"): label},
            due=due,
            keyed=details.get("keyed", True),
            task="atomic" if details.get("atomic") else details.get("task", "plain"),
            in_transaction=how != "direct",
            **{name: details[name] for name in OPTIONS if name in details},
        )
        add("return", at, call=name, outcome=outcome, job_ids={label: id_of(label)})
        if how == "commit":
            self.ledger.marks.add(name)
        if not details.get("killed"):
            add("response", at + 0.01, request=name, accepted=0, error=details.get("error"))

    def job(self, label, at=0, due=0, **details):
        """Enqueues a job of a subject of its own."""
        self.call("enqueue", at, due, label=label, subject=label, **details)

    def run(self, at, label="a", job_id=None, finish=True, seconds=0):
        self.ledger.add("start", at, label=label, job_id=job_id or id_of(label))
        if finish:
            self.ledger.add("finish", at + seconds, label=label, began=at)

    def change(self, verb, at, version="v1", *, first=None, commits=True, overlap=True, key="k"):
        """Changes the row of a schedule that ticks each 10 s, from 10 s on unless `first` says."""
        call = f"producer-{next(self._names)}"
        first_tick = (at + 10 if first is None else first) * 1000
        row = {"version": version, "first_tick": first_tick, "every": 10_000, "overlap": overlap}
        self.ledger.add("change", at + 0.01, key=key, call=call, verb=verb, began=at, **row)
        if commits:
            self.ledger.marks.add(call)

    def tick(self, *ticks, version="v1", late=0.1, key="k", queue="plain", **details):
        for tick in ticks:
            label = tick_label(key, tick * 1000)
            self.ledger.add("row tick", tick + late, key=key, tick=tick * 1000, version=version)
            self.run(tick + late, label, **{"job_id": f"{queue}.token-{label}", **details})

    def cancel_ticks(self, *ticks, at, queue="plain"):
        """Gives their jobs records that say that they were cancelled."""
        cancelled = self.ledger.cancelled_ticks.setdefault("k", {})
        cancelled |= {tick * 1000: Cancellation(queue, at) for tick in ticks}

    def backlog(self, tick, until, queue="plain"):
        """Another schedule has one tick, whose job starts late."""
        self.change("repeat", tick - 10, "other", key="other")
        self.change("cancel", tick + 1, "other", key="other")
        self.tick(tick, version="other", key="other", late=until - tick, queue=queue)

    def die(self, error, label="a"):
        self.ledger.add("dead", 0, job_id=id_of(label), error=error)

    def effect(self, follow_up_id=""):
        self.ledger.effects.append(("a", follow_up_id))

    def fault(self, kind, began, ended):
        self._faults.append(Fault(kind, began, ended))

    @property
    def verdict(self):
        return judge(self.ledger, Timeline(self._faults), self.left)

    @property
    def failed(self):
        return self.verdict.failed
