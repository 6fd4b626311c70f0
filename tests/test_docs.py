import re
from pathlib import Path

from agenthint_proxy.matching import identity, side_calls, turns

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md")]


def test_every_link_leads_to_a_file_and_heading():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
                assert anchor in [
                    re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
                ], anchor


def test_every_test_that_the_manual_names_exists():
    named = {name for page in PAGES for name in re.findall(r"`(test_\w+)`", page.read_text())}
    defined = {
        name
        for file in (ROOT / "tests").rglob("*.py")
        for name in re.findall(r"def (test_\w+)", file.read_text())
    }
    assert named
    assert named <= defined


def test_the_manual_lists_exactly_the_rules_of_inference_in_their_order():
    tables = re.findall(r"(?m)^\| Rule \|.*\n((?:\|.*\n)+)", (ROOT / "docs/inference.md").read_text())
    listed = [re.findall(r"(?m)^\| `(\w+)` \|", table) for table in tables]
    assert listed == [list(module.RULES) for module in (identity, side_calls, turns)]


def test_every_page_and_source_file_that_is_named_exists():
    sources = [*(ROOT / "agenthint_proxy").rglob("*.py"), *(ROOT / "benchmarks").glob("*.py")]
    for file in [*sources, *(ROOT / "docker").rglob("*.yaml")]:
        for page in re.findall(r"docs/[\w-]+\.md", file.read_text()):
            assert (ROOT / page).exists(), f"{file.name}: {page}"
    files = [*sources, *(ROOT / "tests").rglob("*.py")]
    for name in re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text()):
        assert any(file.match(name) for file in files), name


def test_the_readme_lists_every_page():
    listed = re.findall(r"(?m)^\| \[.*?\]\(docs/(.*?)\)", (ROOT / "README.md").read_text())
    assert sorted(listed) == sorted(page.name for page in (ROOT / "docs").glob("*.md"))
