"""The measured projects, each in a folder that only its own processes import.

Each has a module `tasks` with `migrate()`, `enqueue_ping()` and `start(steps, key, total)`, which
enqueues a workflow of three "plain" or "atomic" steps. The last step counts towards `total`.
"""
