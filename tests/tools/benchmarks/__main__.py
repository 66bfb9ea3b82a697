"""`make bench`: the comparison with other queues, unless a flag asks for other measures."""

import importlib
import sys

_MODULES = {
    "--own": "own",
    "--pages": "own",
    "--scale": "scale.__main__",
    "--schedules": "tenants.__main__",
    "--groups": "tenants.__main__",
    "--workflows": "workflows.__main__",
    "--against": "against",
}


def main(argv):
    # Only the chosen one is imported, since some set Django up.
    module = next((_MODULES[flag] for flag in argv if flag in _MODULES), "peers.__main__")
    return importlib.import_module(f"tests.tools.benchmarks.{module}").main(argv)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
