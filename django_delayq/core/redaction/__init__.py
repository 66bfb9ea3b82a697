"""Keeps secrets out of logs, pages, error reports and stored records."""
