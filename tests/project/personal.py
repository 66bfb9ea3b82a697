"""A task that spreads its argument wherever it can. It runs on the first release too."""

import time
from pathlib import Path

from django_delayq import Retry, current_job, delayed_task
from tests.project.journal import note


@delayed_task(name="spread", retry=Retry(3, backoff=0))
def spread(text, gate, fails):
    note("began", label=current_job().id)
    while not Path(gate).exists():
        time.sleep(0.01)
    current_job().progress(1, 2, text)
    if fails:
        raise ValueError(text)
    return text
