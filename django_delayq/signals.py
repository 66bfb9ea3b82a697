"""Signals about jobs. `sender` is the task, or None if this process lacks it; `job` is a Job.

A receiver's exception is logged and changes nothing for the job.
"""

from django.dispatch import Signal

# In the caller's process, once the job is in Redis or committed to the outbox.
job_enqueued = Signal()

# In the worker, just before the task and in its context.
job_started = Signal()

# In the worker, once Redis has recorded the attempt's end. The last two also pass `error`, the
# exception. job_failed is sent for every failed attempt, the last one included.
job_succeeded = Signal()
job_failed = Signal()
job_dead = Signal()
