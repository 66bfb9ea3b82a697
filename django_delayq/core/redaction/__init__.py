"""Keeps secrets out of logs, pages, error reports and stored records.

`secrets` recognizes them by name and masks text, and `stored` masks a job's stored JSON. On those
build `job_text` for people, `scrubber` for the records, and `errors` for exceptions.
"""
