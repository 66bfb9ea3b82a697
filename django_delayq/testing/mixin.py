"""Gives each test of a Django test case its own simulation."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, ClassVar

from django.test import SimpleTestCase

from .simulation import Simulation

if TYPE_CHECKING:
    _Base = SimpleTestCase
else:
    _Base = object


class DelayQTestMixin(_Base):
    """Adds `self.delayq` to a TestCase or a TransactionTestCase. List it first among the bases.

    In `setUpTestData` it is `cls.delayq`, and each test starts from a copy of that.
    """

    delayq: ClassVar[Simulation]
    __of_class: ClassVar[Simulation]
    __test: ClassVar[ExitStack]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # unittest's set-up does not call super(), so jobs would go to the project's real Redis.
        if SimpleTestCase in cls.__mro__[: cls.__mro__.index(DelayQTestMixin)]:
            raise TypeError(
                "DelayQTestMixin must come before the test case that it is mixed into, as in "
                f"class {cls.__name__}(DelayQTestMixin, TestCase)."
            )

    @classmethod
    def setUpClass(cls) -> None:
        if not issubclass(cls, SimpleTestCase):
            raise TypeError(f"{cls.__name__} must derive from django.test.TestCase as well.")
        cls.delayq = cls.__of_class = cls.enterClassContext(Simulation._start(cls.databases))
        cls.__test = cls.enterClassContext(ExitStack())
        super().setUpClass()

    # This avoids setUp(), which many test cases override without calling super().
    @classmethod
    def _pre_setup(cls) -> None:
        cls.__test.close()
        cls.delayq = cls.__test.enter_context(cls.__of_class._branch())
        cls.__test.callback(setattr, cls, "delayq", cls.__of_class)
        super()._pre_setup()  # type: ignore[misc]

    def _post_teardown(self) -> None:
        with self.__test:
            super()._post_teardown()  # type: ignore[misc]
