"""The user's actions in each dashboard test.

`dashboard.rs` prepares the gateway, and names the function to run.
"""

import json
import os
import re
import sys
from pathlib import Path

from browser import api, signed_in, tend
from openapi_spec_validator import validate
from playwright.sync_api import Locator, Page, expect
from prometheus_client.openmetrics.parser import text_string_to_metric_families

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


def go(page: Page, section: str) -> None:
    page.get_by_role("navigation", name="Pages").get_by_role(
        "link", name=section
    ).click()


def press(within: Page | Locator, button: str) -> None:
    within.get_by_role("button", name=button, exact=True).click()


def shows(page: Page, text: str) -> None:
    expect(page.locator("main")).to_contain_text(text)


def say(page: Page, text: str) -> None:
    box = page.get_by_role("textbox", name="Message")
    box.fill(text)
    box.press("Enter")
    expect(box).to_have_value("")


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
        press(first, "Sign out")
        shows(first, "tend dashboard")


def adds_runs_edits_and_disables_a_job() -> None:
    with signed_in() as page:
        page.keyboard.press("2")
        page.get_by_role("link", name="Add a job").click()
        name, cron, command = (
            page.get_by_label(label, exact=True) for label in ["Name", "cron", "run"]
        )
        name.fill("grüße")
        cron.fill("61 7 * * *")
        command.fill(f"echo '{MARKUP}'")
        press(page, "Add the job")
        expect(page.locator("[data-field=cron] .error")).to_contain_text("61")
        expect(cron).to_be_focused()
        expect(command).to_have_value(f"echo '{MARKUP}'")

        cron.fill("30 7 * * *")
        page.get_by_label("timezone").fill("Asia/Tokyo")
        expect(page.locator(".preview")).to_contain_text("Asia/Tokyo")
        expect(page.locator(".preview li")).to_contain_text(["07:30:00"] * 5)
        page.get_by_text("More keys").click()
        page.get_by_label("retries").fill("twice")
        page.get_by_label("env").fill("A=1\nB=x=y")
        name.press("Enter")
        expect(page.locator("[data-field=retries] .error")).to_contain_text("twice")
        page.get_by_label("retries").fill("2")
        name.press("Enter")
        shows(page, "It has not run yet")
        job = tend("jobs", "show", "grüße")
        assert (job["cron"], job["retries"], job["env"]) == (
            "30 7 * * *",
            2,
            {"A": "1", "B": "x=y"},
        ), job

        page.get_by_role("button", name="Run now").dblclick(delay=150)
        page.locator(".strip a.good").click()
        expect(page.locator("[data-key=Output] pre")).to_have_text(MARKUP)
        expect(page.locator("[data-key=Why]")).to_contain_text("delivered to inbox")
        for part in ["Steps", "Attempt 1", "Receipt from"]:
            shows(page, part)
        expect(page.locator("main img, main pre b")).to_have_count(0)
        assert len(tend("jobs", "runs", "grüße")) == 1

        page.get_by_role("link", name="grüße").click()
        variables = ["--env", "A=two\nB=lines ", "--env-from-var", "C=PASSWORD"]
        tend("jobs", "edit", "grüße", *variables)
        page.get_by_role("link", name="Edit").click()
        env = page.get_by_label("env")
        env.fill(env.input_value().replace("two", "three"))
        page.get_by_label("When").select_option("every")
        page.get_by_label("every", exact=True).fill("2h")
        page.get_by_label("retries").fill("")
        press(page, "Save")
        press(page, "Disable")
        shows(page, "disabled: operator")
        job = tend("jobs", "show", "grüße")
        assert (job["every"], job["enabled"], job.keys() & {"cron", "retries"}) == (
            "2h",
            False,
            set(),
        ), job
        assert job["env"] == {"A": "three\nB=lines ", "C": {"env": "PASSWORD"}}


def chats() -> None:
    with signed_in() as page:
        go(page, "Chat")
        say(page, f"Repeat {MARKUP}")
        expect(page.locator(".bubble.agent")).to_contain_text(MARKUP)
        expect(page.locator(".bubble.person")).to_have_text(f"Repeat {MARKUP}")
        expect(page.locator("main img, .bubble b")).to_have_count(0)

        # This reply never ends, so its text can only have arrived by streaming.
        say(page, "STALL")
        expect(page.locator(".bubble.agent").last).to_have_text("half an ans")
        press(page, "Stop")
        expect(page.locator(".working")).to_have_count(0)

        say(page, "FAIL")
        expect(page.locator(".bubble.failure")).to_contain_text(
            ["cancelled", "scripted trouble"]
        )

        say(page, "DO " + json.dumps([["exec", {"command": "echo from-the-shell"}]]))
        press(page.get_by_role("log"), "Allow")
        page.locator(".tool summary", has_text="exec").click()
        expect(page.locator(".tool pre").last).to_contain_text("from-the-shell")
        expect(page.locator(".working, .offer")).to_have_count(0)

        long_work = "DO " + json.dumps(
            [["write", {"path": str(number), "content": "x"}] for number in range(5)]
        )
        say(page, long_work)
        press(page, "Make it a goal")
        expect(page.get_by_label("Objective")).to_have_value(long_work)
        page.get_by_role("link", name="Cancel").click()
        press(page.locator(".offer"), "Dismiss")
        go(page, "Spend")
        expect(page.locator(".bars i")).not_to_have_count(0)
        go(page, "Chat")
        expect(page.locator(".tool")).to_have_count(6)
        expect(page.locator(".offer")).to_have_count(0)

        say(page, "/new")
        shows(page, "starts afresh")
        expect(page.locator(".tool")).to_have_count(0)


def follows_a_goal() -> None:
    with signed_in() as page:
        page.evaluate("location.hash = '#/goals/new?session=main%2Fmain'")
        page.get_by_label("Objective").fill("Write three files.")
        page.get_by_label("Checks").fill("no-such-program")
        page.get_by_text("Budget").click()
        page.get_by_label("Turns").fill("2")
        press(page, "Set the goal")
        expect(page.locator("[data-field=checks] .error")).to_contain_text(
            "cannot be started"
        )
        page.get_by_label("Checks").fill(
            "until [ -e go ]; do sleep 0.1; done; test -f 4"
        )
        press(page, "Set the goal")

        ring = page.locator(".chat .avatar")
        expect(ring).to_have_attribute("data-goal", "evaluating")
        expect(page.locator(".follow-up")).to_have_count(0)
        press(page, "Pause")
        expect(ring).to_have_attribute("data-goal", "paused")
        press(page, "Resume")
        Path("work/go").touch()
        expect(ring).to_have_attribute("data-goal", "exhausted")
        expect(page.locator(".goal-line").last).to_contain_text("Goal exhausted")
        press(page, "Extend")
        expect(ring).to_have_attribute("data-goal", "completed")
        expect(page.locator(".follow-up").first).to_contain_text("Automatic follow-up")

        page.get_by_role("link", name="Goal completed").click()
        expect(page.locator(".goal .avatar")).to_have_text("100%")
        expect(
            page.locator(".checklist").get_by_role("img", name="passed")
        ).to_have_count(1)
        expect(page.locator(".meters")).to_contain_text("of 22")
        expect(page.locator("[data-key=Evidence]")).to_contain_text("test -f 4")
        expect(page.locator("[data-key=Attempts]")).to_contain_text(
            "evaluation, attempt 1"
        )


def mends_what_needs_a_person() -> None:
    with signed_in(width=390) as page:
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
        press(page.locator(".trouble", has_text="Job flaky is disabled"), "Enable")
        shows(page, "All is well")

        for section in [
            "Jobs",
            "Runs",
            "Chat",
            "Goals",
            "Heartbeat",
            "Outbox",
            "Spend",
        ]:
            go(page, section)
            expect(page.locator("main h1")).to_have_text(
                "main" if section == "Chat" else section
            )
            assert page.evaluate("document.documentElement.scrollWidth") == 390, section


def sees_every_trouble() -> None:
    with signed_in() as page:
        shows(page, "4 things need you")
        expect(page.locator(".trouble")).to_contain_text(
            ["No timed job fires", "waits for you", "Job muted", 'Model "scripted"']
        )
        questions: list[str] = []
        page.on("dialog", lambda dialog: questions.append(dialog.message))
        press(page.locator(".trouble", has_text="Job muted"), "Run now")
        expect(page.locator(".toast")).to_contain_text("muted is started")
        assert questions == ["muted has an open run. Start another beside it?"]


def outlasts_a_restart() -> None:
    with signed_in() as page:
        go(page, "Heartbeat")
        scratch = page.get_by_label("Checklist")
        tend("heartbeat", "scratch", "--set", "the first")
        expect(scratch).to_have_value("the first")
        scratch.fill("half typed")
        go(page, "Spend")
        shows(page, "No model has been called")
        go(page, "Heartbeat")
        expect(scratch).to_have_value("half typed")
        tend("stop")
        expect(page.locator("#banners")).to_contain_text("Reconnecting")
        press(page, "Save")
        shows(page, "The gateway does not answer")
        Path("start-it-again").touch()
        expect(page.locator("#banners")).to_contain_text("The gateway restarted")

        tend("heartbeat", "scratch", "--set", "from elsewhere")
        press(page, "Save")
        expect(page.locator(".theirs")).to_contain_text("from elsewhere")
        expect(scratch).to_have_value("half typed")
        press(page, "Save")
        expect(page.locator(".toast")).to_contain_text("saved")
        assert tend("heartbeat", "scratch")["text"] == "half typed"


def finds_a_job_among_many() -> None:
    with signed_in() as page:
        go(page, "Jobs")
        page.get_by_role("link", name="Next page").click()
        expect(page.locator(".line .name a").first).to_have_text("job-0040")
        page.keyboard.press("/")
        page.keyboard.type("-099")
        expect(page.locator(".line .name a")).to_have_text(
            [f"job-099{digit}" for digit in range(10)]
        )
        expect(page.get_by_role("searchbox")).to_be_focused()


def answers_a_question() -> None:
    with signed_in() as page:
        expect(page.get_by_role("heading", name="Which <b>dish</b>?")).to_be_visible()
        press(page, "Soup")
        expect(page.locator(".trouble")).to_have_count(0)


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
    globals()[sys.argv[1]]()
