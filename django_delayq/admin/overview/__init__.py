"""The overview page: depths, charts, warnings, and pausing a queue."""
