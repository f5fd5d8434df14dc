"""Every sample in the docs runs, unless a comment before it says what it needs."""

import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import COMMAND, PATIENCE, ROOT, click_lines

from shardfm.driver.options import listing
from shardfm.driver.options.parsing import from_pairs

pytestmark = pytest.mark.slow

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_OUTPUT = ("text", "json")
_SAMPLE = re.compile(r"(?:<!-- needs: (.*) -->\n)?^```(\w*)\n((?s:.*?))^```", re.MULTILINE)


def samples(page):
    """(what it needs, language, code)"""
    return _SAMPLE.findall(page.read_text())


def write_files(folder):
    chance = random.Random(0)
    for name, rows in (("clicks", 3000), ("test", 500), ("new", 20)):
        lines = [["clicked", "user", "item", "site", "hour", "price"]]
        for _ in range(rows):
            user, item, site = chance.randrange(60), chance.randrange(30), chance.choice("abc")
            clicked = chance.random() < (0.6 if (user + item) % 3 == 0 or item < 4 else 0.15)
            price = round(chance.uniform(1, 90), 2)
            lines.append([int(clicked), f"u{user}", f"i{item}", site, chance.randrange(24), price])
        text = "".join(",".join(map(str, line[name == "new" :])) + "\n" for line in lines)
        (folder / f"{name}.csv").write_text(text)
    (folder / "clicks.libsvm").write_text("\n".join(click_lines(3000)))


def run_shell(code):
    if code.startswith("make "):  # These tests are `make test`, so run only what `make demo` adds.
        targets = re.findall(r"^make (\w+)", code, re.MULTILINE)
        recipes = subprocess.check_output(["make", "--dry-run", *targets], cwd=ROOT, text=True)
        (code,) = re.findall(r"^\S*(shardfm demo)$", recipes, re.MULTILINE)
    environment = os.environ | {"PATH": f"{Path(COMMAND).parent}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-euc", code], env=environment, check=True, timeout=PATIENCE)


def runnable(page):
    found = [
        (kind, code) for needs, kind, code in samples(page) if kind not in _OUTPUT and not needs
    ]
    marks = [pytest.mark.spark] if any("pyspark" in code for _, code in found) else []
    return [pytest.param(found, id=page.name, marks=marks)] if found else []


@pytest.mark.parametrize("found", [case for page in PAGES for case in runnable(page)])
def test_a_pages_samples_run_in_order(tmp_path, found):
    """Its Python samples share their variables, so one process runs them and calls the shell."""
    write_files(tmp_path)
    assert {kind for kind, _ in found} <= {"sh", "python"}
    lines = [code if kind == "python" else f"run_shell({code!r})" for kind, code in found]
    done = subprocess.run(
        [sys.executable, "-c", "\n".join(["from test_docs import run_shell", *lines])],
        env=os.environ | {"PYTHONPATH": str(ROOT / "tests")},
        capture_output=True,
        text=True,
        timeout=3 * PATIENCE,
    )
    assert done.returncode == 0, done.stderr


def test_the_other_samples_parse():
    others = [sample for page in PAGES for sample in samples(page) if sample[0]]
    assert {needs for needs, _, _ in others} == {
        "a benchmark run",
        "a cluster",
        "a peer",
        "outside data",
    }
    for _, kind, code in others:
        assert kind == "sh"
        subprocess.run(["bash", "-nc", code], check=True)
        from_pairs(re.findall(r"(?:^|-D|--)(\w+\.[\w.-]+|queue)[= ]([^\s`']+)", code, re.MULTILINE))
        for script, rest in re.findall(r"(benchmarks/\w+\.py)(.*)", code.replace("\\\n", "")):
            usage = subprocess.check_output([sys.executable, ROOT / script, "--help"], text=True)
            assert [flag for flag in re.findall(r" (--[\w-]+)", rest) if flag not in usage] == []


def test_every_option_in_the_text_parses():
    text = "".join(page.read_text() for page in PAGES)
    pairs = re.findall(r"-D(\w+\.[\w.]+)=([^\s`']+)", text)
    assert len(pairs) > 20
    from_pairs(pairs)


def test_the_options_page_is_the_table():
    assert (ROOT / "docs/options.md").read_text().endswith(listing.as_markdown() + "\n")


def test_links_lead_to_pages_and_headings():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\(([\w/.-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / (name or page.name)
            assert target.exists(), f"{page.name} links to {name}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
                assert anchor in anchors, f"{page.name} links to {name}#{anchor}"
