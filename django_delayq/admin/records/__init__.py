"""The list of job records, with its filters and search."""
