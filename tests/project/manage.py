import atexit
import gc
import sys

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    # The collections at its exit are a third of what a short process costs.
    atexit.register(gc.freeze)
    execute_from_command_line(sys.argv)
