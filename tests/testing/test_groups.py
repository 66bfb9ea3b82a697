"""Groups' rates and holds under the test clock and in eager mode."""

from django_delayq import RetryAfter, current_job, delayed_task


def test_each_group_waits_for_its_own_rate(delayq, declare, log):
    task = declare(group_rate_limit="1/m")
    for group in "aab":
        task.using(group=group).enqueue(group)

    delayq.advance(minutes=5)

    assert sorted(log) == [("a", 0), ("a", 61), ("b", 0)]


def test_a_hold_costs_the_groups_other_jobs_no_attempt(delayq, declare, log):
    def throttle_once():
        if len(log) == 1:
            raise RetryAfter(90, group=True)

    task = declare(then=throttle_once)
    for group in "aaab":
        task.using(group=group).enqueue(group)

    delayq.advance(minutes=5)

    assert log == [("a", 0), ("b", 0), ("a", 90), ("a", 90), ("a", 90)]


def test_in_eager_mode_a_job_over_the_rate_or_on_hold_waits(settings):
    settings.DELAYQ = {"EAGER": True}

    @delayed_task(name="webhook", group_rate_limit="2/h")
    def webhook(status):
        if status == 429 and current_job().attempt == 1:
            raise RetryAfter(3600, group=True)

    calls = [("a", 429), ("a", 200), ("b", 200), ("b", 200), ("b", 200)]
    jobs = [webhook.using(group=group).enqueue(status) for group, status in calls]

    assert [job.state for job in jobs] == ["scheduled", "waiting", *["succeeded"] * 2, "waiting"]
