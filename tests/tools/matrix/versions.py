"""Run in a corner's environment: prints the versions in use, and fails unless they are its own."""

import platform
import sys
from importlib import metadata

from packaging.specifiers import SpecifierSet

from tests.support.servers import RedisServer
from tests.tools.matrix.corners import CORNERS

ALWAYS_SHOWN = ("django", "redis", "django-redis", "hiredis", "django-tasks")
LABELS = {"redis": "redis-py"}


def installed(package):
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def running_server():
    """Its kind and version, by its own account, when it is started as the tests start it."""
    with RedisServer() as server:
        info = server.client.info("server")
    # Valkey gives a redis_version too, for the sake of old clients.
    kind = "valkey" if "valkey_version" in info else "redis"
    return f"{kind}-server", info[f"{kind}_version"]


def in_use(corner):
    packages = {name: installed(name) for name in (*ALWAYS_SHOWN, *corner.pins, *corner.without)}
    return dict([("python", platform.python_version()), running_server(), *packages.items()])


def mismatches(corner, found):
    kind, version = corner.server.split("-")
    wanted = {"python": f"=={corner.python}.*", f"{kind}-server": f"=={version}.*", **corner.pins}
    for name, pin in wanted.items():
        if not found.get(name) or found[name] not in SpecifierSet(pin):
            yield f"{name} should be {pin}, but is {found.get(name) or 'missing'}"
    for name in corner.without:
        if found[name]:
            yield f"{name} should be missing, but is {found[name]}"


def describe(found):
    return ", ".join(
        f"{LABELS.get(name, name)} {version}" if version else f"no {name}"
        for name, version in found.items()
    )


def main():
    corner = CORNERS[sys.argv[1]]
    found = in_use(corner)
    print(describe(found))
    if wrong := list(mismatches(corner, found)):
        sys.exit(f"{'; '.join(wrong)}. Set the corner up again with --fresh.")


if __name__ == "__main__":
    main()
