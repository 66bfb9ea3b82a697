"""Tasks that make their process grow, or tell whether it has."""

import gc
import sys

from django.contrib.auth.models import Group
from django.db import connections

from django_delayq import delayed_task
from django_delayq.worker.process.recycling import MB
from tests.project.journal import note

_hoard = []


@delayed_task(retry=0)
def leak(megabytes):
    # Not zeros, which the system would not make resident.
    _hoard.append(b"x" * (megabytes * MB))
    note("leaked")


@delayed_task(retry=0)
def query(fail):
    Group.objects.count()
    if fail:
        raise ValueError("with a traceback to hold on to")


@delayed_task(retry=0)
def take_stock():
    gc.collect()
    return {
        "objects": len(gc.get_objects()),
        "blocks": sys.getallocatedblocks(),
        "queries": len(connections["default"].queries_log),
    }
