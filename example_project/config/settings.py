"""Settings for a shop on your own machine. DEBUG is on: do not serve it to a network."""

import json
import os
from datetime import timedelta

from config import state

# What django-delayq needs: the app, and a django-redis alias called "delayq".

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_delayq",
    "shop",
]

CACHES = {
    "default": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"},
    # An alias of its own, because cache.clear() empties the whole Redis database behind it.
    "delayq": {
        "BACKEND": "django_redis.cache.RedisCache",
        "LOCATION": os.environ.get("SHOP_REDIS_URL") or state.redis_url(),
    },
}

# All of this is optional.
DELAYQ = {
    # The modules with tasks, besides shop.tasks.
    "IMPORTS": [
        "shop.billing",
        "shop.customers",
        "shop.dead_letters",
        "shop.deadlines",
        "shop.deliveries",
        "shop.digests",
        "shop.reports",
        "shop.trials",
        "shop.webhooks",
    ],
    # The records of discarded dead letters stay for ever, as the archive.
    "RETENTION": {"discarded": None},
}

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": state.STATE_DIR / "shop.sqlite3",
        "OPTIONS": {
            # The site and the worker write at the same time; WAL lets reads carry on meanwhile.
            "init_command": "PRAGMA journal_mode=WAL",
            # SQLite ignores select_for_update(). This takes its one write lock at the start of
            # each transaction instead, so that writers wait their turn rather than fail.
            "transaction_mode": "IMMEDIATE",
            "timeout": 20,
        },
    }
}
if database := os.environ.get("SHOP_DATABASE"):
    DATABASES["default"] = json.loads(database)

# A real shop would allow half an hour. This is short enough to watch.
ORDER_TIMEOUT = timedelta(seconds=float(os.environ.get("ORDER_TIMEOUT") or 30))
# From a sign-up to the reminder.
REMINDER_DELAY = timedelta(seconds=float(os.environ.get("REMINDER_DELAY") or 24 * 3600))
# How long a dead letter rests before the shop replays it, and how often the shop looks for
# dead letters and for orders that have no timer.
REPLAY_AFTER = timedelta(seconds=float(os.environ.get("REPLAY_AFTER") or 60))
# A real shop would allow weeks. The reminder comes a third of this before the trial's end.
TRIAL_LENGTH = timedelta(seconds=float(os.environ.get("TRIAL_LENGTH") or 30))
# How long the shop waits for a new card after each declined charge.
CARD_TIMEOUT = timedelta(seconds=float(os.environ.get("CARD_TIMEOUT") or 15))
# Who hears of each change to an order. Both are simulated, and no name under .example exists.
WEBHOOK_ENDPOINTS = {
    "accounts": "https://accounts.example/hooks/shop",
    "analytics": "https://analytics.example/hooks/shop",
}

# The rest is ordinary Django.

DEBUG = True
SECRET_KEY = state.secret("secret-key")
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
ROOT_URLCONF = "config.urls"
STATIC_URL = "static/"
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"
EMAIL_SUBJECT_PREFIX = "[Slow Growers] "
DEFAULT_FROM_EMAIL = SERVER_EMAIL = "shop@example.com"
ADMINS = [("Admins", "admins@example.com")]
MANAGERS = [("Managers", "managers@example.com")]

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    # An open order page polls every second, which would bury the worker's lines.
    "loggers": {"django.server": {"level": "WARNING"}},
}
