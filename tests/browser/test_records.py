"""An operator asks what failed yesterday, at a site unlike the other tests' in every way."""

import json
import re
import socket
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.db import connections
from playwright.sync_api import expect

from tests.admin.browser import RECORDS
from tests.project.tasks import echo
from tests.support.servers import HOST, free_port
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.postgres]

EMAIL, PASSWORD = "zoe+ops@example.com", "correct horse"


@pytest.fixture
def zone():
    """One in which 00:01 has passed, and in which the day will not end during the test."""
    zones = map(ZoneInfo, ["Asia/Kathmandu", "America/Bogota"])
    return next(each for each in zones if 1 <= datetime.now(each).hour <= 22)


@pytest.fixture
def database():
    """A connection to an empty PostgreSQL database."""
    server = connections["postgres"]
    own = server.copy()
    own.settings_dict["NAME"] = name = f"{server.settings_dict['NAME']}_office"
    server.cursor().execute(f"CREATE DATABASE {name}")
    yield own
    own.close()
    server.cursor().execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def office(database, redis_server, manage, settings, zone):
    """Starts `manage.py` for a project on PostgreSQL that has a custom user model."""

    def start(*arguments):
        return manage(
            *arguments,
            DATABASES={"default": database.settings_dict},
            INSTALLED_APPS=[*settings.INSTALLED_APPS, "tests.browser.office"],
            AUTH_USER_MODEL="office.Employee",
            MIGRATION_MODULES=dict.fromkeys(["admin", "auth", "contenttypes", "sessions"]),
            TIME_ZONE=zone.key,
        )

    return start


@pytest.fixture
def ids(office, tmp_path):
    arguments = EMAIL, PASSWORD, str(output := tmp_path / "ids.json")
    code = f"from tests.browser.office.story import set_up; set_up{arguments!r}"
    shell = office("shell", "--no-imports", "--command", code)
    assert shell.wait() == 0, shell.output
    return json.loads(output.read_text())


@pytest.fixture
def site(office, ids):
    port = free_port()
    office("runserver", f"{HOST}:{port}", "--noreload", "--insecure", "--skip-checks")

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex((HOST, port)) == 0

    wait_for(listens, 60)
    return f"http://{HOST}:{port}"


def test_an_operator_finds_yesterday_s_failures_and_replays_one(
    page, problems, office, database, ids, zone
):
    today = datetime.now(zone).date()
    yesterday = today - timedelta(days=1)
    rows, filters = page.locator("#result_list tbody tr"), page.locator("#changelist-filter")

    def expect_rows(names, *texts):
        expect(rows).to_contain_text([ids[name] for name in names])
        expect(rows).to_have_count(len(names))
        for text in texts:
            expect(rows).to_contain_text([text] * len(names))

    page.goto(RECORDS)
    page.get_by_label("Email").fill(EMAIL)
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Log in").click()
    filters.get_by_role("link", name="Failed yesterday").click()
    filters.get_by_role("link", name=echo.name, exact=True).click()

    expect(page.get_by_text(f"Jobs that failed on {yesterday} ({zone.key})")).to_be_visible()
    expect_rows(["dead", "both days", "recovered"], f"{yesterday} 23:59:00", "gateway asleep")
    expect(rows.last).to_contain_text("Succeeded")

    filters.get_by_role("link", name="Failed today").click()
    expect_rows(["today", "both days"], f"{today} 00:01:00", "ConnectionError")

    filters.get_by_label("To", exact=True).fill(str(yesterday))
    problems.expect("status of 400")
    filters.get_by_role("button", name="Show").click()
    expect(page.get_by_role("alert")).to_contain_text(f"From ({today}) is after To ({yesterday})")
    filters.get_by_label("From", exact=True).fill(str(yesterday))
    filters.get_by_role("button", name="Show").click()
    expect_rows(["dead", "both days", "recovered"], "TimeoutError")

    office("runqueue", "--queues", "default")
    rows.first.get_by_role("link").click()
    page.get_by_role("button", name="Replay").click()
    page.get_by_role("button", name="Yes, replay").click()

    # The page refreshes itself until the worker has run the job and stored its events.
    expect(page.locator(".delayq-timeline")).to_contain_text(
        re.compile(f"Replayed.*{re.escape(EMAIL)}.*Succeeded", re.DOTALL)
    )
    with database.cursor() as cursor:
        cursor.execute("SELECT user_id::text, object_id FROM django_admin_log")
        assert cursor.fetchall() == [(ids["user"], ids["dead"])]
    page.goto(f"{RECORDS}?time=failed&from={yesterday}&to={yesterday}&state=succeeded")
    expect_rows(["dead", "recovered"], f"{yesterday} 23:59:00")
