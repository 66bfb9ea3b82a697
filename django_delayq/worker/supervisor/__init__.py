"""The parent process: keeps children running, and hosts the background services."""
