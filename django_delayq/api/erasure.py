"""forget(), which erases the jobs that are about an object."""

from asgiref.sync import sync_to_async
from django.db.models import Model

from ..core.job import Outcome
from ..core.options import related_object
from ..engine import erasure
from ..engine.submit import choose_database
from ..exceptions import InvalidOption


def forget(*, about: Model, database: str | None = None) -> Outcome:
    """Cancel an object's jobs and schedules, and erase their data. Call it before `delete()`."""
    if isinstance(about, Model) and about.pk is None:
        raise InvalidOption(
            f"about is a {about._meta.label} without a primary key. Call forget() before delete(), "
            "which clears it."
        )
    return erasure.forget(choose_database(database), about=related_object.label_of(about))


async def aforget(*, about: Model, database: str | None = None) -> Outcome:
    return await sync_to_async(forget)(about=about, database=database)
