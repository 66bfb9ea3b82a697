"""Jobs that wait for other jobs: `using(after=...)`."""
