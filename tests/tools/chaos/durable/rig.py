"""The first part's servers, with this part's project on them."""

from tests.tools.chaos import leftovers
from tests.tools.chaos.durable.ledger import Call, Deed
from tests.tools.chaos.rig import Rig, kill

_SETTINGS = {1: "settings", 2: "next_settings"}
_UNFINISHED = """
    SELECT 1 FROM django_delayq_journalentry AS entry
    LEFT JOIN django_delayq_workflowrun AS run USING (job_id)
    WHERE entry.name = %s AND entry.state != 'done' AND run.is_finished IS NOT TRUE
"""
_OPEN_JOBS = """
    SELECT job_id, task, state, payload, ARRAY(
        SELECT concat_ws(' ', extract(epoch FROM at), kind, state, worker)
        FROM django_delayq_jobevent WHERE record_id = record.job_id ORDER BY version
    ) || ARRAY(
        SELECT concat_ws(' ', 'entry', number, kind, name, state, step_job, deadline)
        FROM django_delayq_journalentry WHERE job_id = record.job_id ORDER BY number
    )
    FROM django_delayq_jobrecord record
    WHERE EXISTS (
        SELECT FROM django_delayq_jobrecord run
        WHERE run.state NOT IN ('succeeded', 'cancelled', 'discarded') AND (
            position(run.job_id IN record.job_id || record.payload) > 0
            OR position(record.job_id IN run.payload) > 0
        )
    )
    ORDER BY job_id
"""


class DurableRig(Rig):
    def __init__(self, folder):
        super().__init__(folder, outbox=True)
        # While it exists, producers start no runs.
        self.full_file = folder / "full"
        # Of the code that a process gets when it starts.
        self.release = 1

    def manage(self, name, arguments, **options):
        settings = f"--settings={__package__}.project.{_SETTINGS[self.release]}"
        return super().manage(name, [*arguments, settings], **options)

    def workers(self, role, size, **options):
        return self.crew(role, size, lambda name: ["runqueue", "-v0", "--threads", "4"], **options)

    def read_stories(self, ledger, prefix):
        ledger.stories.clear()
        with self._connect() as database:
            # One snapshot, so that no deed is known without the call that caused it.
            database.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
            for table, row_class in (("calls", Call), ("deeds", Deed)):
                columns = ", ".join(row_class._fields)
                query = f"SELECT label, {columns} FROM {table} WHERE label ^@ %s ORDER BY id"
                for label, *row in database.execute(query, [prefix]):
                    getattr(ledger.stories[label], table).append(row_class(*row))

    def has_unfinished_step(self, task):
        """This only times the deploy. No verdict depends on a journal."""
        with self._connect() as database:
            return bool(database.execute(_UNFINISHED, [task]).fetchone())

    def describe_open_jobs(self):
        """What the queue has on unfinished jobs and their steps, to help explain a failure."""
        with self._connect() as database:
            for *job, history in database.execute(_OPEN_JOBS):
                yield "\n  ".join([" ".join(job), *history])
        for entry in leftovers.read(self.redis.client):
            yield "Redis: {} has {} {}".format(*entry)

    def create_rows(self, count):
        self._execute(f"INSERT INTO counters SELECT generate_series(1, {count:d}), 0")
        self._execute("ANALYZE counters")

    def read_wrong_rows(self):
        with self._connect() as database:
            query = "SELECT id, changes FROM counters WHERE changes != 1"
            return dict(database.execute(query).fetchall())


def stop_gracefully(crew, names):
    leaving = [crew.members.pop(name) for name in names]
    try:
        for worker in leaving:
            worker.popen.terminate()
        for worker in leaving:
            worker.wait(90)
    finally:
        for worker in leaving:
            kill(worker)
