"""`manage.py runqueue`: a supervisor that runs no task, over child processes that do."""
