"""The `Reporter` turns each settled attempt into a log line, signals, metrics and Sentry data."""
