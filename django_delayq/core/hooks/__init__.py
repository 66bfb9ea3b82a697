"""Carries context from the code that enqueues a job to each of the job's attempts."""

from .base import ContextHook, EnqueueCall, SendCall, enter
from .loading import all_hooks, around_send, listed_hooks, problems
from .payloads import CONTEXT, add_context, stored_context, without_context
