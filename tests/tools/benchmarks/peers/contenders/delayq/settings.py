from tests.tools.benchmarks.peers.contenders import is_tuned, setup

SECRET_KEY = "benchmark"
INSTALLED_APPS = ["django_delayq"]
DATABASES = {
    "default": setup().get("database")
    or {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": f"{setup()['folder']}/records.sqlite3",
        "OPTIONS": {
            "transaction_mode": "IMMEDIATE",
            "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL",
        },
    }
}
DELAYQ = {"URL": setup()["url"], "IMPORTS": ["tasks"]}
DELAYQ["QUEUES"] = {f"queue-{number}": {} for number in range(1, setup()["queues"])}
if is_tuned():
    DELAYQ["AUDIT"] = "off"
if setup()["purpose"] == "quiet":
    DELAYQ["IDLE_CHECK"] = 300
