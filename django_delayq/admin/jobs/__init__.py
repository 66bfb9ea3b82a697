"""The list of unfinished jobs, one job's page, and running, rescheduling or cancelling a job."""
