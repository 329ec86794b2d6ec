"""What a user does with runs: starting, watching, finding and settling them."""

import re
from pathlib import Path

from browser import (
    MARKUP,
    activate,
    answers,
    box,
    follow,
    go,
    press,
    questions,
    region,
    reload,
    run_scenario,
    shows,
    signed_in,
    tend,
    tend_fails,
    until,
)
from playwright.sync_api import Locator, expect

LOG = f"""
printf '\\033[31mred\\033[0m {MARKUP}\\n10%%\\r100%%\\n'
until [ -e go ]; do sleep 0.05; done
seq -f 'line %g of a log that is longer than a mebibyte' 25000
until [ -e stop ]; do sleep 0.05; done
printf 'Traceback (most recent call last):\\n  File "a.py"\\nKeyError: the cause\\n' >&2
exit 1
"""


def colour(element: Locator) -> str:
    return str(element.evaluate("element => getComputedStyle(element).color"))


def follows_searches_and_downloads_a_long_log() -> None:
    tend("jobs", "add", "build", "--manual", "--run", LOG)
    run = tend("jobs", "run", "build")
    with signed_in(f"runs/{run['id']}") as page:
        output = region(page, "Output")
        lines = output.locator(".log-line")
        expect(lines).to_have_text([f"red {MARKUP}", "100%"])
        assert colour(lines.locator("span")) != colour(lines.first)
        expect(output.locator("img, b")).to_have_count(0)
        expect(page.locator("main h2")).to_contain_text(["Output", "Why"])

        Path("go").touch()
        expect(lines.last).to_contain_text("line 25000 ")
        expect(lines.last).to_be_in_viewport()
        assert lines.count() <= 500
        press(output, "Follow")
        Path("stop").touch()
        press(output, "Show later lines (3)")
        expect(lines.last).to_have_text("KeyError: the cause")
        press(output, "Start")
        expect(lines.first).to_contain_text("red")

        reload(page)
        expect(lines.last).to_have_text("KeyError: the cause")
        expect(lines.last).to_be_in_viewport()
        output.get_by_role("searchbox").fill("LINE 12345 ")
        expect(lines.locator("mark")).to_have_text(["line 12345 "])
        with page.expect_download() as download:
            press(output, "Download")
        text = download.value.path().read_text()
        assert len(text) > 1024 * 1024 and text.count("line ") == 25000

        go(page, "runs")
        expect(page.locator(".summary")).to_have_text(
            "exit status 1: KeyError: the cause"
        )


def filters_cancels_and_replays() -> None:
    tend("jobs", "add", "first", "--manual", "--run", "echo event")
    tend("jobs", "add", "second", "--after", "first", "--run", "cat >> got; exit 1")
    tend("jobs", "add", "slow", "--manual", "--run", "sleep 600", "--timeout", "1s")
    tend("jobs", "add", "long", "--manual", "--run", "sleep 600")
    tend("jobs", "run", "first", "--wait")
    tend_fails("jobs", "run", "slow", "--wait")
    tend("jobs", "run", "long")
    with signed_in("runs") as page:
        names = page.locator("td.lead")
        press(page.get_by_role("row", name="long"), "Cancel")
        expect(page.get_by_role("row", name="long")).to_contain_text("cancelled")
        follow(page, "Failed")
        expect(names).to_have_text(["slow", "second"])
        press(page.get_by_role("row", name="second"), "Replay")
        expect(names).to_have_text(["second", "slow", "second"])
        assert Path("got").read_text().count("event") == 2

        box(page, "Job").fill("slow")
        expect(names).to_have_text(["slow"])
        box(page, "To").fill("2001-01-01")
        shows(page, "No run matches")
        assert page.url.endswith("#/runs?outcome=failures&job=slow&to=2001-01-01")
        reload(page)
        shows(page, "No run matches")
        box(page, "To").fill("")
        box(page, "From").fill("2001-01-01")
        expect(names).to_have_text(["slow"])
        box(page, "Job").fill("sloe")
        shows(page, 'did you mean "slow"')


def sees_what_a_lost_run_would_do() -> None:
    tend("jobs", "edit", "pay", "--run", "echo the-new-command")
    with signed_in() as page:
        card = page.locator(".trouble", has_text="may or may not have taken effect")
        expect(card.locator("pre")).to_contain_text(
            ["echo charging", "echo the-new-command"]
        )
        expect(card.locator(".log-line")).to_have_text("charging")
        expect(card).to_contain_text("The job has changed since this run began")
        answers.append(None)
        press(card, "It did not: do it")
        assert "has changed" in questions[0]
        assert len(tend("jobs", "runs", "pay")) == 1
        Path("go").touch()
        press(card, "It did not: do it")
        shows(page, "All is well")
        until(lambda: tend("jobs", "runs", "pay")[0]["output"] == "charging\n")


def is_told_what_became_of_a_run() -> None:
    with signed_in("jobs") as page:
        toast = page.locator(".toast")
        press(page.locator(".line", has_text="gated"), "Run now")
        expect(toast).to_contain_text(
            re.compile("gated.*skipped.*its gate exited with 1")
        )
        press(page.locator(".line", has_text="holder"), "Run now")
        expect(toast).to_contain_text(re.compile("holder.*running"))
        press(page.locator(".line", has_text="waiter"), "Run now")
        expect(toast).to_contain_text('waits for the lock "db"')
        press(page.locator(".line", has_text="holder"), "Run now")
        assert questions == ["holder has an open run. Start another beside it?"]

        tend("heartbeat", "scratch", "--set", "Look")
        tend("jobs", "run", "spender", "--wait")
        go(page, "heartbeat")
        press(page, "Wake now")
        expect(toast).to_contain_text(re.compile("queued.*daily .?budget.? is used up"))
        activate(toast.get_by_role("link"))
        expect(region(page, "Why")).to_contain_text("is used up")
        Path("go").touch()


def tells_quiet_alert_running_and_failed_apart() -> None:
    with signed_in("heartbeat") as page:
        badges = region(page, "History").locator(".badge")
        for scratch, word in [
            ("QUIET", "quiet"),
            ("Look", "alert"),
            ("FLAKY", "failed"),
            ("STALL", "running"),
        ]:
            tend("heartbeat", "scratch", "--set", scratch)
            press(page, "Wake now")
            expect(badges.first).to_have_text(word)
        assert len({colour(badge) for badge in badges.all()}) == 4

        tend("jobs", "add", "busy", "--every", "1s", "--run", "sleep 600")
        until(lambda: tend("jobs", "show", "busy")["last_status"] == "skipped")
        go(page, "jobs")
        expect(page.locator(".line", has_text="busy").locator(".badge")).to_have_text(
            "running"
        )


if __name__ == "__main__":
    run_scenario(globals())
