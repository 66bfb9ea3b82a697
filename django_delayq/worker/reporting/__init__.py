"""Reports how attempts end: log lines, signals, metrics and Sentry."""
