"""What both kinds of process use: the `Service` base, the config, shared memory and logging."""
