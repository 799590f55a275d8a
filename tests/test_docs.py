"""The examples in the README and in the manual run. Building the site runs the manual's too."""

import re
import runpy
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import pytest

import nonconvex_jax as ncj

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
split = runpy.run_path(str(ROOT / "docs" / "pages.py"))["split"]


def examples(page):
    return split(page.read_text())[1]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
@pytest.mark.thorough(but=["README.md", "tutorial.md"])
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plt, "show", lambda: None)
    plt.switch_backend("agg")
    namespace = {"__name__": "__main__"}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), namespace)
    plt.close("all")
    assert not jax.config.jax_enable_x64, "An example must not change JAX's settings for the next one."
    if page.name == "README.md":  # The last digits of the quantiles depend on the processor.
        shown = re.search(r"```text\n(.*?)at the end", page.read_text(), re.DOTALL)[1]
        assert shown in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", "".join(split(page.read_text())[0])
    ):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_manual_has_every_public_name_and_every_example():
    listed = re.findall(r":: nonconvex_jax\.(\w+)", (ROOT / "docs" / "reference.md").read_text())
    assert set(ncj.__all__) - set(listed) == {"Landscape", "methods"}  # Their modules list those.
    scripts = {script.read_text() for script in (ROOT / "examples").glob("*.py")}
    assert scripts == set(examples(ROOT / "docs" / "examples.md"))
