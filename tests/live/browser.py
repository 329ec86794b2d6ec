"""Helpers that open a gateway's dashboard in Chromium and run the CLI beside it.

Environment variables select the gateway.
"""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from jsonschema import Draft202012Validator
from playwright.sync_api import Page, Request, expect, sync_playwright

PATIENCE_MS = 60_000
# These flags stop the browser from contacting its vendor's servers.
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--no-proxy-server",
]


def tend(*arguments: str) -> Any:
    done = subprocess.run(
        [os.environ["TEND"], "--json", *arguments], check=True, stdout=subprocess.PIPE
    )
    return json.loads(done.stdout)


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


@contextmanager
def signed_in(width: int = 1280) -> Iterator[Page]:
    """Yields a signed-in page.

    On exit, asserts that no script failed, that every request went to the gateway,
    and that every JSON response matched its schema.
    """
    expect.set_options(timeout=PATIENCE_MS)
    link = tend("dashboard")["url"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=FLAGS
        )
        page = browser.new_context(
            viewport={"width": width, "height": 800}, locale="en-GB"
        ).new_page()
        page.set_default_timeout(PATIENCE_MS)
        faults: list[str] = []
        requests: list[Request] = []
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on(
            "console",
            lambda line: (
                faults.append(line.text) if "Content Security" in line.text else None
            ),
        )
        page.on("requestfinished", lambda request: requests.append(request))
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(link)
        expect(page.get_by_role("navigation", name="Pages")).to_be_visible()
        try:
            yield page
        except Exception:
            print(faults, page.locator("body").inner_text())
            raise
        assert not faults, faults
        document = json.loads(api(page, "/api/v1/openapi.json"))
        for answer in filter(None, [request.response() for request in list(requests)]):
            address = urlsplit(answer.url)
            assert address.netloc == urlsplit(link).netloc, answer.url
            if answer.headers.get("content-type") == "application/json":
                check_answer(
                    document,
                    answer.request.method.lower(),
                    address.path,
                    answer.status,
                    answer.json(),
                )
        browser.close()
