"""What a run was measured on."""

import json
import os
import platform
import re
import subprocess
from importlib import metadata
from pathlib import Path

from tests.support import programs
from tests.tools.benchmarks.peers import environment
from tests.tools.benchmarks.peers.contenders import CONTENDERS, OURS


def machine():
    listing = Path("/proc/cpuinfo")
    model = listing.exists() and re.search(r"model name\s*: (.+)", listing.read_text())
    return f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}"


def versions(contenders, with_postgres):
    servers = {"Redis": programs.find_redis()}
    if with_postgres:
        servers["PostgreSQL"] = programs.find_postgres()
    peers = [CONTENDERS[name] for name in contenders if name != OURS]
    if not all(peer.is_python for peer in peers):
        servers["Node"] = environment.node()
    return {
        "Python": platform.python_version(),
        **{name: _version_of(program) for name, program in servers.items()},
        "Django": metadata.version("django"),
        "redis-py": metadata.version("redis"),
        **{name: metadata.version(name) for name in ("hiredis", "uvloop")},
        CONTENDERS[OURS].label: environment.project()["version"],
        **{peer.label: _version_of_peer(peer) for peer in peers},
    }


def _version_of_peer(peer):
    if peer.is_python:
        return metadata.version(peer.distribution)
    package = environment.NODE_MODULES / peer.distribution / "package.json"
    return json.loads(package.read_text())["version"]


def _version_of(program):
    return re.search(r"\d+(\.\d+)+", subprocess.check_output([program, "--version"], text=True))[0]
