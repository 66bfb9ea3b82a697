"""`delayq prune`."""

from ..core.text import counted
from ..engine import pruning
from .console import Console
from .interrupts import defer_interrupt, resumable


def prune(console: Console) -> None:
    records = markers = 0

    def so_far() -> str:
        and_markers = f" and {counted(markers, 'completion marker')}" if markers else ""
        return f"Pruned {counted(records, 'record')}{and_markers}."

    batches = pruning.in_batches()
    with resumable(so_far), console.progress("Pruning", pruning.count_old) as progress:
        while True:
            with defer_interrupt():
                if (batch := next(batches, None)) is None:
                    break
                records, markers = records + batch.records, markers + batch.markers
            progress.show(records + markers)
    console.say(so_far())
