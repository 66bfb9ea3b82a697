"""Replays and discards dead letters for a user, and says what came of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from django.contrib.messages import ERROR, SUCCESS, WARNING
from django.utils.translation import gettext, ngettext

from ..core import fields
from ..core.job import Outcome, StoredJob
from ..engine import dead_letters
from . import sources

_NAMED_REFUSALS = 3


@dataclass(slots=True)
class BulkResult:
    """Its actions take jobs of one queue, and return those that they have changed."""

    user: str
    replayed: int = 0
    discarded: int = 0
    gone: int = 0
    malformed: int = 0
    expired: int = 0
    refused: int = 0
    first_refused: list[StoredJob] = field(default_factory=list)

    def replay(self, jobs: Sequence[StoredJob]) -> Sequence[StoredJob]:
        replayed, now = [], sources.now()
        in_time = [job for job in jobs if not _would_expire(job, now)]
        self.expired += len(jobs) - len(in_time)
        outcomes = dead_letters.replay(jobs[0].queue, in_time, self.user)
        for job, outcome in zip(in_time, outcomes, strict=True):
            if dead_letters.is_accepted(outcome):
                replayed.append(job)
            elif outcome is dead_letters.ReplayRefusal.MALFORMED:
                self.malformed += 1
            elif outcome is Outcome.NOT_FOUND:
                self.gone += 1
            else:
                self.refused += 1
                if self.refused <= _NAMED_REFUSALS:
                    self.first_refused.append(job)
        self.replayed += len(replayed)
        return replayed

    def discard(self, jobs: Sequence[StoredJob]) -> Sequence[StoredJob]:
        versions = {job.token: job.version for job in jobs}
        outcomes = dead_letters.discard(jobs[0].queue, versions, self.user)
        by_token = dict(zip(versions, outcomes, strict=True))
        discarded = [job for job in jobs if dead_letters.is_accepted(by_token[job.token])]
        self.discarded += len(discarded)
        self.gone += len(jobs) - len(discarded)
        return discarded

    def messages(self) -> Iterator[tuple[int, str]]:
        if count := self.replayed:
            text = ngettext("Replayed %(n)d dead letter.", "Replayed %(n)d dead letters.", count)
            yield SUCCESS, text % {"n": count}
        if count := self.discarded:
            text = ngettext("Discarded %(n)d dead letter.", "Discarded %(n)d dead letters.", count)
            yield SUCCESS, text % {"n": count}
        if count := self.gone:
            text = ngettext(
                "%(n)d job had already been replayed or discarded.",
                "%(n)d jobs had already been replayed or discarded.",
                count,
            )
            yield WARNING, text % {"n": count}
        if count := self.malformed:
            text = ngettext(
                "%(n)d entry is malformed and cannot be replayed. Discard it.",
                "%(n)d entries are malformed and cannot be replayed. Discard them.",
                count,
            )
            yield WARNING, text % {"n": count}
        if count := self.expired:
            text = ngettext(
                "%(n)d job was not replayed, because its expiry time has passed. Discard it.",
                "%(n)d jobs were not replayed, because their expiry time has passed. Discard them.",
                count,
            )
            yield WARNING, text % {"n": count}
        for job in self.first_refused:
            text = gettext(
                "Job %(id)s was not replayed, because another job of %(task)s now has its key "
                "“%(key)s”. Cancel that job, or discard this one."
            )
            yield ERROR, text % {"id": job.id, "task": job.task, "key": job.key}
        if count := self.refused - len(self.first_refused):
            text = ngettext(
                "%(n)d more job was not replayed, because its key is taken.",
                "%(n)d more jobs were not replayed, because their keys are taken.",
                count,
            )
            yield ERROR, text % {"n": count}


def _would_expire(job: StoredJob, now: int) -> bool:
    """A replay would end it for good without running it. A duration counts anew from then."""
    expires = job.get(fields.EXPIRES_AT)
    return not job.has(fields.EXPIRES_IN) and expires is not None and expires < now
