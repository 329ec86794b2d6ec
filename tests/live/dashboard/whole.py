"""What holds for the dashboard as a whole: signing in, its counts, and its use by keyboard, screen reader and thumb."""

import json
import os
import re
import time
from pathlib import Path
from urllib.parse import quote

from browser import (
    activate,
    api,
    box,
    follow,
    go,
    press,
    region,
    run_scenario,
    shows,
    signed_in,
    tend,
    until,
)
from openapi_spec_validator import validate
from playwright.sync_api import Page, expect
from prometheus_client.openmetrics.parser import text_string_to_metric_families

AXE = Path(
    os.environ["TEND_LIVE_NODE_PROGRAMS"], "../lib/node_modules/axe-core/axe.min.js"
)
RUN_STATUSES = (
    "queued running waiting succeeded failed timed_out cancelled lost skipped"
)
MESSAGE_STATUSES = "pending sending delivered failed unknown dismissed"
PAGES = [
    *[
        "",
        "inbox",
        "chat",
        "chat/all",
        "jobs",
        "jobs?view=week",
        "jobs?view=links",
        "jobs/new/job",
        "runs",
    ],
    *[
        "goals",
        "goals/new",
        "heartbeat",
        "memory",
        "outbox",
        "spend",
        "spend?days=7",
        "gateways",
    ],
]
CONTROLS = "a[href], button, input, select, textarea, summary"
# Returns the controls that a keyboard cannot reach, other than those in a picture of rows that are listed elsewhere.
UNREACHABLE = f"""() => [...document.querySelectorAll("{CONTROLS}")]
    .filter(control => control.checkVisibility() && control.tabIndex < 0 && !control.closest("[aria-hidden]"))
    .map(control => control.outerHTML)"""
# Returns the controls that are too small for a thumb. As in WCAG 2.5.5, a link within a sentence does not count.
TOO_SMALL = f"""() => [...document.querySelectorAll("{CONTROLS}")].filter(control => {{
    const {{width, height}} = (control.closest(".line:has(.name a:only-of-type) .name")?.parentElement
        ?? control.closest("label") ?? control).getBoundingClientRect();
    const isInSentence = control.matches("a") && getComputedStyle(control).display === "inline"
        && control.parentElement.textContent.trim() !== control.textContent.trim();
    return control.checkVisibility() && !control.closest("[aria-hidden]") && !isInSentence && Math.min(width, height) < 43.5;
}}).map(control => control.outerHTML)"""


def signs_in_and_out() -> None:
    with signed_in() as page:
        shows(page, "All is well")
        assert "sign-in" not in page.url
        browser, link = page.context.browser, tend("dashboard")["url"]
        assert browser
        first, second = browser.new_page(), browser.new_page()
        first.goto(link)
        shows(first, "All is well")
        second.goto(link)
        shows(second, "This link has been used")
        assert not serious_faults(second)
        box(second, "Or paste the link here").fill(f" {tend('dashboard')['url']} ")
        press(second, "Sign in")
        shows(second, "All is well")
        press(first, "Sign out")
        shows(first, "tend dashboard")

        # Chromium's own test of whether a page can be added to the home screen.
        errors = page.context.new_cdp_session(page).send("Page.getInstallabilityErrors")
        assert {error["errorId"] for error in errors["installabilityErrors"]} <= {
            "in-incognito"
        }, errors
        check_pages(page, PAGES)


def serious_faults(page: Page) -> list[str]:
    if not page.evaluate("'axe' in window"):
        page.evaluate(AXE.read_text())
    faults = page.evaluate(
        "axe.run({resultTypes: ['violations']}).then(({violations}) => violations)"
    )
    return [
        f"{fault['id']}: {fault['nodes'][0]['html']}"
        for fault in faults
        if fault["impact"] in ("serious", "critical")
    ]


def open_page(page: Page, address: str) -> None:
    # Going by way of another page makes sure that nothing of the last one is left.
    go(page, "nowhere")
    shows(page, "There is no such page")
    go(page, address)
    expect(page.locator("main h1")).not_to_have_text("Not found")
    expect(page.locator(".loading")).to_have_count(0)


def check_pages(page: Page, addresses: list[str]) -> None:
    size = page.viewport_size
    assert size
    faults = []
    for address in addresses:
        open_page(page, address)
        page.evaluate(
            "document.querySelectorAll('details').forEach(details => { details.open = true })"
        )
        found = serious_faults(page) + page.evaluate(UNREACHABLE)
        if size["width"] < 500:
            found += page.evaluate(TOO_SMALL)
        if page.evaluate("document.documentElement.scrollWidth") > size["width"]:
            found.append("wider than the screen")
        faults += [f"#/{address}: {fault}" for fault in found]
    assert not faults, "\n".join(faults)


def check_counts(page: Page) -> None:
    expect(page.locator(".tiles [data-count]")).to_have_count(7)
    expect(page.locator(".troubles [data-count]")).to_have_count(2)
    links = page.locator("[data-count]").evaluate_all(
        "links => links.map(link => [link.hash, link.dataset.count])"
    )
    for address, count in links:
        assert int(count) > 0, address
        open_page(page, address.removeprefix("#/"))
        rows = page.locator(
            ".job-line, .letter, :is([aria-label=Runs], [aria-label=Messages]) tbody tr"
        )
        expect(rows, address).to_have_count(int(count))


def has_true_counts_and_is_accessible_with_every_status() -> None:
    runs, messages = tend("tasks", "list", "--all"), tend("outbox", "list")
    assert {run["status"] for run in runs} == set(RUN_STATUSES.split())
    assert {message["status"] for message in messages} == set(MESSAGE_STATUSES.split())
    a_run_of_each = {run["status"]: f"runs/{run['id']}" for run in runs}
    details = [
        *a_run_of_each.values(),
        *[
            "jobs/holder",
            "jobs/done/edit",
            "memory?search=hello",
            "memory/main/MEMORY.md",
            "memory/main/MEMORY.md?edit=true",
        ],
        f"goals/{tend('goals', 'list')[0]['id']}",
        f"outbox/{messages[0]['id']}",
        f"chat/{quote('main/other', safe='')}",
    ]
    with signed_in() as page:
        check_counts(page)
        go(page, "runs?outcome=failures&job=late")
        expect(page.locator("tbody .badge")).to_have_text(["timed out"])
        go(page, "jobs?group=expecting")
        expect(page.locator(".job-line")).to_contain_text(re.compile("nas.*silent"))
        go(page, "jobs?view=links")
        expect(page.locator(".graph a title")).to_contain_text(
            ["holder", "waiter", "join · after holder and waiter"]
        )
        go(page, "jobs?view=week")
        expect(
            region(page, "The next seven days")
            .locator(".line", has_text="daily")
            .locator("b")
        ).to_have_count(7)
        check_pages(page, PAGES + details)
    with signed_in("jobs", phone=True) as page:
        expect(page.locator(".job-line").nth(4)).to_be_in_viewport(ratio=1)
        press(page, "More")
        follow(page, "Gateways")
        expect(region(page, "All gateways")).to_contain_text("(this one)")
        page.emulate_media(color_scheme="dark")
        check_pages(page, PAGES + details)


def mends_what_needs_a_person() -> None:
    with signed_in(phone=True) as page:
        config = Path(os.environ["TEND_CONFIG"])
        good = config.read_text()
        config.write_text(good + "\n[jobs.typo]\nevry = '1h'\n")
        refusal = page.locator(".trouble", has_text="The saved config is refused")
        expect(refusal).to_contain_text("evry")
        press(refusal, "Read it again")
        press(page.locator(".toast", has_text="evry"), "Close")
        config.write_text(good)
        expect(refusal).to_have_count(0)

        unknown = page.locator(".trouble", has_text="may or may not have arrived")
        press(unknown.filter(has_text="first"), "It arrived")
        press(unknown.filter(has_text="second"), "Send again")
        press(
            page.locator(".trouble", has_text="may or may not have taken effect"),
            "It happened",
        )
        Path("mended").touch()
        press(page.locator(".trouble", has_text="Job flaky"), "Enable")

        press(page.locator(".trouble", has_text="Which <b>dish</b>?"), "Soup")
        expect(page.locator(".trouble", has_text="Which wine?")).to_be_visible()
        box(page, "Your answer").fill("None")
        press(page, "Answer")
        shows(page, "All is well")


def never_allows_a_request_that_has_just_moved_under_the_pointer() -> None:
    with signed_in() as page:
        commands = page.locator(".trouble pre")
        expect(commands).to_have_text(["echo first", "echo second"])
        page.clock.install()
        page.clock.pause_at(time.time() + 5)
        first = next(it for it in tend("approvals", "list") if "first" in str(it))
        tend("approvals", "deny", first["id"])

        def has_moved() -> bool:
            page.clock.run_for(50)
            return commands.count() == 1

        until(has_moved)
        allow = page.get_by_role("button", name="Allow")
        allow.dispatch_event("click", {"detail": 1})
        expect(page.locator(".toast")).to_contain_text("nothing was done")
        assert len(tend("approvals", "list")) == 1
        page.clock.run_for(1000)
        allow.dispatch_event("click", {"detail": 1})
        page.clock.resume()
        shows(page, "All is well")


def settles_many_messages_at_once() -> None:
    with signed_in() as page:
        activate(page.get_by_role("link", name="See all 7"))
        rows = region(page, "Messages").locator("tbody tr")
        for text in ["text 1", "text 2"]:
            rows.filter(has_text=text).get_by_role("checkbox").press("Space")
        press(page.get_by_role("group", name="Many messages at once"), "Dismiss")
        expect(rows).to_have_count(5)
        press(page, "Send all 5 again")
        shows(page, "No message matches")

        go(page, "inbox")
        activate(page.get_by_role("link", name="The message").first)
        expect(page.locator("h1")).to_contain_text("Outbox")


def gives_other_tools_what_they_can_read() -> None:
    with signed_in() as page:
        validate(json.loads(api(page, "/api/v1/openapi.json")))
        families = {
            family.name: family
            for family in text_string_to_metric_families(api(page, "/metrics"))
        }
        assert families["tend_lateness_seconds"].type == "histogram"
        assert all(re.fullmatch(r"tend_[a-z_]+", name) for name in families)


if __name__ == "__main__":
    run_scenario(globals())
