"""The console in Chromium, on a small database and on a large one."""

import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import anabranch
from support import browser

from .harness import in_new_process, print_table

WATCH = """window.longest = 0; new PerformanceObserver((list) => {
    for (const task of list.getEntries()) window.longest = Math.max(window.longest, task.duration);
}).observe({type: "longtask"})"""


def fill(path: Path, branches: int, checkpoints: int, rows: int) -> None:
    with anabranch.open(path, durability="relaxed") as db:
        db.main.execute(
            "create table loans (id integer primary key, applicant text, score integer)"
        )
        db.main.executemany(
            "insert into loans values (?, ?, 0)", ((n, f"applicant {n}") for n in range(rows))
        )
        for number in range(branches):
            db.main.fork(f"try-{number}")
        db.branch("try-0").execute("update loans set score = 1")
        thread, messages = db.main.thread("long"), []
        for number in range(checkpoints):
            if number % 5 == 0:
                messages.append({"role": "user", "content": f"question {number} " * 20})
            with thread.step() as step:
                step.execute("update loans set applicant = ? where id = 0", (f"step {number}",))
                step.state.update(messages=messages, number=number)


def visits(page: Any, root: str) -> dict[str, tuple[float, float]]:
    """For each action, the seconds until it shows, and the longest that the page was blocked."""

    def go(to: str) -> Any:
        return lambda: page.goto(f"{root}#/{to}")

    def press(name: str, key: str) -> Any:
        return lambda: page.get_by_role("listbox", name=name).press(key)

    actions = {
        "list the branches, with their graph": (
            go("branches"),
            "[aria-label=Commits] [role=option]",
        ),
        "find a branch": (
            lambda: page.get_by_role("searchbox").fill("try-0"),
            "footer:text-matches('^1 branch')",
        ),
        "open a thread at its last step": (go("thread?id=long"), ".panes:has(.message):has(mark)"),
        "go to its first step": (press("Checkpoints", "End"), "h2:text-is('Step 0')"),
        "see the first rows of a review": (go("review?branch=try-0"), "mark"),
        "see its counts and conflicts": (lambda: None, "main:has(.tally):has(.verdict)"),
        "turn its page": (
            lambda: page.get_by_role("button", name="Next").click(),
            "td:text-is('60'), td span:text-is('60')",
        ),
    }
    found = {}
    for name, (act, selector) in actions.items():
        page.evaluate("window.longest = 0")
        start = time.perf_counter()
        act()
        page.wait_for_function(
            "it => it.isConnected", arg=page.wait_for_selector(selector, timeout=120_000)
        )
        found[name] = time.perf_counter() - start, page.evaluate("window.longest") / 1000
    return found


def run(quick: bool) -> None:
    large = (2_000, 1_000, 100_000) if quick else (10_000, 5_000, 1_000_000)
    runs = []
    with (
        tempfile.TemporaryDirectory(prefix="anabranch-bench-") as folder,
        browser.chromium() as chromium,
    ):
        for size in [(10, 10, 100), large]:
            in_new_process(fill, path := Path(folder, f"{size[0]}.db"), *size)
            runs.append([])
            for _ in range(1 if quick else 3):
                with browser.console(path) as link, chromium.new_context() as context:
                    page = context.new_page()
                    page.add_init_script(WATCH)
                    page.goto(link)
                    page.get_by_role("link", name="SQL").click()
                    page.get_by_text("applicant").wait_for()
                    runs[-1].append(visits(page, link.partition("#")[0]))
    rows = []
    for name in runs[0][0]:
        small, big = (statistics.median(it[name][0] for it in each) for each in runs)
        blocked = max(it[name][1] for it in runs[1])
        rows.append(
            [
                name,
                f"{small:.2f} s",
                f"{big:.2f} s",
                f"{blocked:.2f} s" if blocked else "under 0.05 s",
            ]
        )
    title = "The console with {:,} branches, {:,} checkpoints and a diff of {:,} rows".format(
        *large
    )
    print_table(title, ["", "a small database", "this one", "longest freeze"], rows)
