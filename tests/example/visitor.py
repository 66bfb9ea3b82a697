"""Someone using the demo over HTTP, with cookies and CSRF tokens as in a browser."""

import re
from datetime import datetime
from http.cookiejar import CookieJar
from urllib.parse import urlencode, urlsplit
from urllib.request import HTTPCookieProcessor, ProxyHandler, Request, build_opener
from uuid import uuid4

from django.core.files.uploadedfile import SimpleUploadedFile
from django.test.client import BOUNDARY, MULTIPART_CONTENT, encode_multipart


def order_id(order: str) -> str:
    """From the path of its page."""
    return order.split("/")[2]


class Visitor:
    def __init__(self, site: str) -> None:
        self._site = site
        self._cookies = CookieJar()
        self._opener = build_opener(ProxyHandler({}), HTTPCookieProcessor(self._cookies))
        self.get("/")

    def get(self, path: str) -> str:
        return self._open(path, None)

    def post(self, path: str, **fields: object) -> str:
        return self._open(path, urlencode(self._with_csrf_token(fields)).encode())

    def start_trial(self, email: str, card: str) -> str:
        """Return the path of the trial's page."""
        self.post("/trials/", email=email, card=card, token=uuid4())
        return self.path

    def import_delivery(self, content: bytes) -> str:
        """Return the path of the import's page."""
        file = SimpleUploadedFile("delivery.csv", content)
        body = encode_multipart(BOUNDARY, self._with_csrf_token({"file": file, "token": uuid4()}))
        self._open("/deliveries/", body, {"Content-Type": MULTIPART_CONTENT})
        return self.path

    def import_progress(self, delivery: str) -> tuple[str, int]:
        """Its phase, and how many lines are in the stock."""
        phase, done = re.search(
            r'data-phase="(\w+)" data-done="(\d+)"', self.get(delivery)
        ).groups()
        return phase, int(done)

    def log_in(self, password: str) -> str:
        return self.post("/admin/login/?next=/admin/", username="admin", password=password)

    def sign_up(self, email: str, **fields: object) -> str:
        return self.post("/sign-up/", email=email, **fields)

    def reserve(self, product: str, quantity: int = 1) -> str:
        """Check out, and return the path of the order's page."""
        page = self.post(f"/checkout/{product}/", quantity=quantity)
        assert self.path.startswith("/orders/"), page
        return self.path

    def buy(self, product: str, quantity: int = 1) -> str:
        order = self.reserve(product, quantity)
        self.post(order + "pay/")
        return order

    def sold(self, product: str) -> int:
        within_its_card = rf'(?s)id="{product}"(?:(?!</li>).)*?(\d+) sold'
        return int(self._find("/", within_its_card) or 0)

    def stock(self, product: str) -> int:
        return int(self._find("/", rf'id="{product}" data-stock="(\d+)"'))

    def status(self, order: str) -> str | None:
        return self._find(order, r'data-status="(\w+)"')

    def number(self, order: str) -> str | None:
        return self._find(order, r">Order (\w+) ·")

    def timer_due_at(self, order: str) -> datetime | None:
        moment = self._find(order, r'<time datetime="([^"]+)"')
        return datetime.fromisoformat(moment) if moment else None

    def timer_state(self, order: str) -> str | None:
        return self._find(order, r'cancel_unpaid</code> <span class="badge (\w+)"')

    def press(self, order: str, label: str) -> None:
        address = self._find(order, rf'formaction="([^"]+)">{label}<')
        assert address, f"{order} has no button {label!r}"
        self.post(address)

    def webhook_state(self, order: str) -> str | None:
        return self._find(order, r'notify_warehouse</code> <span class="badge (\w+)"')

    def _find(self, path: str, pattern: str) -> str | None:
        match = re.search(pattern, self.get(path))
        return match[1] if match else None

    def _with_csrf_token(self, fields: dict[str, object]) -> dict[str, object]:
        [token] = (cookie.value for cookie in self._cookies if cookie.name == "csrftoken")
        return {"csrfmiddlewaretoken": token, **fields}

    def _open(self, path: str, body: bytes | None, headers: dict[str, str] | None = None) -> str:
        request = Request(self._site + path, body, headers or {})
        with self._opener.open(request, timeout=30) as response:
            self.path = urlsplit(response.url).path
            return response.read().decode()
