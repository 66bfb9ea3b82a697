"""What a user of the admin may see and do."""

from typing import NamedTuple

from django.http import HttpRequest


class Access(NamedTuple):
    view: bool
    payload: bool
    replay: bool
    discard: bool

    @classmethod
    def of(cls, request: HttpRequest) -> "Access":
        def holds(codename: str) -> bool:
            return request.user.has_perm(f"django_delayq.{codename}")

        if not holds("view_jobrecord"):
            return cls(False, False, False, False)
        return cls(True, holds("view_payload"), holds("replay_job"), holds("discard_job"))

    @property
    def change(self) -> bool:
        return self.replay or self.discard
