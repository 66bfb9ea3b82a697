import sys
from collections import defaultdict
from importlib import import_module

import pytest
from django.db import router

from django_delayq.broker import get_server
from django_delayq.core.job import FINISHED_STATES
from django_delayq.db import pairing
from django_delayq.db.audit import fingerprints
from django_delayq.models import Installation, JobRecord
from tests.formats import redis_data, rows
from tests.formats.saved_data import FOLDER, SavedData

# These stay with the project's own data, wherever a router puts the records.
_BESIDE_THE_CALLER = {"OutboxRow", "CompletionMarker"}


@pytest.fixture
def tasks(redis_server, configure, scratch_registry):
    """Imported for each test, since other tests must not meet its queues and its schedule."""
    name = "tests.formats.tasks"
    # The saved records are old enough for a worker to prune them.
    configure(IMPORTS=[name], LEASE=1, RETENTION=dict.fromkeys(map(str, FINISHED_STATES)))
    yield import_module(name)
    del sys.modules[name]


@pytest.fixture(params=sorted(FOLDER.iterdir()), ids=lambda folder: f"version {folder.name}")
def saved(request, redis_server, tasks):
    """Loads a saved version into Redis and the databases, and gives its jobs' ids by label."""
    data, by_alias = SavedData.read(request.param), defaultdict(list)
    for alias, model, values in data.rows:
        home = alias if model in _BESIDE_THE_CALLER else router.db_for_write(JobRecord)
        by_alias[home].append((model, values))
    Installation.objects.all().delete()
    for alias, found in by_alias.items():
        rows.load(alias, data.migration, found)
    redis_data.load(redis_server.client, data.commands)
    # An upgrade finds the database and Redis where they were saved.
    here = fingerprints.read()
    Installation.objects.update(
        places=[here.location], instance=here.instance, addresses=[get_server().full_address]
    )
    pairing.forget()
    return data.ids
