"""Every button and column is in view, whatever room the window and Django's sidebars leave."""

import pytest
from playwright.sync_api import expect

from django_delayq import get_queue
from tests.admin.browser import DEAD_LETTERS, QUEUES, RECORDS, SECTIONS
from tests.admin.scenery import count_attempts, heartbeat, tick_once
from tests.admin.tour import set_the_scene
from tests.browser.conftest import STRICT
from tests.support.claiming import dead_letter, declare_task, store_events

# At 1,150 and 1,215 px, the jobs and the records have the least room in which they are tables.
WIDTHS = (360, 768, 820, 1024, 1100, 1150, 1215, 1280, 1440)
LONG = "unbroken" * 20
LONG_QUEUE = "notifications_for_warehouse_in_rotterdam"

# Only a block of code may scroll sideways, and only the status line's warning may be shortened.
FAULTS = """() => {
    const faults = new Set();
    const note = (element, fault) => {
        const [text] = element.textContent.trim().match(/.{0,20}/);
        faults.add(`${element.localName}.${element.className} "${text}" ${fault}`);
    };
    const sidebar = document.getElementById("toggle-nav-sidebar");
    for (const _ of ["as it is", "toggled"]) {
        const where = document.querySelector(".main.shifted") ? "beside the sidebar" : "";
        const frames = "html, #content, .delayq, .delayq-scroll, .results, #changelist-filter, "
            + ".delayq :is(.delayq-card, .delayq-freshness, th, td)";
        for (const frame of document.querySelectorAll(frames)) {
            if (frame.scrollWidth > frame.clientWidth + 1) note(frame, `overflows ${where}`);
        }
        const needed = ".delayq :is(td, tbody th, button, a, input:not([type=hidden]))";
        for (const part of document.querySelectorAll(needed)) {
            const isFolded = part.closest("details:not([open]), .delayq-freshness");
            const isEmpty = part.matches("td") && !part.textContent.trim();
            if (!part.checkVisibility() && !isFolded && !isEmpty) note(part, `is hidden ${where}`);
        }
        const line = document.getElementById("delayq-freshness");
        if (line?.scrollHeight > line?.clientHeight) note(line, `is cut off ${where}`);
        sidebar.click();
    }
    return [...faults];
}"""

pytestmark = pytest.mark.usefixtures("strict_policy")


@pytest.fixture(params=["en", "zh-hans"])
def page(request, settings, open_admin, admin_user):
    settings.LANGUAGE_CODE = request.param
    return open_admin(admin_user)


@pytest.fixture
def urls(redis_server, transactional_db, scratch_registry):
    """The tour's pages, with long names and large figures."""
    task = declare_task(f"warehouse.tasks.{LONG[:80]}")
    urls = set_the_scene(task, arguments=[LONG], key=LONG, echoed=LONG)
    other = declare_task(f"reports.{LONG[:80]}", queue=LONG_QUEUE)
    dead_letter(other, error=type(LONG[:60], (Exception,), {})())
    hours = ",".join(map(str, range(0, 24, 2)))
    zone = "America/Argentina/Buenos_Aires"
    tick_once(declare_task(LONG[:80], queue=LONG_QUEUE, cron=f"0 {hours} * * *", timezone=zone))
    store_events()
    count_attempts(other, succeeded=123_456_789, failed=1_234_567, dead=123_456, duration=4000)
    heartbeat(f"{LONG[:63]}:4194304:aa")
    get_queue(LONG_QUEUE).pause()
    return [*urls, f"{RECORDS}?time=failed", f"{DEAD_LETTERS}?queue={LONG_QUEUE}"]


def faults_at_each_width(page):
    faults = []
    for width in WIDTHS:
        page.set_viewport_size({"width": width, "height": 800})
        faults += [f"{page.url} at {width} px: {fault}" for fault in page.evaluate(FAULTS)]
    return faults


def test_every_page_fits_its_room_and_obeys_a_strict_policy(page, urls):
    faults = []
    for url in urls:
        assert page.goto(url).headers["content-security-policy"] == STRICT
        expect(page.locator(".delayq").first).to_be_visible()
        faults += faults_at_each_width(page)
    for button in ("[name=only]", "[name=group]", "[name=all]"):
        page.goto(DEAD_LETTERS)
        with page.expect_navigation():
            page.locator(f"button{button}").last.click()
        faults += faults_at_each_width(page)

    assert not faults, "\n".join(faults)


def test_the_lists_fit_their_room_while_redis_is_down(open_admin, admin_user, own_redis, request):
    server = own_redis()
    request.getfixturevalue("urls")
    server.stop()
    page = open_admin(admin_user)

    for url in SECTIONS:
        page.goto(url)
        assert faults_at_each_width(page) == []


def test_each_message_of_the_status_line_fits(page):
    page.clock.install(time=0)
    page.clock.pause_at(3600)
    page.goto(QUEUES)
    states = page.locator("[data-for]").evaluate_all("all => all.map((one) => one.dataset.for)")
    assert "held" in states
    show = """([state, warning]) => {
        for (const one of document.querySelectorAll("[data-for]")) {
            one.hidden = one.dataset.for !== state;
        }
        document.querySelector("#delayq-freshness strong").textContent = warning;
    }"""

    for state in states:
        page.evaluate(show, [state, LONG if state in ("live", "held") else ""])
        assert faults_at_each_width(page) == [], state
