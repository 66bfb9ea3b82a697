import pytest
import trustme

from tests.support.servers import HOST
from tests.worker.conftest import burst, workers

__all__ = ["burst", "workers"]


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A folder with ca.pem, and the certificates that it has signed, each with its key."""
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name, host in {"server": HOST, "client": HOST, "named": "localhost"}.items():
        pair = authority.issue_cert(host).private_key_and_cert_chain_pem
        pair.write_to_path(folder / f"{name}.pem")
    return folder


@pytest.fixture
def use_cache(settings):
    """Makes the queue use this entry of CACHES. Returns the settings for `manage`."""

    def use(cache, **delayq):
        settings.CACHES = {**settings.CACHES, "queue": cache}
        settings.DELAYQ = {"CACHE": "queue", **delayq}
        return {"CACHES": settings.CACHES}

    return use
