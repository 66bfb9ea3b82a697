"""What a user of the admin may see and do."""

from typing import NamedTuple

from django.http import HttpRequest


class Access(NamedTuple):
    """A user's permissions. All of them require `view_jobrecord`."""

    view: bool = False
    payload: bool = False
    replay: bool = False  # also to reschedule a job, and to run one now
    discard: bool = False  # also to cancel
    pause: bool = False
    server: bool = False  # whether to expect that the user can run commands and change settings

    @classmethod
    def of(cls, request: HttpRequest) -> "Access":
        def holds(codename: str) -> bool:
            return request.user.has_perm(f"django_delayq.{codename}")

        if not holds("view_jobrecord"):
            return cls()
        return cls(
            view=True,
            payload=holds("view_payload"),
            replay=holds("replay_job"),
            discard=holds("discard_job"),
            pause=holds("pause_queue"),
            server=getattr(request.user, "is_superuser", False),
        )

    @property
    def change(self) -> bool:
        return self.replay or self.discard
