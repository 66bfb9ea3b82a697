"""Makes the worker's log visible without touching what the project has configured."""

import logging


def configure_logging(verbosity: int) -> None:
    logger = logging.getLogger("django_delayq")
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.DEBUG if verbosity > 1 else logging.INFO)
    if not logging.getLogger("django_delayq.worker").hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)-7s %(message)s"))
        logger.addHandler(handler)
