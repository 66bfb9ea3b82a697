import subprocess
import sys

import pytest

from tests.formats import redis_data
from tests.formats.saved_data import FOLDER, SavedData
from tests.support.workers import ROOT

pytestmark = pytest.mark.slow


def test_a_saved_version_is_not_overwritten_unasked():
    before = SavedData.read(FOLDER / "1")

    command = [sys.executable, "-m", "tests.formats", "1"]
    refusal = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert refusal.returncode == 2
    assert "--force" in refusal.stderr
    assert SavedData.read(FOLDER / "1") == before


def test_bytes_that_are_no_text_and_an_emptied_stream_are_saved(redis_server, tmp_path):
    client = redis_server.client
    client.hset("packed", b"\xff\x00", b"\x80\n")
    client.xadd("stream", {"e": "gone"}, id="5-1", maxlen=0, approximate=False)
    SavedData("0001_initial", {}, list(redis_data.dump(client)), []).write(tmp_path)
    client.flushall()

    redis_data.load(client, SavedData.read(tmp_path).commands)

    assert client.hgetall("packed") == {b"\xff\x00": b"\x80\n"}
    stream = client.xinfo_stream("stream")
    assert (stream["length"], stream["last-generated-id"]) == (0, b"5-1")
