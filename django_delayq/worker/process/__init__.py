"""A child process. `main` sets it up, and the `dispatcher` claims, starts and settles its jobs."""
