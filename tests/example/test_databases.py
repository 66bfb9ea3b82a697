"""The shop's races, its migrations and its own tests, on each database that a user may copy it to.

Each demo starts on a database that the previous release's shop has filled.
"""

import json
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from uuid import uuid4

import pytest

from tests.example.demo import CHECKOUT, Demo, manage
from tests.example.visitor import Visitor, order_id
from tests.support.databases import SERVERS
from tests.support.waiting import wait_for

ROUNDS = 4
ON_SERVERS = [pytest.param(name, marks=getattr(pytest.mark, name)) for name in SERVERS]

OLD_SHOP = """
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.utils import timezone

release = [("shop", "0002_customers_and_billing")]
models = MigrationExecutor(connection).migrate(release).apps.all_models["shop"]
fern = models["product"].objects.create(slug="fern", name="Fern", price=12, stock=10)
# MySQL's collation has always kept out a second address that differs only in case.
second = " Old@example.com" if connection.vendor == "mysql" else "OLD@example.com"
for email, is_vip in [("Old@example.com", False), (second, True), ("ÖNLY@example.com", False)]:
    customer = models["customer"].objects.create(email=email, is_vip=is_vip)
    customer.orders.create(
        product=fern, quantity=1, unit_price=12, status="paid", expires_at=timezone.now()
    )
"""


@pytest.fixture(scope="module", params=[*ON_SERVERS, "sqlite"])
def demo(request, tmp_path_factory):
    folder, variables = tmp_path_factory.mktemp("demo"), {}
    with ExitStack() as stack:
        if request.param in SERVERS:
            server = stack.enter_context(SERVERS[request.param]())
            variables["SHOP_DATABASE"] = json.dumps(server.settings())
        if request.param == "mysql":
            driver = "import pymysql\npymysql.install_as_MySQLdb()\n"
            (folder / "sitecustomize.py").write_text(driver)
            variables["PYTHONPATH"] = os.pathsep.join([str(folder), str(CHECKOUT)])
        environment = os.environ | variables | {"DEMO_DIR": str(folder)}
        environment["DJANGO_SETTINGS_MODULE"] = "config.settings"
        manage(environment, "shell", "--verbosity=0", "--command", OLD_SHOP)
        demo = stack.enter_context(Demo(folder, order_timeout=3600, **variables))
        demo.wait_until_ready()
        yield demo


@pytest.fixture
def staff(demo):
    staff = Visitor(demo.url)
    staff.log_in(demo.password)
    return staff


def at_once(*requests):
    start = threading.Barrier(len(requests))

    def send(request):
        start.wait()
        return request()

    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(send, requests))


def from_new_visitors(demo, path, **fields):
    """Four simultaneous copies of one request, none of which has the others' cookies."""
    return at_once(*(partial(Visitor(demo.url).post, path, **fields) for _ in range(4)))


def test_the_upgrade_merges_accounts_with_their_orders_and_their_vip_status(demo):
    customers = demo.shell(
        "for each in Customer.objects.filter(email__contains='@example.com').order_by('pk'):\n"
        "    print(each.email, each.is_vip, each.orders.count())"
    )

    assert customers.splitlines() == ["old@example.com True 2", "önly@example.com False 1"]


def test_simultaneous_reservations_make_one_order_and_payments_one_charge(demo, visitor, staff):
    before = visitor.stock("sunflower")

    for _ in range(ROUNDS):
        pages = from_new_visitors(demo, "/checkout/sunflower/", quantity=1, token=uuid4())
        [order] = {re.search(r'data-live-url="(.*)live/"', page)[1] for page in pages}

        for page in from_new_visitors(demo, order + "pay/"):
            assert "Thank you" in page
            assert "no longer reserved" not in page

    assert visitor.stock("sunflower") == before - ROUNDS
    wait_for(lambda: "Invoice 0" in visitor.get(order), 30, lambda: demo.output)
    jobs = staff.get(f"/admin/shop/order/{order_id(order)}/change/")
    assert jobs.count(">shop.billing.charge</a>") == 1


def test_only_one_of_many_customers_gets_the_last_one(demo):
    pages = from_new_visitors(demo, "/checkout/old-bonsai/", quantity=1)

    assert sum('data-status="reserved"' in page for page in pages) == 1
    assert sum("not enough left" in page for page in pages) == len(pages) - 1


def test_simultaneous_sign_ups_all_get_the_one_account(demo):
    for n in range(ROUNDS):
        pages = from_new_visitors(demo, "/sign-up/", email=f"Ann{n}@Example.org", token=uuid4())

        assert all(f"Shopping as ann{n}@example.org" in page for page in pages)


def test_of_a_payment_and_a_release_exactly_one_wins(visitor, staff):
    for _ in range(ROUNDS):
        before = visitor.stock("kitchen-herbs")
        order = visitor.reserve("kitchen-herbs")

        receipt, answer = at_once(
            partial(visitor.post, order + "pay/"),
            partial(staff.post, f"/admin/shop/order/{order_id(order)}/release/"),
        )

        is_paid = visitor.status(order) == "paid"
        assert ("Thank you" in receipt, "was released" in answer) == (is_paid, not is_paid)
        assert visitor.stock("kitchen-herbs") == before - is_paid


def test_a_new_stock_figure_never_swallows_a_simultaneous_sale(visitor, staff):
    listing = "/admin/shop/product/?q=tulip"
    pk = re.search(r'name="form-0-id" value="(\d+)"', staff.get(listing))[1]
    form = {"form-TOTAL_FORMS": 1, "form-INITIAL_FORMS": 1, "form-0-id": pk, "_save": "Save"}

    for _ in range(ROUNDS):
        shown = visitor.stock("tulip-bulbs")
        form |= {"initial-form-0-stock": shown, "form-0-stock": shown + 10}

        answer, _ = at_once(
            partial(staff.post, listing, **form), partial(visitor.reserve, "tulip-bulbs")
        )

        added = 0 if "The stock has changed" in answer else 10
        assert visitor.stock("tulip-bulbs") == shown + added - 1


@pytest.mark.parametrize("demo", ON_SERVERS, indirect=True)
def test_the_shops_own_tests_pass(demo):
    assert re.search(r"Found \d\d test", demo.manage("test", "shop", "--no-input"))
