"""A page that refreshes itself says how old it is, and moves nothing that is in use."""

import re

import pytest
from playwright.sync_api import expect

from django_delayq import get_queue
from tests.admin.browser import JOBS, QUEUES, SCHEDULES, WORKERS, job_url
from tests.admin.scenery import count_attempts, heartbeat
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, dead_letter, declare_task, store_events

GREEN = re.compile(r"^rgba\(40, 170, 80")
LOW_WINDOW = {"width": 1280, "height": 400}
OUTAGE = "Redis is unavailable"

pytestmark = pytest.mark.usefixtures("strict_policy")


@pytest.fixture
def page(open_admin, admin_user):
    """Its clock moves only when the test moves it."""
    page = open_admin(admin_user, viewport={"width": 1280, "height": 900})
    page.clock.install(time=0)
    page.clock.pause_at(3600)
    return page


@pytest.fixture
def overview(page):
    heartbeat()
    page.goto(QUEUES)
    expect(healthy(page)).to_have_css("background-color", GREEN)
    return page


def refresh(page, seconds=5):
    """Lets the time pass, and waits until the page has dealt with the answer to its request."""
    page.evaluate("""() => {
        const send = XMLHttpRequest.prototype.send;
        window.answered = new Promise((resolve) => {
            XMLHttpRequest.prototype.send = function () {
                XMLHttpRequest.prototype.send = send;
                this.addEventListener("loadend", () => resolve());
                send.call(this);
            };
        });
    }""")
    with page.expect_request(page.url):
        page.clock.fast_forward(seconds * 1000)
    page.evaluate("answered")


def status(page):
    return page.locator("#delayq-freshness")


def assert_says(page, text):
    expect(status(page)).to_contain_text(text, use_inner_text=True)


def healthy(page):
    return page.locator(".delayq-fine")


def tile(page, name):
    return page.locator(".delayq-tiles a", has_text=name).locator("b")


def pause_button(page):
    return page.locator("button[formaction$='/default/pause/']")


def warnings(page):
    return page.locator("#delayq-live .delayq-notice:not(.delayq-fine)")


def cause_warnings():
    """Two of them, which take more room than the line that says that all is well."""
    get_queue("mail").pause()
    heartbeat("web:8:bb", stall="It cannot reach the database. " * 10)


def select(locator):
    locator.select_text()
    return selection(locator.page)


def selection(page):
    return page.evaluate("getSelection().toString()")


def hold_requests(page):
    held = []
    page.route(page.url, lambda route: held.append(route))
    return held


def test_the_page_updates_round_a_selection_a_focus_and_a_pressed_button(overview):
    selected = select(overview.get_by_role("heading", name="Timers coming due"))
    count_attempts(echo, succeeded=1)
    refresh(overview)
    expect(overview.get_by_role("link", name=echo.name)).to_be_visible()
    assert selection(overview) == selected != ""

    pause_button(overview).hover()
    overview.mouse.down()
    echo.enqueue(1)
    refresh(overview)
    expect(tile(overview, "Ready")).to_have_text("1")
    expect(pause_button(overview)).to_be_focused()
    assert_says(overview, "This page refreshes itself.")

    overview.mouse.up()
    expect(overview.get_by_text("Paused the queue “default”.")).to_be_visible()


def test_a_selection_holds_the_page_but_does_not_hide_an_outage(page, own_redis):
    server = own_redis()
    heartbeat()
    page.goto(QUEUES)
    selected = select(healthy(page))
    as_of = status(page).locator("time").inner_text()

    server.stop()
    refresh(page)

    assert_says(page, f"As of {as_of}. Held while in use.")
    assert_says(page, OUTAGE)
    expect(healthy(page)).not_to_have_css("background-color", GREEN)
    assert selection(page) == selected

    page.evaluate("getSelection().removeAllRanges()")
    page.clock.run_for(1000)
    expect(warnings(page).first).to_contain_text(OUTAGE)
    expect(healthy(page)).to_have_count(0)


def test_a_selected_figure_does_not_change(overview):
    select(tile(overview, "Ready"))
    echo.enqueue(1)

    refresh(overview)

    assert selection(overview) == "0"
    assert_says(overview, "Held while in use.")


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (lambda route: route.abort(), "the site does not answer"),
        (
            lambda route: route.fulfill(status=500, content_type="text/html"),
            "the site answers with an error",
        ),
    ],
    ids=["no answer", "500"],
)
def test_a_page_that_cannot_refresh_says_so_until_it_can(overview, problems, fail, message):
    problems.allow("Failed to load resource")
    place = pause_button(overview).bounding_box()
    overview.route(overview.url, fail, times=1)

    refresh(overview)
    assert_says(overview, f"Out of date: {message}.")
    expect(healthy(overview)).not_to_have_css("background-color", GREEN)
    assert pause_button(overview).bounding_box() == place

    refresh(overview)
    assert_says(overview, "This page refreshes itself.")
    expect(healthy(overview)).to_have_css("background-color", GREEN)


def test_a_refresh_that_hangs_shows_at_once_and_is_tried_again(overview):
    overview.route(overview.url, lambda route: None, times=1)
    with overview.expect_request(overview.url):
        overview.clock.run_for(11_000)
    assert_says(overview, "Out of date: waiting")
    expect(healthy(overview)).not_to_have_css("background-color", GREEN)

    overview.clock.run_for(15_000)
    assert_says(overview, "the site does not answer")

    refresh(overview)
    assert_says(overview, "This page refreshes itself.")


@pytest.mark.parametrize(
    "come_back",
    [
        lambda page: page.evaluate(
            "document.dispatchEvent(new Event('visibilitychange', {bubbles: true}))"
        ),
        lambda page: page.evaluate("dispatchEvent(new Event('pageshow'))"),
        lambda page: page.clock.run_for(1000),
    ],
    ids=["from the background", "from the back/forward cache", "from sleep"],
)
def test_a_page_whose_timers_stood_still_is_out_of_date_until_its_answer(overview, come_back):
    requests = hold_requests(overview)
    overview.clock.set_system_time(7200)

    with overview.expect_request(overview.url):
        come_back(overview)
    assert_says(overview, "Out of date: waiting")
    expect(healthy(overview)).not_to_have_css("background-color", GREEN)

    requests.pop().continue_()
    expect(healthy(overview)).to_have_css("background-color", GREEN)


def test_a_tab_in_the_background_sends_no_requests(overview):
    requests = hold_requests(overview)
    overview.evaluate("Object.defineProperty(document, 'hidden', {value: true})")

    overview.clock.run_for(60_000)

    assert_says(overview, "Out of date: waiting")
    assert requests == []


def test_an_expired_login_is_named_and_its_link_leads_back(overview, admin_user):
    overview.context.clear_cookies()
    refresh(overview)
    assert_says(overview, "you are logged out")
    expect(healthy(overview)).not_to_have_css("background-color", GREEN)

    overview.get_by_role("link", name="Log in again").click()

    expect(overview).to_have_url(f"/admin/login/?next={QUEUES}")


def test_without_javascript_no_page_promises_a_refresh(open_admin, admin_user):
    page = open_admin(admin_user, java_script_enabled=False)
    for url in (QUEUES, JOBS, WORKERS, SCHEDULES, job_url(echo.enqueue(1).id)):
        page.goto(url)
        text = " ".join(status(page).inner_text().split())
        assert re.fullmatch(r"As of [\d :-]{19}\. This page does not refresh itself\.", text), url


def test_the_page_of_a_job_follows_it_to_its_end_and_says_that_it_has_stopped(page):
    job = echo.enqueue(1)
    page.goto(job_url(job.id))
    expect(page.locator(".delayq-status")).to_contain_text("Ready")
    HandWorker().run_all()

    refresh(page)
    page.clock.run_for(60_000)

    expect(page.locator(".delayq-status")).to_contain_text("Succeeded")
    assert_says(page, "This page does not refresh itself.")


def test_the_time_follows_each_refresh(overview):
    overview.evaluate("document.getElementById('delayq-live').dataset.asOf = 'long ago'")
    overview.clock.run_for(1000)
    assert_says(overview, "As of long ago.")

    refresh(overview)

    assert_says(overview, re.compile(r"As of [\d :-]{19}\."))


@pytest.mark.parametrize("use", ["hover", "focus"])
def test_a_warning_shows_but_moves_no_button_that_is_in_use(overview, use):
    getattr(pause_button(overview), use)()
    place = pause_button(overview).bounding_box()
    cause_warnings()

    refresh(overview, 240)

    assert pause_button(overview).bounding_box() == place
    expect(status(overview).get_by_role("alert")).to_contain_text("web:8")
    expect(healthy(overview)).not_to_have_css("background-color", GREEN)

    overview.get_by_role("heading", name="Overview").click()
    overview.clock.run_for(1000)
    expect(warnings(overview)).to_have_count(2)
    expect(status(overview).get_by_role("alert")).to_be_empty()


def test_a_held_page_shows_the_warning_that_is_new(overview):
    heartbeat("web:8:bb", stall="It cannot reach the database.")
    refresh(overview)
    pause_button(overview).hover()
    heartbeat("web:9:cc", stall="It cannot reach the database.")

    refresh(overview)

    expect(status(overview).get_by_role("alert")).to_contain_text("web:9")


def test_a_warning_that_goes_moves_no_button_to_the_pointer(overview):
    place = pause_button(overview).bounding_box()
    cause_warnings()
    refresh(overview)
    overview.mouse.move(place["x"] + 5, place["y"] + 5)
    moved = pause_button(overview).bounding_box()
    get_queue("mail").resume()
    heartbeat("web:8:bb")

    refresh(overview, 240)

    assert pause_button(overview).bounding_box() == moved != place


@pytest.mark.parametrize("use", ["hover", "focus"])
def test_pause_does_not_turn_into_resume_while_it_is_in_use(overview, use):
    getattr(pause_button(overview), use)()
    get_queue("default").pause()

    refresh(overview)

    expect(pause_button(overview)).to_be_visible()
    expect(overview.get_by_role("button", name="Resume")).to_have_count(0)
    assert_says(overview, re.compile("Held while in use.*paused", re.DOTALL))


def test_a_button_that_came_with_a_refresh_works(overview):
    get_queue("default").pause()
    refresh(overview)

    overview.get_by_role("button", name="Resume").click()

    expect(overview.get_by_text("Resumed the queue “default”.")).to_be_visible()
    assert not get_queue("default").stats().paused


@pytest.mark.usefixtures("scratch_registry")
def test_a_focused_button_stays_with_its_row(page):
    declare_task("weekly", cron="0 0 * * 1")
    page.goto(SCHEDULES)
    button = page.get_by_role("row").filter(has_text="weekly").get_by_text("Run now")
    button.focus()
    refresh(page, 10)
    assert_says(page, "This page refreshes itself.")

    declare_task("daily", cron="0 0 * * *")
    refresh(page, 10)

    expect(button).to_be_focused()


def test_a_pointer_that_rests_on_mere_content_holds_the_page_for_a_minute_at_most(overview):
    tile(overview, "Ready").hover()
    cause_warnings()
    refresh(overview)
    expect(warnings(overview)).to_have_count(0)

    refresh(overview, 60)

    expect(warnings(overview)).to_have_count(2)


@pytest.mark.parametrize("use", ["hover", "focus", "select_text"])
def test_nothing_holds_a_page_that_has_had_no_input_for_five_minutes(overview, use):
    getattr(pause_button(overview), use)()
    cause_warnings()
    refresh(overview)
    assert_says(overview, "Held while in use.")

    refresh(overview, 300)

    expect(warnings(overview)).to_have_count(2)
    assert_says(overview, "This page refreshes itself.")


@pytest.mark.parametrize("anchoring", ["auto", "none"], ids=["as in Chromium", "as in Safari"])
def test_a_scrolled_page_stays_in_place_and_shows_a_warning_from_above(overview, anchoring):
    overview.set_viewport_size(LOW_WINDOW)
    overview.evaluate("value => { document.body.style.overflowAnchor = value }", anchoring)
    overview.evaluate("scrollTo(0, 600)")
    heading = overview.get_by_role("heading", name="Timers coming due")
    top = pytest.approx(heading.bounding_box()["y"], abs=1)

    cause_warnings()
    refresh(overview)
    expect(warnings(overview)).to_have_count(2)
    assert heading.bounding_box()["y"] == top
    expect(status(overview).get_by_role("alert")).to_be_in_viewport()

    get_queue("mail").resume()
    heartbeat("web:8:bb")
    refresh(overview)
    expect(warnings(overview)).to_have_count(0)
    assert heading.bounding_box()["y"] == top


def test_columns_keep_their_widths_as_figures_grow(overview):
    cells = overview.get_by_role("row").filter(has_text="default").get_by_role("cell")
    cells.first.hover()
    places = [cell.bounding_box() for cell in cells.all()]
    echo.enqueue_many([(n,) for n in range(1000)])

    refresh(overview)

    expect(tile(overview, "Ready")).to_have_text("1,000")
    assert [cell.bounding_box() for cell in cells.all()] == places


def test_an_open_traceback_keeps_its_scroll_position_as_the_timeline_grows(page):
    job = dead_letter(echo, 1, error=ValueError("wide " * 200))
    job.replay()
    store_events()
    page.goto(job_url(job.id))
    page.get_by_text("Traceback", exact=True).click()
    traceback = page.locator("details pre")
    traceback.evaluate("(pre) => pre.scrollTo(120, 0)")
    HandWorker().run_all()
    store_events()

    refresh(page, 60)

    expect(page.locator(".delayq-step-succeeded")).to_be_visible()
    expect(traceback).to_be_visible()
    assert traceback.evaluate("(pre) => pre.scrollLeft") == 120


def test_text_typed_in_a_field_that_a_project_has_added_survives(page, settings, tmp_path):
    name = "admin/django_delayq/overview.html"
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).write_text(
        f'{{% extends "{name}" %}}'
        '{% block page %}<input aria-label="Note">{{ block.super }}{% endblock %}'
    )
    settings.TEMPLATES = [settings.TEMPLATES[0] | {"DIRS": [tmp_path]}]
    page.goto(QUEUES)
    page.get_by_label("Note").fill("half a sen")
    echo.enqueue(1)

    refresh(page)

    expect(tile(page, "Ready")).to_have_text("1")
    expect(page.get_by_label("Note")).to_have_value("half a sen")
    expect(page.get_by_label("Note")).to_be_focused()


def test_ticked_schedules_stay_ticked_when_a_refresh_adds_another(page):
    for key in "ab":
        echo.using(key=key, every=3600).repeat()
    page.goto(SCHEDULES)
    tick_all, pause = page.get_by_label("Select all"), page.get_by_text("Pause selected")
    refresh(page, 10)
    expect(pause).to_be_disabled()
    tick_all.check()

    echo.using(key="c", every=3600).repeat()
    refresh(page, 10)

    expect(page.get_by_label("Select c")).not_to_be_checked()
    expect(tick_all).to_have_js_property("indeterminate", True)
    pause.click()
    expect(page.get_by_text("Paused 2 schedules.")).to_be_visible()
    assert not echo.get_schedule("c").is_paused
