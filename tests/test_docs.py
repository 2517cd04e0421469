"""Tests of the manual's links, its generated configuration page, and its plugin example across processes."""

import re
import runpy
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
DOC_PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LINKED_PAGES = [*DOC_PAGES, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("[!.]*/README.md"))]
MARKDOWN_PARSER = MarkdownIt("commonmark").enable("table")


def extract_code_blocks(page, language):
    """Return the contents of the fenced code blocks in `language` of `page`, a path relative to the repository."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def list_heading_anchors(page):
    """Return the anchors that GitHub generates for the headings of the Markdown file `page`."""
    tokens, slug_counts, anchors = MARKDOWN_PARSER.parse(page.read_text("utf-8")), Counter(), []
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(child.content for child in tokens[index + 1].children)
            slug = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            anchors.append(f"{slug}-{slug_counts[slug]}" if slug_counts[slug] else slug)
            slug_counts[slug] += 1
    return anchors


def find_broken_links(page):
    """Return the relative link and image targets of the Markdown file `page` whose file or anchor does not exist."""
    tokens = MARKDOWN_PARSER.parse(page.read_text("utf-8"))
    targets = [child.attrGet("href") or child.attrGet("src") for token in tokens for child in token.children or ()]
    broken_links = []
    for target in (target for target in targets if target and not target.startswith(("http://", "https://"))):
        relative_path, _, anchor = target.partition("#")
        target_path = page.parent / relative_path if relative_path else page
        if not target_path.exists() or (anchor and anchor not in list_heading_anchors(target_path)):
            broken_links.append(target)
    return broken_links


def run_in_subprocess(arguments, working_directory, input_text=""):
    """Run the `nmt-*` command line `arguments` in a new Python process, and return its `CompletedProcess`."""
    module_name = arguments[0].replace("nmt-", "nmt.cli.")
    code = f"import sys; sys.path.append({str(ROOT)!r}); from {module_name} import main; sys.exit(main())"
    command = [sys.executable, "-c", code, *arguments[1:]]
    return subprocess.run(command, cwd=working_directory, input=input_text, capture_output=True, encoding="utf-8")


def test_plugin_example_trains_and_translates_in_separate_processes(tmp_path):
    (tmp_path / "mine.py").write_text(extract_code_blocks("docs/attention.md", "python")[-1])
    train_command, translate_command = map(shlex.split, extract_code_blocks("docs/attention.md", "sh")[-1].splitlines())
    overrides = ["model.dim=16", "training.steps=3", "training.validations=1", "search.max_length_ratio=0"]
    training_process = run_in_subprocess([*train_command, *overrides], tmp_path)
    assert training_process.returncode == 0, training_process.stderr
    assert shlex.split(training_process.stdout.splitlines()[-1]) == translate_command
    assert run_in_subprocess(translate_command, tmp_path, "A dog.\n").stdout.strip()
    process_without_plugin = run_in_subprocess(translate_command[:2], tmp_path, "A dog.\n")
    assert process_without_plugin.returncode == 1
    assert "score 'distance'" in process_without_plugin.stderr and "--plugin" in process_without_plugin.stderr


def test_configuration_page_is_up_to_date():
    script = runpy.run_path(ROOT / "scripts" / "generate_config_docs.py")
    assert script["PAGE_PATH"].read_text("utf-8") == script["render_page"](), "run scripts/generate_config_docs.py"


@pytest.mark.parametrize("page", LINKED_PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_link_targets_and_anchors_exist(page):
    assert find_broken_links(page) == []


def test_link_check_reports_missing_files_and_anchors(tmp_path):
    (tmp_path / "other.md").write_text("# The `weigh` method, again\n## Usage\n## Usage\n```sh\n# comment\n```\n")
    valid_links = ["#title", "other.md", "other.md#the-weigh-method-again", "other.md#usage-1", "https://a.example"]
    broken_links = ["#usage", "missing.md", "other.md#comment", "other.md#usage-2"]
    links = " ".join(f"[text]({target})" for target in valid_links + broken_links)
    (tmp_path / "page.md").write_text(f"# Title\n{links} ![figure](missing.png) `[code](ignored.md)`\n")
    assert find_broken_links(tmp_path / "page.md") == [*broken_links, "missing.png"]


def test_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in DOC_PAGES[1:] if f"](docs/{page.name})" not in readme] == []
