"""An `Executor` begins an `Attempt`, `invoke` calls its task, and `outcomes` settles it."""
