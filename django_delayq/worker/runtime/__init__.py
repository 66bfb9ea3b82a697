"""What the supervisor and its children both use."""
