"""What a page can say of a job, also while Redis is down."""

from django_delayq import BrokerUnavailable, JobNotFound, get_job
from django_delayq.models import JobRecord

_STOPPED = ("succeeded", "cancelled", "discarded", "expired")


def state_of(job_id: str) -> str:
    """The job's state, but "stopped" if it will never run again and "unknown" if none can tell."""
    state: str
    try:
        state = get_job(job_id).state
    except JobNotFound:
        # It finished so long ago that its record has been pruned.
        return "stopped"
    except BrokerUnavailable:
        # A record can be behind, so only a state that never changes is taken from it.
        is_stopped = JobRecord.objects.filter(pk=job_id, state__in=_STOPPED).exists()
        return "stopped" if is_stopped else "unknown"
    return "stopped" if state in _STOPPED else state
