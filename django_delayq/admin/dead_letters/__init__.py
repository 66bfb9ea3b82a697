"""The list of dead letters, and replaying or discarding them."""
