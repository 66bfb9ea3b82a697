"""What users call: tasks, jobs, queues and the running job."""
