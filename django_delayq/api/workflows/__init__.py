"""Workflows: functions whose steps and waits are journalled, and so survive any restart."""
