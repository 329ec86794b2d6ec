"""What a user does in a chat and in the inbox."""

import base64
from pathlib import Path

from browser import (
    MARKUP,
    activate,
    answers,
    follow,
    go,
    order,
    press,
    questions,
    region,
    reload,
    run_scenario,
    say,
    shows,
    signed_in,
    tend,
    until,
)
from playwright.sync_api import Locator, Page, expect

MARKDOWN = f"""**Strong** and {MARKUP}

| Day | Cost |
|---|--:|
| Fri | 45 |

1. [safe](https://example.org/a)
2. [script](javascript:alert(1)) [data](data:text/html,x) [own](#/jobs) notes.md
3. ![tracker](http://127.0.0.1:9/pixel.png)

```sh
echo "<i>" && true
```"""
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
)


def is_rendered_safely(text: Locator) -> None:
    expect(text.locator("strong")).to_have_text("Strong")
    expect(text).to_contain_text(MARKUP)
    expect(text.get_by_role("cell")).to_have_text(["Fri", "45"])
    expect(text.locator("ol")).to_have_js_property("start", 1)
    expect(text.locator(".markdown a")).to_have_text(["safe", "[Image: tracker]"])
    expect(text.locator("img, b, i, script")).to_have_count(0)


def clipboard(page: Page) -> str:
    return str(page.evaluate("navigator.clipboard.readText()"))


def renders_markdown_and_nothing_else() -> None:
    Path("answer.md").write_text(MARKDOWN)
    with signed_in("chat") as page:
        say(page, f"ANSWER {MARKUP}")
        expect(page.locator(".bubble.person")).to_have_text(f"ANSWER {MARKUP}")
        expect(page.locator(".stamp")).to_be_visible()
        is_rendered_safely(page.locator(".bubble.agent"))
        press(page, "Copy the code")
        until(lambda: clipboard(page) == 'echo "<i>" && true')
        press(page, "Copy the answer")
        until(lambda: clipboard(page) == MARKDOWN)

        tend("jobs", "add", "text", "--manual", "--say", MARKDOWN)
        tend("jobs", "add", "command", "--manual", "--run", "cat answer.md")
        run = tend("jobs", "run", "text", "--wait")
        go(page, f"runs/{run['id']}")
        is_rendered_safely(region(page, "Result"))
        tend("jobs", "run", "command", "--wait")
        go(page, "inbox")
        is_rendered_safely(page.locator(".letter", has_text="Copy"))
        # What a command prints is not Markdown.
        expect(page.locator(".letter > pre")).to_have_text(MARKDOWN)

        tend("send", "> " * 5000 + "*" * 20000 + "[" * 20000 + "deep")
        expect(page.locator(".letter")).to_have_count(3)
        activate(page.get_by_role("link", name="Read it all"))
        expect(region(page, "Why")).to_be_visible()
        expect(region(page, "Text").locator(".markdown")).to_be_attached()


def gets_a_reminder_in_its_chat_and_in_the_inbox() -> None:
    with signed_in("chat") as page:
        press(page, "New chat")
        expect(page.locator("h1")).to_have_text("New chat")
        say(
            page,
            order(
                (
                    "schedule",
                    {"action": "add", "at": "1s", "say": "Time to **stretch**"},
                )
            ),
        )
        reminder = page.locator(".delivered strong")
        expect(reminder).to_have_text("stretch")
        until(lambda: not tend("inbox")[0]["unread"])
        follow(page, "Main conversation No messages yet")
        shows(page, "Nothing has been said here yet")

        for text in ["one", "two", "three"]:
            tend("send", text)
        expect(page).to_have_title("(3) Chat · Tend")
        follow(page, "Inbox 3")
        expect(page.locator(".letter.unread .markdown")).to_have_text(
            ["three", "two", "one"]
        )
        press(page.locator(".letter", has_text="two"), "Mark as read")
        expect(page).to_have_title("(2) Inbox · Tend")
        press(page, "Mark all as read")
        expect(page).to_have_title("Inbox · Tend")
        press(page.locator(".letter", has_text="three"), "Mark as unread")
        follow(page, "Unread")
        expect(page.locator(".letter .markdown")).to_have_text(["three"])


def loses_no_turn_that_was_stopped_or_failed() -> None:
    with signed_in("chat") as page:
        # This reply never ends, so its text can only have arrived by streaming.
        say(page, "STALL")
        answer = page.locator(".bubble.agent")
        expect(answer).to_have_text("half an ans")
        press(page, "Stop")
        expect(page.locator(".failure")).to_have_text("Stopped.")
        expect(answer).to_have_text("half an ans")

        say(page, "FLAKY")
        expect(page.locator(".failure").last).to_contain_text("scripted trouble")
        for _ in range(25):
            tend("chat", "Hello")
        reload(page)
        expect(answer.first).to_have_text("half an ans")
        Path("mended").touch()
        press(page.locator(".turn", has_text="scripted trouble"), "Retry")
        expect(answer.last).to_contain_text("FLAKY")

        say(
            page,
            order(
                ("exec", {"command": "echo from-the-shell"}),
                ("read", {"path": "gone.txt"}),
            ),
        )
        expect(page.locator(".working")).to_contain_text(
            "waits for a person to approve"
        )
        press(page.get_by_role("log"), "Allow")
        expect(page.locator(".tool .outcome")).to_have_text(["done", "failed"])
        expect(page.locator(".tool summary")).to_contain_text(
            ["Runecho from-the-shell", "No such file"]
        )
        activate(page.locator(".tool summary").first)
        expect(page.locator(".tool pre").last).to_contain_text("from-the-shell")

        goal = tend("goals", "set", "Wait", "--session", "main", "--check", "false")
        tend("goals", "pause", goal["id"])
        expect(page.locator(".chat .avatar")).to_have_attribute("data-goal", "paused")
        expect(page.locator(".working")).to_have_count(0)
        say(page, "STALL")
        expect(page.locator(".working")).to_have_text("Working…")
        press(page, "Stop")
        expect(page.locator(".working")).to_have_count(0)


def reads_a_chat_of_a_thousand_long_turns() -> None:
    with signed_in("chat") as page:
        turns, earlier = (
            page.locator(".turn"),
            page.get_by_role("button", name="Earlier turns"),
        )
        expect(turns).to_have_count(30)
        while (count := turns.count()) < 1000:
            activate(earlier)
            expect(turns).not_to_have_count(count)
        expect(earlier).to_have_count(0)
        expect(page.locator(".bubble.person").first).to_have_text("Turn 1")

        # A new turn changes nothing in the old ones, which is what keeps a long chat smooth.
        page.evaluate(
            """() => {
                window.changes = 0;
                const observer = new MutationObserver((changes) => { window.changes += changes.length });
                for (const bubble of document.querySelectorAll(".bubble")) {
                    observer.observe(bubble, {subtree: true, childList: true, characterData: true, attributes: true});
                }
            }"""
        )
        say(page, "/help")
        expect(turns).to_have_count(1001)
        say(page, "One more")
        expect(page.locator(".stamp")).to_have_count(1001)
        assert page.evaluate("window.changes") == 0


def keeps_titled_conversations() -> None:
    with signed_in("chat") as page:
        conversations = page.get_by_role("navigation", name="Conversations")
        titles = conversations.locator(".title")
        say(page, "Remember the walrus")
        expect(page.locator(".stamp")).to_be_visible()
        say(page, "/new")
        expect(page.locator("h1")).to_have_text("New chat")
        message = page.get_by_role("textbox", name="Message")
        message.fill("not sent yet")
        activate(conversations.get_by_role("link"))
        expect(message).to_have_value("")
        press(page, "New chat")
        expect(message).to_have_value("not sent yet")
        say(page, f"Plan {MARKUP}")
        expect(titles).to_have_text([f"Plan {MARKUP}", "Main conversation"])
        assert tend("sessions", "show", "main")["turns"] == 1

        answers.append("Überland")
        press(page, "Rename")
        expect(page.locator("h1")).to_have_text("Überland")
        search = page.get_by_role("searchbox")
        search.fill("über")
        expect(titles).to_have_text(["Überland"])
        search.fill("walrus")
        expect(titles).to_have_text(["Main conversation"])
        search.fill("")

        page.get_by_role("textbox", name="Message").fill("half typed")
        reload(page)
        expect(page.get_by_role("textbox", name="Message")).to_have_value("half typed")
        answers.append(None)
        press(page, "Delete")
        expect(titles).to_have_count(2)
        assert "forgets its 1 turn" in questions[-1]
        press(page, "Delete")
        expect(titles).to_have_text(["Main conversation"])


def sends_and_gets_files() -> None:
    Path("work/page.svg").write_text(
        "<svg xmlns='http://www.w3.org/2000/svg' onload='alert(1)'/>"
    )
    with signed_in("chat") as page:
        name = "<img src=x onerror=alert(1)>.txt"
        with page.expect_file_chooser() as chooser:
            press(page, "Attach files")
        Path(name).write_text(MARKUP)
        Path("dot.png").write_bytes(PNG)
        chooser.value.set_files([name, "dot.png"])
        expect(page.locator(".chip bdi")).to_have_count(2)
        with Path("huge.txt").open("wb") as huge:
            huge.truncate(21 * 1024 * 1024)
        page.locator("input[type=file]").set_input_files("huge.txt")
        expect(page.locator(".composer .error")).to_contain_text(
            "huge.txt is over 20.0 MiB"
        )
        say(page, "Look at these")
        expect(page.locator(".sent bdi")).to_have_count(2)
        expect(page.locator(".sent")).to_contain_text(name)
        expect(page.locator(".sent img")).to_have_js_property("naturalWidth", 1)
        expect(page.locator(".stamp")).to_be_visible()

        say(page, order(("message", {"text": "Here", "files": ["page.svg"]})))
        with page.expect_download() as download:
            activate(page.locator(".delivered button.file"))
        expect(page.locator(".turn").last).to_have_class("turn delivered")
        assert download.value.suggested_filename == "page.svg"
        assert download.value.path().read_text() == Path("work/page.svg").read_text()
        expect(page.locator(".delivered :is(img, svg:not(.icon))")).to_have_count(0)
        assert not questions

        long_work = order(
            *[("write", {"path": str(number), "content": "x"}) for number in range(5)]
        )
        say(page, long_work)
        press(page, "Make it a goal")
        expect(page.get_by_label("Objective")).to_have_value(long_work)
        follow(page, "Back")
        press(page.locator(".offer"), "Dismiss")
        expect(page.locator(".offer")).to_have_count(0)


if __name__ == "__main__":
    run_scenario(globals())
