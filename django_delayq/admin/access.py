"""What a user of the admin may see and do."""

from typing import NamedTuple

from django.http import HttpRequest


class Access(NamedTuple):
    """A user's permissions. All but those for rows of schedules require `view_jobrecord`."""

    view: bool = False
    payload: bool = False
    replay: bool = False  # also to reschedule a job, and to run one now
    discard: bool = False  # also to cancel
    pause: bool = False
    send: bool = False  # a message to a workflow's run
    server: bool = False  # whether to expect that the user can run commands and change settings
    schedules: bool = False  # to see those that are rows
    schedule_payload: bool = False  # to see their arguments
    add_schedule: bool = False
    change_schedule: bool = False  # also to pause, resume and run one
    delete_schedule: bool = False

    @classmethod
    def of(cls, request: HttpRequest) -> "Access":
        def holds(codename: str) -> bool:
            return request.user.has_perm(f"django_delayq.{codename}")

        on_schedules = cls(
            schedules=holds("view_schedule") or holds("change_schedule"),
            schedule_payload=holds("view_payload"),
            add_schedule=holds("add_schedule"),
            change_schedule=holds("change_schedule"),
            delete_schedule=holds("delete_schedule"),
        )
        if not holds("view_jobrecord"):
            return on_schedules
        return on_schedules._replace(
            view=True,
            payload=holds("view_payload"),
            replay=holds("replay_job"),
            discard=holds("discard_job"),
            pause=holds("pause_queue"),
            send=holds("send_message"),
            server=getattr(request.user, "is_superuser", False),
        )

    @property
    def change(self) -> bool:
        return self.replay or self.discard

    @property
    def acts_on_schedules(self) -> bool:
        return self.replay or self.change_schedule or self.delete_schedule
