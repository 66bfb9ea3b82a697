import pytest

from tests.tools.chaos.verdict import Check


@pytest.mark.parametrize(
    ("is_committed", "dies", "effects", "failed"),
    [
        (True, True, "handler finished failed", set()),
        (True, True, "finished failed", {Check.HANDLER_LOST}),
        (True, True, "handler handler finished failed", {Check.HANDLER_DOUBLED}),
        (True, True, "handler finished", {Check.STRANDED}),
        (True, False, "finished", set()),
        (True, False, "handler finished failed", {Check.HANDLER_DOUBLED, Check.DOUBLED}),
        (False, True, "", set()),
        (False, True, "handler", {Check.HANDLER_DOUBLED}),
    ],
)
def test_a_death_has_one_handler_and_each_when_its_due(
    history, is_committed, dies, effects, failed
):
    history.ledger.add("trial", 0, call="a", dies=dies)
    history.ledger.marks.update(["a"] * is_committed)
    history.ledger.effects += [(f"a {name}", "") for name in effects.split()]
    assert history.failed == failed
