"""Helpers that open a gateway's dashboard in Chromium and run the CLI beside it.

Environment variables select the gateway. Every button and link is worked by keyboard.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from jsonschema import Draft202012Validator
from playwright.sync_api import Dialog, Locator, Page, Request, expect, sync_playwright

PATIENCE_MS = 60_000
# These flags stop the browser from contacting its vendor's servers.
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--no-proxy-server",
]
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"

# The finished requests that have not been checked yet.
requests: list[Request] = []
# The questions that the page has asked in dialogs.
questions: list[str] = []
# What to do with the next dialogs: a text to type, or None to refuse. By default they are accepted.
answers: list[str | None] = []


def tend(*arguments: str) -> Any:
    done = subprocess.run(
        [os.environ["TEND"], "--json", *arguments], check=True, stdout=subprocess.PIPE
    )
    return json.loads(done.stdout)


def tend_fails(*arguments: str) -> None:
    done = subprocess.run(
        [os.environ["TEND"], *arguments], check=False, capture_output=True
    )
    assert done.returncode == 1, done


def until(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_MS / 1000
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def order(*calls: tuple[str, dict[str, Any]]) -> str:
    """Returns a message that makes the scripted model call these tools."""
    return "DO " + json.dumps(calls)


def activate(control: Locator) -> None:
    expect(control).to_be_visible()
    expect(control).not_to_have_attribute("tabindex", "-1")
    expect(control).not_to_have_attribute("aria-busy", "true")
    control.press("Enter")


def press(within: Page | Locator, button: str) -> None:
    activate(within.get_by_role("button", name=button, exact=True))


def follow(within: Page | Locator, link: str) -> None:
    activate(within.get_by_role("link", name=link, exact=True))


def go(page: Page, address: str) -> None:
    page.evaluate("address => { location.hash = `#/${address}` }", address)


def region(page: Page, name: str) -> Locator:
    return page.get_by_role("region", name=name, exact=True)


def box(page: Page, label: str) -> Locator:
    return page.get_by_label(label, exact=True)


def shows(page: Page, text: str) -> None:
    expect(page.locator("main")).to_contain_text(text)


def say(page: Page, text: str) -> None:
    message = page.get_by_role("textbox", name="Message")
    message.fill(text)
    message.press("Enter")
    expect(message).to_have_value("")


def reload(page: Page) -> None:
    # The browser forgets the bodies of its responses when it reloads.
    check_requests(page)
    page.reload()
    requests.clear()


def api(page: Page, path: str) -> str:
    script = """path => fetch(path, {headers: {authorization: `Bearer ${localStorage["tend.pass"]}`}})
        .then(answer => answer.text())"""
    return str(page.evaluate(script, path))


def check_answer(document: Any, method: str, path: str, status: int, body: Any) -> None:
    routes = [
        route
        for route in document["paths"]
        if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", route), path)
    ]
    answers = document["paths"][min(routes, key=lambda route: route.count("{"))][
        method
    ]["responses"]
    schema = (answers.get(str(status)) or answers["default"])["content"][
        "application/json"
    ]["schema"]
    Draft202012Validator({**schema, "components": document["components"]}).validate(
        body
    )


def check_requests(page: Page) -> None:
    """Asserts that every request went to the gateway, and that every JSON response matched its schema."""
    document = json.loads(api(page, "/api/v1/openapi.json"))
    # Chromium's inspector keeps nothing of a request whose body is a file.
    checked = {("post", "/api/v1/files", 200)}
    for answer in filter(None, [request.response() for request in list(requests)]):
        address = urlsplit(answer.url.removeprefix("blob:"))
        assert address.netloc == urlsplit(page.url).netloc, answer.url
        # The latest answer of a kind is no likelier to be wrong than the first, and checking one is slow.
        kind = (answer.request.method.lower(), address.path, answer.status)
        if (
            answer.headers.get("content-type") == "application/json"
            and kind not in checked
        ):
            checked.add(kind)
            check_answer(document, *kind, answer.json())


def on_dialog(dialog: Dialog) -> None:
    questions.append(dialog.message)
    answer = answers.pop(0) if answers else ""
    if answer is None:
        dialog.dismiss()
    else:
        dialog.accept(answer)


@contextmanager
def signed_in(address: str = "", *, phone: bool = False) -> Iterator[Page]:
    """Yields a page that is signed in. On exit, asserts that no script failed, and checks the requests."""
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=FLAGS
        )
        page = browser.new_context(
            viewport={"width": 390, "height": 664}
            if phone
            else {"width": 1280, "height": 800},
            is_mobile=phone,
            has_touch=phone,
            locale="en-GB",
            timezone_id="Europe/Berlin",
            permissions=["clipboard-read", "clipboard-write"],
        ).new_page()
        page.set_default_timeout(PATIENCE_MS)
        faults: list[str] = []
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on(
            "console",
            lambda line: (
                faults.append(line.text) if "Content Security" in line.text else None
            ),
        )
        page.on("requestfinished", lambda request: requests.append(request))
        page.on("dialog", on_dialog)
        with page.expect_response("**/events?*"):
            page.goto(f"{tend('dashboard')['url']}/{address}")
        expect(page.locator("main h1")).to_be_visible()
        try:
            yield page
        except Exception:
            print(faults, page.url, page.locator("body").inner_text()[:5000])
            raise
        assert not faults, faults
        check_requests(page)
        requests.clear()
        browser.close()


def run_scenario(scenarios: dict[str, Any]) -> None:
    """Runs the function that the command line names."""
    scenarios[sys.argv[1]]()
