"""The jobs that follow a sign-up or a payment. The tests share one demo, each with its product."""

import re
from datetime import timedelta
from itertools import pairwise

import pytest

from tests.example.demo import Demo
from tests.example.visitor import Visitor, order_id
from tests.support.waiting import wait_for

ORDER_TASKS = ("charge", "issue_invoice", "notify_warehouse", "book_shipment")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with Demo(tmp_path_factory.mktemp("demo"), order_timeout=3600) as demo:
        demo.wait_until_ready()
        yield demo


def success_of(demo, task, order):
    [record] = demo.wait_for_records(task, "succeeded", mentioning=order_id(order))
    return record


def test_the_mail_names_the_invoice_that_was_issued_for_the_charge(demo, visitor):
    visitor.sign_up("invoiced@example.com")

    order = visitor.buy("lemon-tree", 2)

    [mail] = demo.wait_for_mails("To: invoiced@example.com")
    reference = success_of(demo, "charge", order).result.strip('"')
    assert "€96.00" in mail
    assert f"({reference})" in mail
    assert re.search(r"Subject: (Invoice \d+)", mail)[1] in visitor.get(order)


def test_each_job_is_on_the_admin_page_of_what_it_is_about(demo, visitor):
    visitor.sign_up("listed@example.com")
    order = visitor.buy("lemon-tree")
    visitor.log_in(demo.password)

    def tasks_on(model, search):
        listing = visitor.get(f"/admin/shop/{model}/?q={search}")
        [address, *_] = re.findall(rf'/admin/shop/{model}/[^/"]+/change/', listing)
        return set(re.findall(r">shop\.\w+\.(\w+)</a>", visitor.get(address)))

    expected = {"cancel_unpaid", "mail_invoice", "send_event", *ORDER_TASKS}
    wait_for(lambda: tasks_on("order", order_id(order)) == expected)
    wait_for(lambda: tasks_on("customer", "listed@example.com") == {"send_reminder"})
    wait_for(lambda: tasks_on("product", "lemon") == {"count_sales"})


def test_a_payment_that_rolls_back_leaves_none_of_its_jobs(demo, visitor):
    undone = visitor.reserve("desert-cactus")

    demo.shell(
        "from django.db import transaction\n"
        "from shop import orders\n"
        "with transaction.atomic():\n"
        f"    orders.pay({order_id(undone)!r})\n"
        "    transaction.set_rollback(True)"
    )

    success_of(demo, "issue_invoice", visitor.buy("desert-cactus"))
    assert not any(demo.records(task, order_id(undone)) for task in ORDER_TASKS)


def test_a_customer_is_charged_one_order_at_a_time_and_holds_up_nobody_else(demo, visitor):
    visitor.sign_up("busy@example.com")
    demo.shell("from django_delayq import get_queue; get_queue('billing').pause()")
    own = [visitor.buy("kitchen-herbs") for _ in range(3)]
    other = Visitor(demo.url).buy("kitchen-herbs")

    demo.shell("from django_delayq import get_queue; get_queue('billing').resume()")

    charges = [success_of(demo, "charge", order) for order in own]
    assert all(one.finished_at <= then.started_at for one, then in pairwise(charges))
    assert success_of(demo, "charge", other).started_at < charges[1].started_at


def test_every_job_of_a_vips_order_has_a_high_priority(demo, visitor):
    assert ">VIP</span>" in visitor.sign_up("vip@example.com", is_vip="on")

    orders = {10: visitor.buy("sunflower"), 0: Visitor(demo.url).buy("sunflower")}

    def priorities(order):
        return [r.priority for task in ORDER_TASKS for r in demo.records(task, order_id(order))]

    for priority, order in orders.items():
        wait_for(lambda order=order: len(priorities(order)) == len(ORDER_TASKS))
        assert set(priorities(order)) == {priority}
    [mail] = demo.wait_for_records("mail_invoice", "succeeded", mentioning="vip@example.com")
    assert mail.priority == 10


def test_the_carrier_gets_two_bookings_a_second_at_most(demo, visitor):
    order = visitor.reserve("desert-cactus")

    demo.shell(
        "from shop.tasks import book_shipment\n"
        f"book_shipment.enqueue_many([({order_id(order)!r},)] * 5)"
    )

    bookings = demo.wait_for_records("book_shipment", "succeeded", 5, order_id(order))
    starts = sorted(booking.started_at for booking in bookings)
    assert all(starts[i + 2] - starts[i] >= timedelta(seconds=1) for i in range(3))


def test_a_paused_webhook_spends_no_attempt_and_its_parcel_is_booked_after_the_resume(
    demo, visitor
):
    order = visitor.reserve("sunflower")
    visitor.press(order, "Pause queue")
    visitor.post(order + "pay/")
    # The invoice and the webhook were both waiting for the charge.
    success_of(demo, "issue_invoice", order)
    wait_for(lambda: visitor.webhook_state(order) == "ready")
    assert ">paused</span>" in visitor.get(order)
    assert "503 Service Unavailable" not in visitor.get(order)
    # As if the warehouse had the order already, so that its pattern of failures does not apply.
    demo.shell(f"WarehouseCall.objects.create(order_id={order_id(order)!r}, accepted=True)")

    visitor.press(order, "Resume queue")

    assert success_of(demo, "notify_warehouse", order).attempts == 1
    wait_for(lambda: "Parcel <code>SG" in visitor.get(order), 30, lambda: demo.output)


def test_a_sign_up_sets_a_reminder_for_the_next_day_and_an_order_cancels_it(demo, visitor):
    visitor.sign_up("keen@example.com")
    key = demo.shell("print(Customer.objects.get(email='keen@example.com').pk)")

    def reminder(state):
        records = demo.records("send_reminder")
        return next((r for r in records if (r.key, r.state) == (key, state)), None)

    timer = wait_for(lambda: reminder("scheduled"))
    assert abs(timer.due_at - timer.enqueued_at - timedelta(hours=24)) < timedelta(seconds=5)

    visitor.reserve("desert-cactus")

    wait_for(lambda: reminder("cancelled"))


def test_a_bad_or_taken_address_is_refused(demo, visitor):
    Visitor(demo.url).sign_up("taken@example.com")

    assert "has signed up already" in visitor.sign_up("Taken@example.com")
    for address in ("nonsense", ""):
        assert "Give a valid email address" in visitor.sign_up(address)


def test_a_product_that_never_stops_selling_is_counted_all_the_same(demo, visitor):
    visitor.buy("tulip-bulbs", 3)

    key = demo.shell(
        "import time\n"
        "from shop import reports\n"
        "tulips = Product.objects.get(slug='tulip-bulbs')\n"
        "Product.objects.filter(pk=tulips.pk).update(sold=0)\n"
        "deadline = time.monotonic() + 30\n"
        "while not Product.objects.get(pk=tulips.pk).sold:\n"
        "    assert time.monotonic() < deadline, 'The count was put off for ever.'\n"
        "    reports.note_sale(tulips)\n"
        "    time.sleep(0.1)\n"
        "print(tulips.pk)"
    )

    assert visitor.sold("tulip-bulbs") == 3
    wait_for(lambda: any(r.key == key and r.superseded_by for r in demo.records("count_sales")))


def test_a_missed_nightly_report_is_caught_up_and_covers_the_day_before_its_tick(demo, visitor):
    order = visitor.buy("old-bonsai")
    # The site can be up before the worker has first seen the schedule.
    find_mark = (
        "from django_redis import get_redis_connection\n"
        "print(*get_redis_connection('delayq').keys('*reports*schedules'))"
    )
    wait_for(lambda: demo.shell(find_mark), 30, lambda: demo.output)

    # Setting the schedule's mark back stands for a night on which no worker ran.
    day = demo.shell(
        "from datetime import timedelta\n"
        "from django.utils import timezone\n"
        "from django_redis import get_redis_connection\n"
        "from django_delayq.models import Watermark\n"
        "then = timezone.now() - timedelta(days=1, hours=2, minutes=30)\n"
        f"Order.objects.filter(pk={order_id(order)!r}).update(created_at=then)\n"
        "Watermark.objects.update(millis=then.timestamp() * 1000)\n"
        "redis = get_redis_connection('delayq')\n"
        "[marks] = redis.keys('*reports*schedules')\n"
        "[(task, mark)] = redis.hgetall(marks).items()\n"
        "redis.hset(marks, task, b'%d %s -' % (then.timestamp() * 1000, mark.split()[1]))\n"
        "print(then.date())"
    )
    # Either this worker or the demo's may be the one that runs it.
    burst = demo.manage("runqueue", "--burst", "--queues=reports")

    [record] = demo.wait_for_records("nightly_report", "succeeded")
    assert f"{record.due_at:%H:%M:%S}" == "02:30:00"
    report = rf"(?s)Sales of {day}\n.*Paid orders: 1\nRevenue: €240.00\n.*Old bonsai: 0 in"
    wait_for(lambda: re.search(report, burst + demo.output), 30, lambda: burst + demo.output)


def test_the_nightly_report_shows_its_progress_in_the_admin(demo, visitor):
    visitor.log_in(demo.password)

    job_id = demo.shell("from shop import reports; print(reports.nightly_report.enqueue().id)")

    # The last report outlasts the attempt, so there is no moment to miss.
    page = f"/admin/django_delayq/jobrecord/{job_id}/change/"
    wait_for(lambda: re.search(r"(?s)6 of 6.*Counted \w+", visitor.get(page)), 30)
