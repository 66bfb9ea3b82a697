"""A child process: claims jobs from Redis, starts them and settles them."""
