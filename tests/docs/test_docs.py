"""The docs name only what exists, and their examples work."""

import re
import subprocess
import sys
import tomllib

import pytest

from runlens_stream import Settings
from runlens_stream.settings.model import load_settings
from tests.support.servers import PROJECT, environment

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]


def first_block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (PROJECT / "docs" / page).read_text(), re.DOTALL)[
        1
    ]


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        assert not anchor or anchor in anchors(target)


def test_each_guarantee_names_a_test_that_exists():
    tests = "".join(path.read_text() for path in (PROJECT / "tests").rglob("test_*.py"))
    named = re.findall(r"`(test_\w+)`", (PROJECT / "docs/guarantees.md").read_text())
    assert named and [name for name in named if f"def {name}(" not in tests] == []


def test_the_table_of_layers_is_the_import_contract():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())
    (contract,) = project["tool"]["importlinter"]["contracts"]
    section = (PROJECT / "docs/architecture.md").read_text().split("## Layers")[1].split("## ")[0]
    rows = re.findall(r"^\| (`.+?`) \|", section, re.MULTILINE)
    assert [" | ".join(re.findall(r"\w+", row)) for row in rows] == contract["layers"]


def test_the_architecture_names_files_that_exist():
    named = re.findall(r"`(\w+/[\w/]+\.py)`", (PROJECT / "docs/architecture.md").read_text())
    assert (
        named and [name for name in named if not (PROJECT / "runlens_stream" / name).exists()] == []
    )


def test_every_setting_is_described():
    page = (PROJECT / "docs/configuration.md").read_text()
    assert [name for name in Settings.model_fields if f"`{name}`" not in page] == ["config"]


def test_the_python_example_runs(tmp_path):
    command = [sys.executable, "-c", first_block("api.md", "python")]
    printed = subprocess.check_output(command, cwd=tmp_path, env=environment(), text=True)
    assert "1 tool.requested" in printed and "run.completed" in printed


def test_the_alert_example_is_a_valid_configuration(tmp_path):
    (tmp_path / "runlens.toml").write_text(first_block("alerts.md", "toml"))
    assert len(load_settings(tmp_path / "runlens.toml").alerts) == 2
