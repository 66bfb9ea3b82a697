"""Packs chains of delivery steps into script calls that each block Redis only briefly."""

from collections.abc import Iterable, Iterator, Sequence

from ...broker import DeliveryStep, Enqueue, Restore

Chain = Sequence[DeliveryStep]

# A script's limit, in jobs. A large job counts once more for every _BYTES_PER_JOB.
_MAX_WEIGHT = 128
_BYTES_PER_JOB = 16 * 1024


def in_scripts(chains: Iterable[Chain]) -> Iterator[list[Chain]]:
    script: list[Chain] = []
    total = 0
    for chain in chains:
        for part, weight in _in_parts(chain):
            if script and total + weight > _MAX_WEIGHT:
                yield script
                script, total = [], 0
            script.append(part)
            total += weight
    if script:
        yield script


def unfinished(chain: Chain) -> Chain:
    """Flag the steps whose jobs a later script may still cancel, reschedule or replace."""
    return [step._replace(more_follow=True) for step in chain]


def _in_parts(chain: Chain) -> Iterator[tuple[Chain, int]]:
    part: list[DeliveryStep] = []
    total = 0
    for step in chain:
        weight = _weight(step)
        if total and total + weight > _MAX_WEIGHT:
            yield unfinished(part), total
            part, total = [DeliveryStep(done.name) for done in part if done.command], 0
        part.append(step)
        total += weight
    if part:
        yield part, total


def _weight(step: DeliveryStep) -> int:
    match step.command:
        case Enqueue(jobs=jobs):
            return len(jobs) + sum(len(payload) for _, payload in jobs) // _BYTES_PER_JOB
        case Restore(job=job):
            return 1 + (len(job.payload) + len(job.outcome)) // _BYTES_PER_JOB
    return 1
