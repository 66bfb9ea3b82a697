"""How to reach Redis, in each topology, and run scripts on it."""
