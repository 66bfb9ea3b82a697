import os
import sys
from argparse import SUPPRESS, ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db import DatabaseError

from ...api.queue import get_queue
from ...core import discovery, registry
from ...core.conf import get_config
from ...exceptions import BrokerUnavailable, DelayQError, ForeignRedis, RedisFull
from .. import dead_letters, flags, stats, workflows
from ..console import Console
from ..health import health
from ..prune import prune
from ..restore import adopt, disown, restore, take_over
from ..show import show

# All but `health` would compare the database's real jobs with this process's empty Redis.
_IDLE_IF_EAGER = ("health", "prune", "restore", "disown", "adopt", "takeover")


class Command(BaseCommand):
    help = "Looks after job queues, their workers, dead letters and records."

    def add_arguments(self, parser: ArgumentParser) -> None:
        subcommands = parser.add_subparsers(dest="subcommand", required=True, title="subcommands")
        common = _django_options()

        def add(name: str, summary: str) -> ArgumentParser:
            return flags.refuse_repeats(
                subcommands.add_parser(name, help=summary, description=summary, parents=[common])
            )

        depths = add("stats", "Print each queue's depths and lag.")
        depths.add_argument("--json", action="store_true", help="Print JSON, keyed by queue.")
        depths.add_argument(
            "--watch",
            nargs="?",
            const=2,
            type=flags.seconds,
            metavar="SECONDS",
            help="Print them again at this interval, until Ctrl-C. Default: 2.",
        )
        probe = add("health", "Fail unless a worker runs on this machine and none is wedged.")
        probe.add_argument("--queue", metavar="NAME", help="Judge only the workers of this queue.")
        one = add("show", "Print a job's state and history; with -v2, every traceback.")
        one.add_argument("id", metavar="ID")
        one.add_argument("--reveal", action="store_true", help="Print secrets as they are.")
        _add_selection_options(add("replay", "Run dead letters again, with a fresh retry budget."))
        _add_selection_options(add("discard", "Give up dead letters for good. Their records stay."))
        for name, summary in [
            ("pause", "Keep all workers from starting a queue's jobs. Running jobs finish."),
            ("resume", "Let workers start a paused queue's jobs again."),
        ]:
            add(name, summary).add_argument("queue", metavar="QUEUE")
        add("prune", 'Delete the records that are older than DELAYQ["RETENTION"] allows.')
        lost = add("restore", "Rebuild the jobs that Redis has lost, from the database.")
        lost.add_argument("--dry-run", action="store_true", help="Count them, and change nothing.")
        copy = add("disown", "Cancel the jobs and schedules that a copied database has inherited.")
        copy.add_argument("--dry-run", action="store_true", help="Count them, and change nothing.")
        other = add("adopt", "Make another installation's schedules fire here.")
        other.add_argument("installation", metavar="ID", help="As `delayq stats` names it.")
        add("takeover", "Make Redis's jobs this database's, and lock any other database out.")
        runs = add("workflows", "Check that this code can go on with the workflows' live runs.")
        runs.add_argument(
            "action",
            choices=["check"],
            help="Replay each run's journal, run no step, and fail if any run would.",
        )

    def execute(self, *args: Any, **options: Any) -> Any:
        if options["subcommand"] == "health":
            # A project's checks may be slow or need its database, and say nothing of a worker.
            options["skip_checks"] = True
        return super().execute(*args, **options)

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            self._run(Console(self.stdout, self.stderr, options["verbosity"]), options)
            self.stdout.flush()
        except BrokenPipeError:
            # The reader has gone, as `head` does. Python would flush to it again on the way out.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise SystemExit(1) from None
        except (ForeignRedis, RedisFull) as error:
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

    def _run(self, console: Console, options: dict[str, Any]) -> None:
        subcommand = options["subcommand"]
        # A health probe runs often, and needs the tasks only to check a queue's name.
        if subcommand != "health" or options["queue"] not in (None, *registry.queue_names()):
            discovery.import_all_once()
        if get_config().eager:
            if subcommand in _IDLE_IF_EAGER:
                console.say('Nothing to do: under DELAYQ["EAGER"] there is no Redis or worker.')
                return
            console.stderr.write(
                """DELAYQ["EAGER"] is on, so this is about this process's jobs only."""
            )
        match subcommand:
            case "stats" if options["watch"] is None:
                stats.print_once(console, as_json=options["json"])
            case "stats":
                stats.watch(self.stdout, options["watch"], as_json=options["json"])
            case "health":
                console.say(health(options["queue"]))
            case "show":
                tracebacks = options["verbosity"] > 1
                for line in show(options["id"], tracebacks=tracebacks, reveal=options["reveal"]):
                    console.say(f"{line}\n", level=0)
            case "replay" | "discard":
                dead_letters.run(console, subcommand, options)
            case "pause":
                get_queue(name := options["queue"]).pause()
                console.say(f"Paused the queue {name}. To undo it: manage.py delayq resume {name}")
            case "resume":
                get_queue(options["queue"]).resume()
                console.say(f"Resumed the queue {options['queue']}.")
            case "prune":
                prune(console)
            case "restore":
                restore(console, dry_run=options["dry_run"])
            case "disown":
                disown(console, dry_run=options["dry_run"])
            case "adopt":
                adopt(console, options["installation"].strip())
            case "takeover":
                take_over(console)
            case "workflows":
                workflows.check(console)


def _django_options() -> ArgumentParser:
    """A parser of Django's standard options, so that they may also follow the subcommand."""
    parser = BaseCommand().create_parser("", "", add_help=False)
    for action in parser._actions:
        # A subcommand's default would overwrite a value that was given before the subcommand.
        action.default = action.help = SUPPRESS
    return parser


def _add_selection_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("ids", nargs="*", metavar="ID", help="The ids of dead letters.")
    add("--queue", metavar="NAME", help="Only those of this queue.")
    add("--task", metavar="NAME", help="Only those of this task, such as shop.tasks.send_webhook.")
    add("--error", metavar="TEXT", help='Only those whose "Type: message" contains this text.')
    add("--all", action="store_true", help="Those of every declared queue.")
    add("--dry-run", action="store_true", help="List them, and change nothing.")
