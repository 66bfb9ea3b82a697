from django_delayq.models import JobEvent, JobRecord
from tests.db.helpers import delayq
from tests.project.reporting import pay

IBAN, TOKEN = "DE89370400440532013000", "sk_live_4eC39HqLyjWD"


def test_a_secret_is_stored_in_the_payload_alone_and_shown_only_on_request(burst, configure):
    configure(IMPORTS=["tests.project.reporting"])
    job = pay.enqueue(4711, IBAN, {"headers": {"Authorization": f"Bearer {TOKEN}"}})

    log = burst("-v3").output

    error, shown = job.info().error, delayq("show", job.id, "-v2")
    assert error.message == "order 4711: *** was refused with ***"
    assert "KeyError: '***'" in error.traceback
    assert error.message in log
    assert "order=4711, iban=***, options={'headers': {'Authorization': ***}}" in shown
    stored = [*JobEvent.objects.values(), *JobRecord.objects.values("error", "traceback")]
    everything, revealed = f"{log} {error!r} {stored} {shown}", delayq("show", job.id, "--reveal")
    for secret in (IBAN, TOKEN):
        assert secret not in everything
        assert revealed.count(secret) == 1
