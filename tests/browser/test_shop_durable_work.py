"""A visitor follows the shop's trial and its import, whose pages keep themselves current."""

import pytest
from playwright.sync_api import expect

from tests.example.demo import Demo
from tests.example.visitor import Visitor


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with Demo(tmp_path_factory.mktemp("demo"), TRIAL_LENGTH=3, CARD_TIMEOUT=3600) as demo:
        demo.wait_until_ready()
        yield demo


@pytest.fixture
def site(demo):
    return demo.url


def test_a_visitor_whose_card_is_declined_gives_another_and_becomes_a_member(page):
    page.goto("/")
    page.get_by_role("link", name="try the Plant Club").click()
    page.get_by_label("Email").fill("ann@example.com")
    page.get_by_label("Card").select_option(label="A card that is declined")
    page.get_by_role("button", name="Start my trial").click()
    expect(page.get_by_text("Update it, or we try it again in")).to_be_visible()

    page.get_by_role("button", name="Use a card that works").click()

    expect(page.get_by_role("heading", name="You are a member")).to_be_visible()
    expect(page.locator("#charges li")).to_have_text(["€19.00 declined", "€19.00 paid"])
    expect(page.get_by_role("button")).to_have_count(0)


def test_the_bar_of_an_import_moves_until_cancel_and_then_agrees_with_the_stock(demo, page):
    before = Visitor(demo.url).stock("sunflower")
    content = b"product,quantity\n" + b"sunflower,1\n" * 2000
    file = {"name": "<b>May.csv", "mimeType": "text/csv", "buffer": content}
    page.goto("/")
    page.get_by_role("link", name="import a delivery").click()
    page.get_by_label("CSV file").set_input_files(file)
    page.get_by_role("button", name="Import").click()
    bar, cancel = page.get_by_role("progressbar"), page.get_by_role("button", name="Cancel")
    cancel.focus()
    expect(bar).not_to_have_attribute("value", bar.get_attribute("value"))
    expect(cancel).to_be_focused()

    cancel.click()

    expect(page.get_by_role("heading", name="Cancelled")).to_be_visible()
    done = int(bar.get_attribute("value"))
    assert 0 < done < 2000
    assert Visitor(demo.url).stock("sunflower") == before + done
    expect(page.get_by_role("heading", name="<b>May.csv")).to_be_visible()
    expect(page.get_by_text(f"Nothing from line {done + 2} ")).to_be_visible()
