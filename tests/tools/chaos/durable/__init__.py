"""The second part of `make chaos`: workflows under faults, races with a timeout, and a loop."""
