import os
import re
import sys

from tests.packaging import installs


def test_the_shops_own_tests_pass_in_parallel_and_without_a_redis(tmp_path):
    environment = installs.clean_environment(
        DEMO_DIR=os.fspath(tmp_path),
        PYTHONPATH=os.fspath(installs.CHECKOUT),
        SHOP_REDIS_URL=f"unix://{tmp_path}/none.sock",
    )
    manage = installs.CHECKOUT / "example_project" / "manage.py"

    output = installs.run(
        sys.executable, manage, "test", "shop", "--parallel=2", cwd=tmp_path, env=environment
    )

    assert int(re.search(r"Found (\d+) test", output)[1]) >= 87
