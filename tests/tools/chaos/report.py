"""The table at the end of a run, and the history of the first offenders."""

from collections import Counter

from tests.tools.chaos.ledger import follow_up_label
from tests.tools.chaos.timeline import Kind
from tests.tools.chaos.verdict import Check, Count

OFFENDERS_SHOWN = 3


def table(verdict, timeline, faults=Kind, counts=Count, checks=Check):
    kinds = Counter(fault.kind for fault in timeline.faults)
    sections = {
        "Faults": {kind: kinds[kind] for kind in faults},
        "Counted": {count: verdict.counts[count] for count in counts},
        "Must be 0": {check: len(verdict.offenders[check]) for check in checks},
    }
    for title, rows in sections.items():
        yield f"\n{title}"
        for name, number in rows.items():
            yield f"  {name:<46}{number:>9,}"


def offenders(verdict, ledger, timeline, origin, most=OFFENDERS_SHOWN):
    for check in Check:
        for offender in verdict.offenders[check][:most]:
            if isinstance(offender, str):
                yield f"\n{check}: {offender}"
                continue
            yield f"\n{check}: {offender.label}, job {ledger.job_ids.get(offender.label)}"
            for time, text in _history(offender, ledger, timeline, origin):
                yield f"  {time - origin:8.3f}  {text}"


def _history(story, ledger, timeline, origin):
    lines = [(call.request.began, _describe(call, story, origin)) for call in story.calls]
    for label in (story.label, follow_up_label(story.label)):
        for time, job_id in ledger.starts.get(label, ()):
            lines.append((time, f"{label} started as {job_id}"))
    for time, results in ledger.readings.get(story.label, ()):
        lines.append((time, f"read the results {results}"))
    for label in (story.label, *story.enqueue.after):
        lines += [(span.ended, f"{label} finished") for span in ledger.finishes.get(label, ())]
    began = min(time for time, _ in lines)
    ended = max(*(time for time, _ in lines), *(call.due for call in story.calls))
    for fault in timeline.faults:
        if fault.overlaps(began - 2, ended + 2):
            lines.append((fault.began, f"({fault}, until {fault.ended - origin:.3f})"))
    return sorted(lines, key=lambda line: line[0])


def _describe(call, story, origin):
    parts = [f"{call.verb} of this job" if call is story.enqueue else call.verb]
    if call is story.enqueue:
        parts += ["keyed" if call.keyed else "unkeyed", call.task]
        parts += [
            call.group and f"group {call.group}",
            call.after and f"after {' '.join(call.after)}",
            call.expires_at and f"expires {call.expires_at - origin:.3f}",
            call.expires_in and f"expires after {call.expires_in:.3f}",
            story.death and f"died of {story.death}",
        ]
    if call.verb != "cancel":
        parts.append(f"due {call.due - origin:.3f}")
    if call.in_transaction:
        committed = f"committed by {call.request.committed - origin:.3f}"
        parts.append("rolled back" if story.is_rolled_back(call) else committed)
        parts.append(call.request.is_unsent and "hooks never ran")
    else:
        parts.append("no transaction")
    parts += [call.outcome, call.request.error, f"ended {call.request.ended - origin:.3f}"]
    return ", ".join(filter(None, parts))
