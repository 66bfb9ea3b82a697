"""Schedules: those that tasks declare in code, and those that are rows."""
