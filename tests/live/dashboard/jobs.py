"""What a user does with jobs, and with the other things that have a form."""

import re
from pathlib import Path

from browser import (
    MARKUP,
    activate,
    box,
    follow,
    go,
    press,
    region,
    reload,
    run_scenario,
    shows,
    signed_in,
    tend,
    until,
)
from playwright.sync_api import Page, expect


def keys_shown(page: Page) -> set[str]:
    return set(
        page.locator("[data-field]").evaluate_all(
            "fields => fields.map(field => field.dataset.field)"
        )
    )


def adds_a_job_with_a_form_for_its_kind() -> None:
    with signed_in() as page:
        page.keyboard.press("4")
        follow(page, "Add a job")
        name, cron, command = (
            box(page, label) for label in ["Name", "Cron expression", "Command"]
        )
        expect(page.locator("[data-field]:visible")).to_have_count(8)
        assert {"stagger", "retries"} <= keys_shown(page)
        assert not {"model", "start", "match", "expect", "gate_on"} & keys_shown(page)
        box(page, "What").select_option("prompt")
        expect(box(page, "Agent")).to_be_visible()
        assert "retries" not in keys_shown(page)
        box(page, "What").select_option("run")

        name.fill("grüße")
        cron.fill("61 7 * * *")
        command.fill(f"echo '{MARKUP}'")
        press(page, "Add the job")
        expect(page.locator("[data-field=cron] .error")).to_contain_text("61")
        expect(cron).to_be_focused()
        expect(box(page, "Time zone")).to_have_attribute(
            "placeholder", re.compile("UTC")
        )
        box(page, "Days").select_option("1-5")
        expect(box(page, "Time zone")).to_have_value("Europe/Berlin")
        box(page, "Time of day").fill("07:30")
        expect(cron).to_have_value("30 7 * * 1-5")
        expect(cron).not_to_have_attribute("aria-invalid", "true")
        box(page, "Time zone").fill("Asia/Tokyo")
        expect(page.locator(".preview")).to_contain_text(
            "At 07:30 on Monday to Friday in Asia/Tokyo"
        )
        expect(page.locator(".preview li")).to_contain_text(["07:30:00 GMT+9"] * 5)
        activate(page.get_by_text("More about its work"))
        box(page, "Retries").fill("twice")
        box(page, "Variables").fill("A=1\nB=x=y")
        name.press("Enter")
        expect(page.locator("[data-field=retries] .error")).to_contain_text("twice")
        box(page, "Retries").fill("2")
        box(page, "Gate").fill('[ "$(echo yes)" ]')
        name.press("Enter")
        shows(page, "It has not run yet")
        job = tend("jobs", "show", "grüße")
        assert (job["retries"], job["env"]) == (2, {"A": "1", "B": "x=y"}), job

        page.get_by_role("button", name="Run now").dblclick(delay=150)
        expect(region(page, "Durations").locator("i.good")).to_have_count(1)
        assert len(tend("jobs", "runs", "grüße")) == 1
        # The browser is in Berlin, the job in Tokyo and the gateway in UTC, and each time says which it is in.
        text = page.locator("main").inner_text()
        zones = re.findall(
            r"(?<!at )(?<!At )\b\d\d:\d\d(?::\d\d)?\b(?!:)\s?(\S*)", text
        )
        assert {zone.replace("CEST", "CET") for zone in zones} == {
            "CET",
            "GMT+9",
            "UTC",
        }, text

        press(page, "Dry run")
        expect(region(page, "What it held back")).to_contain_text(f"echo '{MARKUP}'")
        follow(region(page, "About"), "grüße")
        tend(
            "jobs",
            "edit",
            "grüße",
            "--env",
            "A=two\nB=lines ",
            "--env-from-var",
            "C=PASSWORD",
        )
        follow(page, "Edit")
        variables = box(page, "Variables")
        variables.fill(variables.input_value().replace("two", "three"))
        box(page, "When").select_option("every")
        box(page, "Interval").fill("2h")
        box(page, "Retries").fill("")
        press(page, "Save")
        press(page, "Disable")
        expect(page.locator("h1 .badge")).to_have_text("disabled")
        job = tend("jobs", "show", "grüße")
        assert (job["every"], job.keys() & {"cron", "retries"}) == ("2h", set()), job
        assert job["env"] == {"A": "three\nB=lines ", "C": {"env": "PASSWORD"}}
        press(page, "Remove")
        shows(page, "There is no job yet")

        go(page, "jobs/new/job")
        name.fill("once")
        box(page, "When").select_option("at")
        picker = box(page, "Pick a date and a time")
        picker.fill("2099-01-31T11:00")
        command.fill("true")
        press(page, "Add the job")
        follow(page, "Edit")
        assert tend("jobs", "show", "once")["at"] == "2099-01-31T10:00:00Z"
        expect(picker).to_have_value("2099-01-31T11:00")


def keeps_drafts_and_shows_conflicts() -> None:
    tend("jobs", "add", "sync", "--every", "1h", "--run", "echo old")
    with signed_in("jobs/sync/edit") as page:
        box(page, "Command").fill("echo abandoned")
        follow(page, "Back")
        tend("jobs", "edit", "sync", "--run", "echo newer", "--retries", "3")
        follow(page, "Edit (unsaved draft)")
        shows(page, "Unsaved draft, typed")
        expect(page.locator(".conflict pre")).to_have_text("echo newer")
        press(page, "Save")
        shows(page, "Choose which version to keep")
        assert tend("jobs", "show", "sync")["run"] == "echo newer"
        press(page, "Take theirs")
        expect(box(page, "Command")).to_have_value("echo newer")
        expect(page.locator(".draft")).to_have_count(0)

        go(page, "heartbeat")
        scratch = box(page, "Checklist")
        tend("heartbeat", "scratch", "--set", "the first")
        expect(scratch).to_have_value("the first")
        scratch.fill("half typed")
        follow(page, "helper")
        expect(scratch).to_have_value("")
        follow(page, "main")
        reload(page)
        expect(scratch).to_have_value("half typed")

        tend("stop")
        expect(page.locator(".banners")).to_contain_text("Reconnecting")
        press(page, "Save")
        shows(page, "The gateway does not answer")
        Path("start-it-again").touch()
        expect(page.locator(".banners")).to_contain_text("The gateway restarted")
        tend("heartbeat", "scratch", "--set", "from elsewhere")
        expect(page.locator(".conflict pre")).to_have_text("from elsewhere")
        press(page, "Keep mine")
        press(page, "Save")
        expect(page.locator(".toast")).to_contain_text("saved")
        assert tend("heartbeat", "scratch")["text"] == "half typed"


def reads_edits_and_searches_the_memory() -> None:
    memory = Path("work/MEMORY.md")
    memory.write_bytes("\ufeff# Facts\r\n\r\nAna likes tea.\r\n".encode())
    with signed_in("memory") as page:
        follow(page, "MEMORY.md")
        expect(page.get_by_role("heading", name="Facts", exact=True)).to_be_visible()
        follow(page, "Edit")
        box(page, "Text").fill("Ana likes walruses.\n")
        with memory.open("ab") as file:
            file.write(b"Added by a job.\r\n")
        press(page, "Save")
        expect(page.locator(".conflict")).to_contain_text("Added by a job.")
        press(page, "Keep mine")
        press(page, "Save")
        expect(page.locator("article")).to_have_text("Ana likes walruses.")
        assert memory.read_bytes() == "\ufeffAna likes walruses.\r\n".encode()

        go(page, "memory")
        box(page, "Its name").fill("../config.toml")
        press(page, "Open it")
        shows(page, "it is no note")
        page.get_by_role("searchbox").fill("walruses")
        follow(region(page, "Found"), "MEMORY.md")
        expect(page.locator("h1")).to_contain_text("MEMORY.md")


def finds_a_job_among_many_and_reads_only_what_changed() -> None:
    with signed_in("jobs") as page:
        names = page.locator(".line .name a")
        follow(page, "Next page")
        expect(names.first).to_have_text("job-0040")
        page.keyboard.press("/")
        page.keyboard.type("-099")
        expect(names).to_have_text([f"job-099{digit}" for digit in range(10)])
        expect(page.get_by_role("searchbox")).to_be_focused()

        # The graph is the last part of the page to load.
        with page.expect_response("**/job-links?*"):
            follow(page, "job-0990")
        shows(page, "It has not run yet")
        expect(region(page, "Definition")).to_contain_text("Interval")
        begun: list[str] = []
        page.on("request", lambda request: begun.append(request.url))
        for number in range(5):
            tend("jobs", "run", f"job-000{number}", "--wait")
        expect(page).to_have_title("(5) Jobs · Tend")
        assert all("/status" in url for url in begun), begun
        tend("jobs", "run", "job-0990")
        until(lambda: page.locator("h1 .badge").count())


if __name__ == "__main__":
    run_scenario(globals())
