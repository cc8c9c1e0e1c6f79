"""The chat page, in Chromium."""

import os
import re
import shutil

import pytest
from launch import KEY, MODEL
from playwright.sync_api import expect, sync_playwright

MARKUP = "<img src=x onerror=\"document.title='ran'\"><b>bold</b>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        path = shutil.which(os.environ.get("CHROMIUM", "chromium"))
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def page(browser, server):
    """The open page. No test may make it fail, break its policy or call anything but its own server."""
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", lambda note: "Content Security Policy" in note.text and faults.append(note.text))
    page.on("request", lambda request: request.url.startswith(server.root) or faults.append(request.url))
    page.goto(server.root)
    yield page
    page.close()
    assert not faults


def send(page, message, **options):
    """Sends a message with the key. `options` are added to the page's request, to steer the real model."""
    page.route(
        "**/completions", lambda route: route.continue_(post_data=route.request.post_data_json | options)
    )
    page.get_by_label("API key").fill(KEY)
    page.get_by_label("Message").fill(message)
    with page.expect_request("**/completions") as sent:
        page.get_by_label("Message").press("Enter")
    return sent.value.post_data_json["messages"]


def wait_for_answer(page):
    expect(page.locator(".stats").last).to_contain_text("tokens/s")
    expect(page.get_by_role("button", name="Send")).to_be_visible()


def test_without_the_key_it_asks_for_one_and_keeps_the_message(page):
    page.get_by_label("Message").fill("Hello")
    page.get_by_role("button", name="Send").click()
    expect(page.locator(".error")).to_contain_text("API key")
    expect(page.get_by_label("Message")).to_have_value("Hello")


def test_a_conversation_shows_its_rate_and_timings_and_keeps_its_history(page):
    send(page, "Name three rivers.", temperature=0, max_tokens=12)
    wait_for_answer(page)
    expect(page.locator(".stats")).to_have_text(re.compile(r"^[\d.]+ tokens/s .* 12 out.* prefill \d+ ms"))
    expect(page.locator("#model")).to_have_text(MODEL)
    answer = page.locator(".content").text_content()
    assert [message["content"] for message in send(page, "More.", max_tokens=2)] == [
        "Name three rivers.",
        answer,
        "More.",
    ]
    page.get_by_role("button", name="New chat").click()
    expect(page.get_by_role("button", name="Send")).to_be_visible()
    assert len(send(page, "Hello", max_tokens=2)) == 1


def test_text_appears_while_it_streams_and_can_be_stopped(page):
    send(page, "Tell a story.", temperature=0, ignore_eos=True, max_tokens=4000)
    expect(page.locator(".content")).to_have_text(re.compile(r"\w+ \w+"))
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".stats")).to_have_text("Stopped")


def test_markup_from_either_side_stays_text(page):
    send(page, MARKUP, guided_choice=[MARKUP])
    wait_for_answer(page)
    expect(page.locator(".user, .content")).to_have_text([MARKUP, MARKUP])
    assert page.locator("img, b").count() == 0 and page.title() == "Tealight"
