"""Saves jobs, outbox rows and records in every state, as this code stores them."""

import argparse

from tests.formats import redis_data, rows
from tests.formats.saved_data import FOLDER, SavedData
from tests.tools.benchmarks.rig import Rig


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m tests.formats", description=__doc__)
    parser.add_argument("version", type=int, help="names the folder under tests/formats/saved/")
    parser.add_argument("--force", action="store_true", help="overwrite one that is not released")
    options = parser.parse_args(argv)
    folder = FOLDER / str(options.version)
    if folder.exists() and not options.force:
        parser.error(
            f"version {options.version} is saved already, and users may have such data. Give the "
            "next number, or --force if no release has written it."
        )

    with Rig() as rig, rig.fresh(database="postgres"), rig.fresh("all", IMPORTS=[]):
        # It declares tasks and imports models, so Django must be set up first.
        from tests.formats.story import Story

        ids = Story(rig.redis).tell()
        commands = list(redis_data.dump(rig.redis.client))
        tables = [*rows.dump("default"), *rows.dump("postgres")]
        SavedData(rows.latest_migration(), ids, commands, tables).write(folder)
    print(f"Saved {len(ids)} jobs in {folder}")


if __name__ == "__main__":
    main()
