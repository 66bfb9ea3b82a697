"""What Redis says of its own work."""

from contextlib import contextmanager


def cpu_seconds(client):
    """Of all its threads, in the kernel too."""
    info = client.info("cpu")
    return info["used_cpu_user"] + info["used_cpu_sys"]


def script_micros(client):
    stats = client.info("commandstats")
    return sum(stats.get(f"cmdstat_{name}", {}).get("usec", 0) for name in ("eval", "evalsha"))


@contextmanager
def slow_scripts(client):
    """Gives a list that ends up with the milliseconds of each script that took over 0.1.

    They include any time for which Redis had no core.
    """
    usual, millis = client.config_get("slowlog-*"), []
    client.config_set("slowlog-log-slower-than", 100, "slowlog-max-len", 100_000)
    client.slowlog_reset()
    yield millis
    log = client.slowlog_get(-1)
    millis += [entry["duration"] / 1000 for entry in log if entry["command"].startswith(b"EVAL")]
    for name, value in usual.items():
        client.config_set(name, value)
