"""What users call: tasks, jobs, queues and the running job.

A job begins in `task`, is encoded in `enqueue`, and goes on to `engine.submit`.
"""
