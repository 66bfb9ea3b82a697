import multiprocessing
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from django.core.cache import caches

from django_delayq import BrokerError, BrokerUnavailable, ConfigurationError
from django_delayq.broker import get_server, server_info
from django_delayq.core.conf import get_config
from tests.broker.looking import depths, drain, ids
from tests.project.tasks import echo
from tests.support.claiming import HandWorker

pytestmark = pytest.mark.usefixtures("client")

PASSWORD = "hunter2/@x"
IN_URL = "hunter2%2F%40x"


@pytest.fixture
def use_cache(settings):
    def use(location, **options):
        cache = {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": location}
        settings.CACHES = {**settings.CACHES, "queue": {**cache, "OPTIONS": options}}
        settings.DELAYQ = {"CACHE": "queue"}

    return use


def assert_a_job_runs():
    job, worker = echo.enqueue("é"), HandWorker()
    worker.succeed(*worker.claim(), result="ü")
    assert job.result() == "ü"
    assert server_info(get_server()).version >= (7, 0)


@pytest.mark.real_redis
def test_a_url_gives_the_password_and_the_database(own_redis, configure):
    server = own_redis("--requirepass", PASSWORD)
    configure(URL=f"redis://:{IN_URL}@127.0.0.1:{server.port}/3")

    assert_a_job_runs()
    with redis.Redis("127.0.0.1", server.port, password=PASSWORD) as client:
        assert list(client.info("keyspace")) == ["db3"]


@pytest.mark.real_redis
@pytest.mark.parametrize("query", ["decode_responses=True", "protocol=3"])
def test_a_urls_way_of_reading_replies_changes_nothing(redis_server, configure, query):
    configure(URL=f"{redis_server.url}?{query}")

    assert_a_job_runs()


@pytest.mark.real_redis
@pytest.mark.parametrize("by_alias", [False, True])
def test_a_unix_socket_works(own_redis, configure, use_cache, by_alias):
    server = own_redis("--unixsocket", "redis.sock")
    url = f"unix://{server.directory}/redis.sock?db=2"
    use_cache(url) if by_alias else configure(URL=url)

    assert_a_job_runs()
    assert list(server.client.info("keyspace")) == ["db2"]


@pytest.mark.real_redis
def test_an_alias_lends_its_settings_and_its_own_client_stays_as_it_was(own_redis, use_cache):
    server = own_redis("--requirepass", PASSWORD)
    use_cache(server.url, PASSWORD=PASSWORD, CONNECTION_POOL_KWARGS={"decode_responses": True})
    cache_client = caches["queue"].client.get_client()

    assert_a_job_runs()
    assert cache_client.echo("text") == "text"


@pytest.mark.real_redis
def test_an_alias_may_have_a_semicolon_in_its_password(own_redis, use_cache):
    server = own_redis("--requirepass", "semi;colon")
    use_cache(f"redis://:semi;colon@127.0.0.1:{server.port}/0")

    assert_a_job_runs()


@pytest.mark.real_redis
def test_of_an_alias_with_replicas_the_primary_is_used(redis_server, use_cache, tmp_path):
    use_cache([redis_server.url, f"unix://{tmp_path}/replica.sock"])

    assert_a_job_runs()


@pytest.mark.real_redis
@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("redis://:{password}@127.0.0.1:{port}/0", "refused the user name or password"),
        ("redis://127.0.0.1:{port}/0?password={password}", "refused the user name or password"),
        ("unix://:{password}@{folder}/none.sock", "cannot be reached"),
    ],
)
def test_errors_never_show_the_password(own_redis, configure, url, complaint):
    server = own_redis("--requirepass", "another")
    configure(URL=url.format(password=IN_URL, port=server.port, folder=server.directory))

    with pytest.raises(BrokerUnavailable, match=complaint) as caught:
        echo.enqueue()

    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert "hunter2" not in repr(get_config())


@pytest.mark.real_redis
def test_a_database_that_redis_lacks_is_never_swapped_for_another(redis_server, configure):
    configure(URL=redis_server.url.removesuffix("0") + "99")

    for _ in range(2):
        with pytest.raises(BrokerError, match="out of range"):
            echo.enqueue()
    assert redis_server.client.dbsize() == 0


@pytest.mark.real_redis
@pytest.mark.parametrize("query", ["socket_timeout=soon", "colour=red"])
def test_a_bad_option_in_the_url_is_a_configuration_error(redis_server, configure, query):
    configure(URL=f"{redis_server.url}?{query}")

    with pytest.raises(ConfigurationError, match=query.partition("=")[0]):
        echo.enqueue()


def test_projects_with_different_prefixes_share_nothing(configure):
    ours = echo.using(key=7).enqueue()

    configure(PREFIX="other")
    assert (depths(), echo.by_key(7).cancel()) == ({}, "not_found")
    theirs = echo.using(key=7).enqueue()
    assert ids(drain(HandWorker())) == [theirs.id]

    configure(PREFIX="delayq")
    assert ours.state == "ready"


def enqueue_and_read_back(count=100):
    for _ in range(count):
        job = echo.enqueue()
        assert job.info().id == job.id


def test_threads_can_enqueue_at_once():
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(enqueue_and_read_back, [100] * 6))

    assert depths() == {"ready": 600}


@pytest.mark.real_redis
def test_forked_processes_share_neither_connections_nor_ids_with_their_parent():
    echo.enqueue()
    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=enqueue_and_read_back) for _ in range(3)]

    for child in children:
        child.start()
    enqueue_and_read_back()
    for child in children:
        child.join()

    assert [child.exitcode for child in children] == [0] * 3
    assert len(set(ids(drain(HandWorker())))) == 401
