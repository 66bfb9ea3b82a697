"""A forgotten job shows as such, offers no action, and leaves the admin's log too."""

from tests.admin.browser import DEAD_LETTERS, RECORDS, job_url
from tests.project.tasks import echo
from tests.support.claiming import dead_letter
from tests.support.dumps import tables_with

SECRET = "zoe@example.org"


def test_a_forgotten_dead_letter_says_so_and_offers_no_replay(operator):
    job = dead_letter(echo.using(key=SECRET), SECRET, error=ValueError(SECRET))
    assert "Replay" in operator.open(job_url(job.id)).labels

    job.forget()

    page = operator.open(job_url(job.id))
    assert "This job was forgotten" in page.text
    assert page.labels.isdisjoint({"Replay", "Discard", "Cancel"})
    assert (SECRET in page.text, "Last error" in page.text) == (False, False)
    assert operator.open(DEAD_LETTERS).shows([job]) == []
    assert operator.open(RECORDS).shows([job]) == [job]


def test_the_admins_log_no_longer_names_the_key(operator):
    job = echo.using(key=SECRET, delay=600).enqueue()
    operator.open(job_url(job.id)).follow("Cancel").press("Yes, cancel it")
    assert "default:django_admin_log" in tables_with(SECRET)

    job.forget()

    assert tables_with(SECRET) == []
    assert operator.open("/admin/").follow(job.id).url == job_url(job.id)
