"""The workers' tests of dependencies, with each queue on a node of its own."""

import pytest

from tests.worker.process.test_dependencies import (  # noqa: F401
    test_a_burst_runs_a_whole_chain_that_one_transaction_made_across_two_queues,
    test_a_job_with_every_option_survives_a_kill_a_flush_and_a_restore,
    test_a_replay_resumes_the_dependents_of_a_dead_letter,
    test_fan_out_and_fan_in_of_10000_between_workers_of_different_queues,
)
from tests.worker.process.test_handlers import (  # noqa: F401
    test_a_timeout_is_handled_in_another_queue_through_a_kill_and_a_flush,
)

pytestmark = pytest.mark.django_db(transaction=True)
