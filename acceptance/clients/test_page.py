"""The chat page, in Chromium."""

import json
import os
import re
import shutil

import pytest
from launch import KEY, MODEL, launch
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


def stream(*choices, end="data: [DONE]\n\n"):
    """A route that streams these choices, for endings that the real server gives only by chance."""
    chunks = [{"model": MODEL, "choices": [{"delta": {}, **choice}]} for choice in choices]
    body = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + end
    return lambda route: route.fulfill(content_type="text/event-stream", body=body)


def refuse(status, body):
    return lambda route: route.fulfill(status=status, json=body)


def hang(_route):
    pass


HALF = {"delta": {"content": "Half"}}
STOP = {"finish_reason": "stop"}
LENGTH = {"finish_reason": "length"}
DEADLINE = {"finish_reason": "length", "stop_reason": "deadline"}


def send_to(page, handler, message):
    """Sends a message that `handler` answers. Returns the messages that were sent."""
    page.route("**/completions", handler, times=1)
    page.get_by_label("Message").fill(message)
    with page.expect_request("**/completions") as sent:
        page.get_by_label("Message").press("Enter")
    if handler is not hang:
        expect(page.get_by_role("button", name="Send")).to_be_visible()
    return sent.value.post_data_json["messages"]


def sent_next(page):
    """The texts that the model is sent with one more message, which must be those on the screen."""
    shown = page.locator(".user, .reasoning:not(:empty), .content:not(:empty)").all_text_contents()
    messages = send_to(page, stream(HALF, STOP), "Next")
    sent = [
        message[key] for message in messages for key in ("reasoning_content", "content") if message.get(key)
    ]
    assert sent == [*shown, "Next"]
    return shown


@pytest.mark.parametrize(
    ("key", "words"), [("not-the-key", "key is wrong"), ("\u201ckey\u201d", "cannot be sent")]
)
def test_a_bad_key_is_named_and_enter_sends_again_with_a_good_one(page, key, words):
    page.get_by_label("API key").fill(key)
    page.get_by_label("Message").fill("Hello")
    page.get_by_label("API key").press("Enter")
    expect(page.locator(".error")).to_contain_text(words)
    expect(page.get_by_label("API key")).to_be_focused()
    page.route("**/completions", stream(HALF, STOP))
    page.keyboard.type(KEY)
    with page.expect_request("**/completions") as sent:
        page.keyboard.press("Enter")
    assert sent.value.headers["authorization"] == f"Bearer {KEY}"
    expect(page.locator(".user, .content, .error")).to_have_text(["Hello", "Half"])


def test_a_server_that_dies_is_said_to_be_lost_and_then_unreachable(browser):
    with browser.new_page() as page:
        with launch() as doomed:
            page.goto(doomed.root)
            send(page, "Tell a story.", temperature=0, ignore_eos=True, max_tokens=4000)
            expect(page.locator(".content")).to_have_text(re.compile(r"\w+"))
        expect(page.locator(".error")).to_contain_text("connection to the server was lost")
        send(page, "Hello?")
        expect(page.locator(".error")).to_contain_text("cannot be reached")
        expect(page.get_by_label("Message")).to_have_value("Hello?")


def test_a_full_conversation_points_to_new_chat(page):
    send(page, "word " * 9000)
    expect(page.locator(".error")).to_contain_text("This message is too long")
    send_to(page, stream({"delta": {"content": "word " * 9000}}, STOP), "Go on at length.")
    send(page, "And then?")
    expect(page.locator(".error")).to_contain_text("New chat")
    page.get_by_role("button", name="New chat").click()
    expect(page.locator("article, .error")).to_have_count(0)
    expect(page.get_by_label("Message")).to_have_value("And then?")


@pytest.mark.parametrize(
    ("ending", "words"), [(DEADLINE, "the server's time limit"), (LENGTH, "the length limit")]
)
def test_a_time_out_is_told_from_the_length_limit(page, ending, words):
    send_to(page, stream(HALF, ending), "Hello")
    expect(page.locator(".stats")).to_have_text(f"cut at {words}")


@pytest.mark.parametrize(
    ("handler", "words"),
    [
        (stream(DEADLINE), "ran out of time"),
        (stream(STOP), "empty answer"),
        (stream(end="data: <html>\n\n"), "cannot read"),
        (refuse(429, {"Message": "Rate Exceeded."}), "busy"),
        (refuse(502, None), "could not answer (status 502)"),
        (refuse(503, {"error": {"code": "model_loading"}}), "still loading"),
        (refuse(500, {"error": {"message": MARKUP}}), MARKUP),
    ],
)
def test_a_question_without_an_answer_goes_back_to_the_box(page, handler, words):
    send_to(page, handler, "Hello")
    expect(page.locator(".error")).to_contain_text(words)
    expect(page.get_by_label("Message")).to_have_value("Hello")
    assert sent_next(page) == []


def test_stopping_before_the_first_token_loses_no_text_and_returns_the_focus(page):
    send_to(page, hang, "First")
    page.keyboard.type("Second")
    page.get_by_role("button", name="Stop").focus()
    page.keyboard.press("Space")
    expect(page.get_by_label("Message")).to_have_value("First\n\nSecond")
    expect(page.get_by_label("Message")).to_be_focused()
    assert sent_next(page) == []


@pytest.mark.parametrize("end", ["", 'data: {"error": {"message": "It broke."}}\n\n'])
@pytest.mark.parametrize("part", ["content", "reasoning_content"])
def test_an_interrupted_answer_stays_and_its_question_is_sent_once(page, part, end):
    send_to(page, stream({"delta": {part: "Half"}}, end=end), "Hello")
    expect(page.locator(".stats")).to_have_text("Interrupted")
    expect(page.locator(".error")).to_be_visible()
    expect(page.get_by_label("Message")).to_be_empty()
    assert sent_next(page) == ["Hello", "Half"]


def test_new_chat_drops_a_question_that_is_waiting(page):
    send_to(page, hang, "Hello")
    page.get_by_role("button", name="New chat").click()
    expect(page.get_by_role("button", name="Send")).to_be_visible()
    expect(page.get_by_label("Message")).to_be_empty()
    assert sent_next(page) == []


def test_a_double_click_counts_once(page):
    page.route("**/completions", hang)
    page.get_by_label("Message").fill("Hello")
    page.get_by_role("button", name="Send").dblclick()
    assert page.locator(".user").all_text_contents() == ["Hello"]
    page.get_by_role("button", name="Stop").dblclick(delay=50)
    expect(page.get_by_label("Message")).to_have_value("Hello")
    expect(page.get_by_label("Message")).to_be_focused()


def test_the_box_grows_with_its_text_up_to_a_limit(page):
    box = page.get_by_label("Message")
    heights = []
    for lines in (1, 6, 200, 1):
        box.fill("\n".join(["line"] * lines))
        heights.append(box.bounding_box()["height"])
    assert heights[0] == heights[3] < heights[1] < heights[2] < page.viewport_size["height"] / 2


@pytest.mark.parametrize("width", [320, 390, 700])
def test_a_narrow_screen_shows_the_models_whole_name(page, width):
    page.set_viewport_size({"width": width, "height": 700})
    send_to(page, stream(HALF, STOP), "Hello")
    expect(page.locator("#model")).to_have_text(MODEL)
    assert page.locator("#model").bounding_box()["height"] < 50
    for element in ("#model", "html"):
        assert page.locator(element).evaluate("element => element.scrollWidth <= element.clientWidth")


def test_a_picked_image_is_sent_and_a_text_model_gives_it_back(page, tmp_path):
    page.screenshot(path=tmp_path / "picture.png")
    page.locator("#files").set_input_files(tmp_path / "picture.png")
    expect(page.get_by_title("Remove this image")).to_be_visible()
    [message] = send(page, "What is this?")
    assert [part["type"] for part in message["content"]] == ["image_url", "text"]
    expect(page.locator(".error")).to_contain_text("image")
    page.get_by_title("Remove this image").click()
    assert send(page, "Hello", max_tokens=2) == [{"role": "user", "content": "Hello"}]
