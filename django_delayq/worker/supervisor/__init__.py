"""The parent process. `supervisor` keeps the children running, and lists its services."""
