"""A project for the tests. A worker that a test starts gets its differences in the environment."""

import faulthandler
import json
import os
import signal
import sys

import pymysql

from tests.project import clock

SECRET_KEY = "tests"
ALLOWED_HOSTS = ["*"]
ROOT_URLCONF = "tests.project.urls"
STATIC_URL = "/static/"
TIME_ZONE = "UTC"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_delayq",
    "tests.project",
]
MIDDLEWARE = [
    "tests.project.policies.content_security_policy",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "django.template.context_processors.request",
            ]
        },
    }
]

# Django asks for mysqlclient, which has no wheels for Linux or macOS.
pymysql.install_as_MySQLdb()

# tests/support/databases.py fills in where the servers and files are.
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": ":memory:",
        "OPTIONS": {
            "transaction_mode": "IMMEDIATE",
            "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL",
        },
    },
    "postgres": {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "HOST": "/none"},
    "mysql": {"ENGINE": "django.db.backends.mysql", "NAME": "delayq", "HOST": "/none"},
}
DELAYQ = {"URL": "unix:///nonexistent/redis.sock"}

if seconds := os.environ.get(clock.SKEW_VARIABLE):
    clock.skew(float(seconds))

if differences := os.environ.get("DELAYQ_TEST_SETTINGS"):
    globals().update(json.loads(differences))
    # For a test that has failed to ask where each thread stands.
    faulthandler.register(signal.SIGUSR1, sys.__stderr__)
