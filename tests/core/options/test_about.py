"""How `about=` names an object."""

import uuid
from types import SimpleNamespace

import pytest
from django.contrib.auth.models import AnonymousUser
from django.db import connections, models
from django.db.models.functions import Pi
from django.test.utils import isolate_apps
from django.utils.functional import SimpleLazyObject

from django_delayq import InvalidOption, delayed_task
from django_delayq.core.options.related_object import MAX_LENGTH, label_of, split
from tests.project.models import Effect
from tests.project.tasks import echo

UUID = uuid.UUID(int=0xABC)


def model(name, *bases, proxy=False, **fields):
    meta = type("Meta", (), {"app_label": "project", "proxy": proxy})
    return type(name, bases or (models.Model,), {"__module__": __name__, "Meta": meta, **fields})


@pytest.fixture(scope="module")
def shop():
    with isolate_apps("tests.project"):
        order = model("Order", id=models.BigAutoField(primary_key=True))
        gift = model("Gift", order)
        return SimpleNamespace(
            Order=order,
            Gift=gift,
            Voucher=model("Voucher", gift),
            OpenOrder=model("OpenOrder", order, proxy=True),
            Receipt=model(
                "Receipt", order=models.OneToOneField(order, models.CASCADE, primary_key=True)
            ),
            Cart=model("Cart", id=models.UUIDField(primary_key=True, default=uuid.uuid4)),
            Page=model("Page", path=models.TextField(primary_key=True)),
            Draw=model("Draw", id=models.TextField(primary_key=True, db_default=Pi())),
            Line=model(
                "Line",
                pk=models.CompositePrimaryKey("cart", "number"),
                cart=models.UUIDField(),
                number=models.IntegerField(),
            ),
        )


def test_a_proxy_a_child_and_a_lazy_object_are_the_same_object(shop):
    same = [shop.Order(pk=7), shop.OpenOrder(pk=7), shop.Gift(pk=7), shop.Voucher(pk=7)]
    same.append(SimpleLazyObject(lambda: shop.Order(pk=7)))

    assert set(map(label_of, same)) == {"project.order:7"}


def test_a_model_whose_key_only_points_at_another_is_an_object_of_its_own(shop):
    assert label_of(shop.Receipt(pk="7")) == "project.receipt:7"


def test_every_spelling_of_a_key_names_the_same_object(shop):
    carts = [shop.Cart(pk=key) for key in (UUID, str(UUID), UUID.hex.upper())]
    lines = [shop.Line(cart=UUID, number=1), shop.Line(cart=UUID.hex, number="1")]

    assert set(map(label_of, carts)) == {f"project.cart:{UUID}"}
    assert set(map(label_of, lines)) == {f"project.line:{UUID},1"}
    assert label_of(shop.Order(pk="0")) == label_of(shop.Order(pk=0))


@pytest.mark.parametrize("key", ["a:b c", "订单", "x" * 100])
def test_a_text_key_can_be_read_back(shop, key):
    assert split(label_of(shop.Page(pk=key))) == ("project.page", key)


@pytest.mark.parametrize("key", ["x" * 300, "two\nlines", "\x00", "\ud800", "#1"], ids=ascii)
def test_a_long_or_unprintable_key_still_tells_objects_apart(shop, key):
    label, other = label_of(shop.Page(pk=key)), label_of(shop.Page(pk=key + "2"))

    assert label != other
    assert (label.isprintable(), len(label) <= MAX_LENGTH) == (True, True)
    assert split(label) == ("project.page", None)


@pytest.mark.parametrize("name", ["Order", "Gift", "Page", "Draw", "Line"])
def test_an_object_without_a_key_is_refused(shop, name):
    with pytest.raises(InvalidOption, match=f"{name} without a primary key. Save it first"):
        echo.using(about=getattr(shop, name)())


def test_an_unsaved_object_that_already_has_its_key_is_accepted(shop):
    cart = shop.Cart()

    assert label_of(cart) == f"project.cart:{cart.pk}"


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        (4711, "not int. Pass the object itself"),
        ("project.effect:1", "not str"),
        (Effect, "not the class Effect"),
        (Effect.objects.none(), "not QuerySet"),
        (SimpleLazyObject(AnonymousUser), "not AnonymousUser"),
        (Effect(pk="abc"), "project.Effect whose primary key cannot be 'abc'"),
    ],
    ids=["id", "label", "class", "queryset", "anonymous", "bad key"],
)
def test_anything_else_is_refused_with_the_task_s_name(value, complaint):
    with pytest.raises(InvalidOption, match=f"^{echo.name}: about .*{complaint}"):
        echo.using(about=value)


def test_about_belongs_to_a_job_and_not_to_a_task():
    with pytest.raises(TypeError, match=r"pass it to using\(\)"):
        delayed_task(lambda: None, name="nameless", about=Effect(pk=1))


class TenantRouter:
    """Like django-tenants', with orders in each tenant's schema and carts in the public one."""

    def allow_migrate(self, db, app_label, model_name=None, **hints):
        return (model_name == "cart") == (connections[db].schema_name == "public")


def test_tenants_share_only_the_objects_of_shared_models(shop, settings, monkeypatch):
    settings.DATABASE_ROUTERS = [TenantRouter()]
    orders, carts = set(), set()
    for schema in ("acme", "globex", "public"):
        monkeypatch.setattr(connections["default"], "schema_name", schema, raising=False)
        orders.add(label_of(shop.Order(pk=7)))
        carts.add(label_of(shop.Cart(pk=UUID)))

    assert (len(orders), carts) == (3, {f"project.cart:{UUID}"})
    assert set(map(split, orders)) == {("project.order", "7")}
