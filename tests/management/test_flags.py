import pytest
from django.core.management import CommandError, load_command_class


def parse(line):
    name, *arguments = line.split()
    parser = load_command_class("django_delayq", name).create_parser("manage.py", name)
    return parser.parse_args(arguments)


@pytest.mark.parametrize(
    "line",
    [
        "runqueue --threads 8 --threads 4",
        "runqueue --grace 5 --grace=6",
        "delayq discard --queue mail --queue default",
        "delayq replay --task a --task b",
        "delayq discard --error a --error b",
        "delayq health --queue mail --queue default",
        "delayq stats --watch --watch 5",
    ],
)
def test_a_flag_with_two_values_is_refused(line):
    with pytest.raises(CommandError, match=r"argument --\w+: given twice"):
        parse(line)


def test_a_flag_may_repeat_its_value():
    assert parse("runqueue --threads 4 --threads 4").threads == 4


def test_a_worker_serves_the_queues_of_every_flag():
    assert parse("runqueue --queues a,b --queues c").queues == "a,b,c"


def test_a_duration_may_have_a_unit():
    options = parse("runqueue --grace 30s --time-limit 1h")

    assert (options.grace, options.time_limit) == (30, 3600)
    assert parse("delayq stats --watch 500ms").watch == 0.5
    with pytest.raises(CommandError, match="--grace: 'soon' is no number of seconds"):
        parse("runqueue --grace soon")
