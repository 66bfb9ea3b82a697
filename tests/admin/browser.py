"""A staff user who reads the admin's pages and presses their buttons, with CSRF checks on."""

from html.parser import HTMLParser
from urllib.parse import urljoin

from django.contrib.admin.utils import quote
from django.test import Client

QUEUES = "/admin/django_delayq/queuelist/"
DEAD_LETTERS = "/admin/django_delayq/deadletterlist/"
RECORDS = "/admin/django_delayq/jobrecord/"
JOBS = "/admin/django_delayq/joblist/"
WORKERS = "/admin/django_delayq/workerlist/"
SCHEDULES = "/admin/django_delayq/schedulelist/"
SCHEDULE_ROWS = "/admin/django_delayq/schedule/"
ADD_SCHEDULE = f"{SCHEDULE_ROWS}add/"
ON_SCHEDULES = ("view_schedule", "add_schedule", "change_schedule", "delete_schedule")
SECTIONS = (QUEUES, JOBS, DEAD_LETTERS, RECORDS, WORKERS, SCHEDULE_ROWS)


def job_url(job_id):
    return f"{RECORDS}{quote(job_id)}/change/"


def schedule_url(row, view="change"):
    return f"{SCHEDULE_ROWS}{row.pk}/{view}/"


class Page(HTMLParser):
    def __init__(self, browser, response):
        super().__init__()
        self._browser = browser
        self._words = []
        self._form = {}
        self._action = None
        self._button = None
        self._href = None
        self.url = response.wsgi_request.get_full_path()
        self.status = response.status_code
        self.tags = []
        self.buttons = []
        self.links = []
        self.html = response.content.decode()
        self.feed(self.html)
        self.text = " ".join(self._words)

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        self.tags.append((tag, attrs))
        if tag == "form":
            self._form, self._action = {}, attrs.get("action", self.url)
        elif tag == "a":
            self._href = attrs.get("href")
        elif tag == "input" and attrs["type"] == "hidden":
            self._form.setdefault(attrs["name"], []).append(attrs.get("value", ""))
        elif tag == "button":
            self._button = {"formaction": self._action} | attrs

    def handle_data(self, data):
        self._words += data.split()
        if self._button is not None:
            self.buttons.append((data.strip(), self._button, self._form))
            self._button = None
        if self._href is not None:
            self.links.append((data.strip(), urljoin(self.url, self._href)))
            self._href = None

    @property
    def labels(self):
        return {label for label, *_ in [*self.buttons, *self.links]}

    @property
    def ticks(self):
        return [attrs["value"] for _, attrs in self.tags if attrs.get("name") == "selected"]

    def press(self, label, row=0, **changes):
        _, button, hidden = [found for found in self.buttons if found[0] == label][row]
        own = {button["name"]: button["value"]} if "name" in button else {}
        return self._browser.post(button["formaction"], hidden | own | changes)

    def follow(self, label, row=0):
        return self._browser.open([url for text, url in self.links if text == label][row])

    def shows(self, jobs):
        """Those of `jobs` that the page names, in its order."""
        return sorted((j for j in jobs if j.id in self.text), key=lambda j: self.text.index(j.id))

    def next_page(self):
        links = [attrs["href"] for _, attrs in self.tags if attrs.get("rel") == "next"]
        return self._browser.open(urljoin(self.url, links[0])) if links else None


class Browser:
    def __init__(self, user):
        self._client = Client(enforce_csrf_checks=True)
        self._client.force_login(user)
        self.user = user

    def open(self, url, **query):
        return Page(self, self._client.get(url, query, follow=True))

    def post(self, url, data):
        return Page(self, self._client.post(url, data, follow=True))

    def post_with_token(self, url, data):
        self.open("/admin/")
        token = self._client.cookies["csrftoken"].value
        return self.post(url, {"csrfmiddlewaretoken": token, **data})
