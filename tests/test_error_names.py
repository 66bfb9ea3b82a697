"""The names under which our errors are stored never change, wherever their code goes."""

import ast
import builtins
from pathlib import Path

import pytest
from django.utils.module_loading import import_string

from django_delayq import Retry, WorkerLost, exceptions
from django_delayq.core.options.retry import dump_retry, load_retry
from django_delayq.core.text import class_name, import_path

# Add to this list, and never change a line of it.
STORED = """
django_delayq.backend.values.InvalidReturnValue
django_delayq.broker.errors.AccessDenied
django_delayq.broker.errors.RedisFull
django_delayq.exceptions.BrokerError
django_delayq.exceptions.BrokerUnavailable
django_delayq.exceptions.ConfigurationError
django_delayq.exceptions.Deadlock
django_delayq.exceptions.DelayQError
django_delayq.exceptions.Fatal
django_delayq.exceptions.ForeignRedis
django_delayq.exceptions.InvalidOption
django_delayq.exceptions.JobFailed
django_delayq.exceptions.JobNotFound
django_delayq.exceptions.JobTimeout
django_delayq.exceptions.KeyTaken
django_delayq.exceptions.MailNotSent
django_delayq.exceptions.MailRefused
django_delayq.exceptions.NotReplayable
django_delayq.exceptions.RetryAfter
django_delayq.exceptions.SerializationError
django_delayq.exceptions.UndecodableReturnValue
django_delayq.exceptions.InvalidLoop
django_delayq.exceptions.JobCancelled
django_delayq.exceptions.SimulatedCrash
django_delayq.exceptions.StepFailed
django_delayq.exceptions.Suspended
django_delayq.exceptions.WorkflowDiverged
django_delayq.exceptions.WorkflowError
django_delayq.linking.PrerequisiteFailed
django_delayq.linking.UnknownPrerequisite
django_delayq.worker.atomic.RolledBack
django_delayq.worker.databases.OpenTransaction
django_delayq.worker.verdicts.UnknownTask
django_delayq.worker.verdicts.WorkerLost
"""
# The package catches these itself, so that none becomes a job's error.
NEVER_STORED = """
ConcurrentUpdate EncodeError LongBacklog OutcomeUnknown PairingDeferred Refused Shutdown
StaleSnapshot StreamBusy Overtaken Unwind WorkerError _Closed _Unusable
"""


def errors_in(module):
    classes = (value for value in vars(module).values() if isinstance(value, type))
    return [cls for cls in classes if issubclass(cls, BaseException)]


OURS = [cls for cls in errors_in(exceptions) if cls.__module__ == exceptions.__name__]


def test_every_error_has_the_name_that_it_has_always_had():
    assert sorted(map(class_name, OURS)) == sorted(STORED.split())


def test_no_error_that_can_be_stored_lives_in_a_module_that_may_move():
    # By the source, since some modules import only with an optional package.
    classes = [
        (node.name, {ast.unparse(base).rpartition(".")[2] for base in node.bases})
        for path in Path(exceptions.__file__).parent.rglob("*.py")
        if path != Path(exceptions.__file__)
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ClassDef)
    ]
    known = {cls.__name__ for cls in errors_in(builtins) + errors_in(exceptions)}
    known |= set(NEVER_STORED.split())

    elsewhere = {
        name
        for name, bases in classes
        if any(base in known or base.endswith("Error") for base in bases)
    }

    assert elsewhere - set(NEVER_STORED.split()) == set()


@pytest.mark.parametrize("cls", [*OURS, KeyError])
def test_a_stored_name_leads_back_to_its_class(cls):
    assert import_string(import_path(class_name(cls))) is cls


def test_a_stored_policy_covers_the_error_that_it_names():
    stored = [1, 60.0, 2.0, 3600.0, True, ("django_delayq.worker.verdicts.WorkerLost",), ()]

    assert load_retry(stored).covers(WorkerLost())
    assert dump_retry(Retry(1, on=WorkerLost)) == stored


def test_a_subclass_has_a_name_of_its_own():
    class Mine(WorkerLost):
        pass

    assert class_name(Mine).endswith(".Mine")
