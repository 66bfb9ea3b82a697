"""The folder where the demo keeps its database, its Redis files and its generated secrets.

The settings read it too, so `manage.py` in a second terminal reaches the running demo.
"""

import os
import secrets
from pathlib import Path

STATE_DIR = Path(os.environ.get("DEMO_DIR") or Path(__file__).parents[2] / ".demo").resolve()
REDIS_URL_FILE = STATE_DIR / "redis-url"
# The site's buttons only make these files. demo.py does the rest, and to no Redis but its own.
STOP_REDIS_FILE = STATE_DIR / "stop-redis"
ERASE_REDIS_FILE = STATE_DIR / "erase-redis"
# While this one exists, the simulated warehouse refuses every call.
WAREHOUSE_DOWN_FILE = STATE_DIR / "warehouse-down"


def secret(name: str, length: int = 32) -> str:
    """A random value that is made on first use and stays the same afterwards."""
    path = STATE_DIR / name
    if not path.exists():
        STATE_DIR.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
    if not path.read_text():
        path.write_text(secrets.token_hex(length))
    return path.read_text()


def redis_url() -> str:
    try:
        return REDIS_URL_FILE.read_text()
    except FileNotFoundError:
        # No demo is running. Redis's usual port could be another project's, so point at nothing.
        return f"unix://{STATE_DIR}/run-make-demo-first.sock"


def password(username: str) -> str:
    return secret(f"{username}-password", length=8)
