import json
from argparse import SUPPRESS, ArgumentParser
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db import DatabaseError

from ... import dead_letters, pruning, registry
from ...audit import losses
from ...broker import RedisFull, get_store
from ...conf import get_config
from ...dead_letters import Refusal
from ...exceptions import BrokerUnavailable, DelayQError
from ...jobs import MALFORMED, Failure, Outcome, StoredJob
from ...outbox import databases
from ...outbox.relay import count_unsent
from ...queues import get_queue
from ...wording import counted, duration
from ..choosing import choose
from ..output import printable, table
from ..restore import restore
from ..showing import show

Options = dict[str, Any]

_DEPTHS = ("scheduled", "waiting", "ready", "running", "dead")


class Command(BaseCommand):
    help = "Shows and pauses job queues, sees to dead letters, prunes records and restores jobs."

    def add_arguments(self, parser: ArgumentParser) -> None:
        subcommands = parser.add_subparsers(dest="subcommand", required=True, title="subcommands")
        common = _django_options()

        def add(name: str, summary: str) -> ArgumentParser:
            return subcommands.add_parser(name, help=summary, description=summary, parents=[common])

        stats = add("stats", "Print each queue's depths and lag.")
        stats.add_argument("--json", action="store_true", help="Print JSON, keyed by queue.")
        one = add("show", "Print a job's state and history; with -v2, every traceback.")
        one.add_argument("id", metavar="ID")
        _add_choice(add("replay", "Run dead letters again, with a fresh retry budget."))
        _add_choice(add("discard", "Give up dead letters for good. Their records stay."))
        for name, summary in [
            ("pause", "Keep all workers from starting a queue's jobs. Running jobs finish."),
            ("resume", "Let workers start a paused queue's jobs again."),
        ]:
            add(name, summary).add_argument("queue", metavar="QUEUE")
        add("prune", 'Delete the records that are older than DELAYQ["RETENTION"] allows.')
        lost = add("restore", "Rebuild the jobs that Redis has lost, from the database.")
        lost.add_argument("--dry-run", action="store_true", help="Count them, and change nothing.")

    def handle(self, *args: Any, **options: Any) -> None:
        self._verbosity: int = options["verbosity"]
        try:
            getattr(self, f"_{options['subcommand']}")(options)
        except RedisFull as error:
            raise CommandError(str(error)) from error
        except BrokerUnavailable as error:
            raise CommandError(
                f"{error}\nCheck that Redis is running, and that the DELAYQ setting points to it."
            ) from error
        except DelayQError as error:
            raise CommandError(str(error)) from error
        except DatabaseError as error:
            cause = str(error).strip().partition("\n")[0]
            raise CommandError(
                f"The database cannot serve the job records: {cause}\n"
                "Check that it is running, and that `manage.py migrate` has been run."
            ) from error

    def _stats(self, options: Options) -> None:
        queues = {name: get_store(name).stats() for name in registry.queue_names()}
        if options["json"]:
            figures = {name: asdict(stats) for name, stats in queues.items()}
            self.stdout.write(json.dumps(figures, indent=2))
            return
        rows = [["queue", *_DEPTHS, "lag"]]
        for name, stats in queues.items():
            depths = (f"{getattr(stats, state):,}" for state in _DEPTHS)
            title = f"{name} (paused)" if stats.paused else name
            rows.append([title, *depths, duration(stats.lag) if stats.ready or stats.lag else "-"])
        self.stdout.write("\n".join(table(rows)))
        for name, stats in queues.items():
            if stats.dropped_events:
                self.stderr.write(
                    f"The queue {name} has dropped {counted(stats.dropped_events, 'audit event')}. "
                    "Keep a worker running that can reach the database, or raise "
                    'DELAYQ["AUDIT_BACKLOG"].'
                )
        # The depths are Redis's, and are worth showing whatever the database does.
        with suppress(Exception):
            for name in queues:
                if reminder := losses.reminder(name):
                    self.stderr.write(reminder)
                if count := sum(count_unsent(alias, name) for alias in databases.migrated()):
                    sender = "a worker" if get_config().outbox else "`manage.py delayq restore`"
                    self.stderr.write(
                        f"The outbox holds {counted(count, 'operation')} for the queue {name}, "
                        f"which {sender} will send."
                    )

    def _show(self, options: Options) -> None:
        for line in show(options["id"], tracebacks=self._verbosity > 1):
            self._say(f"{line}\n", level=0)

    def _replay(self, options: Options) -> None:
        if options["dry_run"]:
            self._preview("replay", options)
            return
        tally: Counter[Outcome | Refusal] = Counter()
        for batch in choose("replay", options):
            for job, outcome in zip(batch, dead_letters.replay(batch[0].queue, batch), strict=True):
                tally[outcome] += 1
                if outcome is Refusal.KEY_TAKEN:
                    self._say(f"{job.id}: another job has its key {job.key!r}", level=2)
        self._say(f"Replayed {counted(tally[Outcome.APPLIED], 'dead letter')}.")

        left = []
        if count := tally[Refusal.KEY_TAKEN]:
            left.append(
                f"Refused {counted(count, 'dead letter')} whose key another job now has. "
                "Cancel that job, or discard the dead letter; -v2 names each."
            )
        if count := tally[Refusal.MALFORMED]:
            left.append(
                f"Left {counted(count, 'malformed dead letter')}, which no task can "
                f"run. Use `manage.py delayq discard --task '{MALFORMED}'`."
            )
        if left and options["ids"]:
            raise CommandError("\n".join(left))
        for sentence in left:
            self._say(sentence)

    def _discard(self, options: Options) -> None:
        if options["dry_run"]:
            self._preview("discard", options)
            return
        count = sum(
            get_store(batch[0].queue).discard([job.token for job in batch])
            for batch in choose("discard", options)
        )
        self._say(f"Discarded {counted(count, 'dead letter')}.")

    def _pause(self, options: Options) -> None:
        name = options["queue"]
        get_queue(name).pause()
        self._say(f"Paused the queue {name}. To undo it: manage.py delayq resume {name}")

    def _resume(self, options: Options) -> None:
        get_queue(options["queue"]).resume()
        self._say(f"Resumed the queue {options['queue']}.")

    def _prune(self, options: Options) -> None:
        records, markers = map(sum, zip(pruning.Pruned(), *pruning.in_batches(), strict=True))
        and_markers = f" and {counted(markers, 'completion marker')}" if markers else ""
        self._say(f"Pruned {counted(records, 'record')}{and_markers}.")

    def _restore(self, options: Options) -> None:
        level = 0 if options["dry_run"] else 1
        restore(dry_run=options["dry_run"], say=lambda text: self._say(text, level))

    def _preview(self, verb: str, options: Options) -> None:
        count = 0
        for batch in choose(verb, options):
            count += len(batch)
            self._say("\n".join(map(_one_line, batch)), level=0)
        self._say(f"Found {counted(count, 'dead letter')}. Nothing was changed.")

    def _say(self, text: str, level: int = 1) -> None:
        if self._verbosity >= level:
            self.stdout.write(printable(text))


def _one_line(job: StoredJob) -> str:
    error = " ".join(str(Failure.from_outcome(job.outcome) or "").split())
    return f"{job.id}  {job.task}  {error:.100}"


def _django_options() -> ArgumentParser:
    """Django's own options once more, so that they may also follow the subcommand."""
    parser = BaseCommand().create_parser("", "", add_help=False)
    for action in parser._actions:
        # A subcommand's default would overwrite a value that was given before the subcommand.
        action.default = action.help = SUPPRESS
    return parser


def _add_choice(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("ids", nargs="*", metavar="ID", help="The ids of dead letters.")
    add("--queue", metavar="NAME", help="Only those of this queue.")
    add("--task", metavar="NAME", help="Only those of this task, such as shop.tasks.send_webhook.")
    add("--error", metavar="TEXT", help='Only those whose "Type: message" contains this text.')
    add("--all", action="store_true", help="Those of every declared queue.")
    add("--dry-run", action="store_true", help="List them, and change nothing.")
