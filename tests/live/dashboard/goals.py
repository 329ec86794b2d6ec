"""What a user does with goals, and how they see what was spent."""

from pathlib import Path

from browser import (
    activate,
    box,
    follow,
    go,
    order,
    press,
    questions,
    region,
    run_scenario,
    shows,
    signed_in,
    tend,
)
from playwright.sync_api import expect


def follows_a_goal() -> None:
    with signed_in("goals") as page:
        go(page, "goals/new?session=main%2Fmain")
        box(page, "Objective").fill("Write three files.")
        box(page, "Checks").fill("no-such-program")
        activate(page.get_by_text("Budget"))
        box(page, "Turns").fill("2")
        press(page, "Set the goal")
        expect(page.locator("[data-field=checks] .error")).to_contain_text(
            "cannot be started"
        )
        box(page, "Checks").fill("until [ -e go ]; do sleep 0.1; done; test -f 4")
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
        assert "turns and calls" in questions[0]
        expect(ring).to_have_attribute("data-goal", "completed")
        expect(page.locator(".follow-up").first).to_contain_text("Automatic follow-up")

        follow(page, "Goal completed")
        expect(page.locator(".goal .avatar")).to_have_text("100%")
        expect(
            page.locator(".checklist").get_by_role("img", name="passed")
        ).to_have_count(1)
        expect(page.locator(".meters")).to_contain_text("of 22")
        expect(region(page, "Evidence")).to_contain_text("test -f 4")
        expect(region(page, "Attempts")).to_contain_text("Evaluation, attempt 1")


def answers_a_goal_on_its_page_and_sees_its_spend() -> None:
    script = 'echo "one"' + "\n" * 60 + "echo two > done"
    objective = "Tidy up. " + order(("exec", {"command": script}))
    goal = tend("goals", "set", objective, "--check", "test -f done")
    tend("jobs", "run", "brief", "--wait")
    with signed_in(f"goals/{goal['id']}") as page:
        request = page.locator(".trouble")
        expect(request.locator("pre")).to_have_js_property("textContent", script)
        assert request.locator("pre").evaluate(
            "pre => pre.scrollHeight <= pre.clientHeight"
        )
        expect(request).to_contain_text("Agent main, in a goal, needs your approval")

        activate(page.locator("summary", has_text="Steer it"))
        press(page, "Add to the budget")
        shows(page, "How much should be added?")
        assert tend("goals", "show", goal["id"])["budget"]["turns"] == 20
        page.get_by_role("textbox", name="Turns").fill("3")
        press(page, "Add to the budget")
        expect(page.locator(".meters")).to_contain_text("of 23")
        press(request, "Allow")
        expect(page.locator(".goal .badge")).to_have_text("completed")

        go(page, "runs")
        shows(page, "Goal: Tidy up.")

        go(page, "spend")
        expect(page.get_by_role("link", name="Today", exact=True)).to_have_attribute(
            "aria-current", "true"
        )
        expect(page.locator(".totals")).to_contain_text("tokens today")
        expect(region(page, "By job").locator("td.lead")).to_have_text(["brief"])
        expect(region(page, "By goal").locator("td.lead")).to_contain_text(["Tidy up."])
        expect(region(page, "By model").locator("td.lead")).to_contain_text(
            ["scripted"]
        )
        assert goal["id"] not in page.locator("main").inner_text()
        follow(page, "Month")
        expect(page.locator(".bars i")).to_have_count(1)


if __name__ == "__main__":
    run_scenario(globals())
