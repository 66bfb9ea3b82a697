"""`manage.py runqueue`: a supervisor process that runs no task, over child processes that do.

The packages import only from left to right: supervisor, process (a child), reporting, execution,
runtime. To follow a job, start at process/dispatcher.py.
"""
