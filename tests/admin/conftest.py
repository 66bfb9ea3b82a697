import pytest
from django.contrib.auth.models import Permission
from django.db import connection

from tests.admin.browser import ON_SCHEDULES, Browser
from tests.broker.clock import Clock
from tests.support.claiming import declare_task


@pytest.fixture
def staff(transactional_db, redis_server, django_user_model):
    """Makes the browser of a staff user who has just these permissions."""

    names = iter(["ada", "ben", "cyd"])

    def make(*codenames):
        user = django_user_model.objects.create(username=next(names), is_staff=True)
        user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
        return Browser(user)

    return make


@pytest.fixture
def operator(staff):
    on_jobs = ("view_jobrecord", "view_payload", "replay_job", "discard_job", "pause_queue")
    return staff(*on_jobs, *ON_SCHEDULES, "send_message", "view_effect")


@pytest.fixture
def backoffice(settings):
    settings.ROOT_URLCONF = "tests.admin.backoffice"


@pytest.fixture(params=["autocommit", "atomic requests"])
def in_each_request_mode(request, monkeypatch):
    atomic = request.param == "atomic requests"
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", atomic)


@pytest.fixture
def nightly(redis_server, scratch_registry):
    return declare_task("nightly", cron="30 2 * * *", timezone="Asia/Shanghai")


@pytest.fixture
def clock(redis_server, monkeypatch):
    return Clock(redis_server.client, monkeypatch)
