import pytest
from django.contrib.auth.models import Permission

from tests.admin.browser import Browser


@pytest.fixture
def staff(transactional_db, redis_server, django_user_model):
    """Makes the browser of a staff user who has just these permissions."""

    def make(*codenames):
        user = django_user_model.objects.create(username="+".join(codenames) or "-", is_staff=True)
        user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
        return Browser(user)

    return make


@pytest.fixture
def operator(staff):
    return staff("view_jobrecord", "view_payload", "replay_job", "discard_job", "pause_queue")
