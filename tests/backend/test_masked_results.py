import pytest

from django_delayq import SerializationError
from tests.db.helpers import with_databases
from tests.support.claiming import store_events


@with_databases
def test_a_result_that_only_its_record_has_gives_no_masked_return_value(jobs, worker, redis_server):
    result = jobs.echo.enqueue({"iban": "DE89370400440532013000"})
    worker.run()
    store_events()
    redis_server.client.flushall()

    result.refresh()

    assert result.status == "SUCCESSFUL"
    assert jobs.echo.get_result(result.id).args == [{"iban": "***"}]
    with pytest.raises(SerializationError, match="its result held a secret"):
        _ = result.return_value
