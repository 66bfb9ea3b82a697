"""The schedules: their list, and the pages that change those which are rows."""
