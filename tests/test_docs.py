"""The manual's examples run, on the demo's inputs."""

import re
import shlex
import shutil

import pandas as pd
import pytest

from gepgpu.cli.app import main
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
    pytest.param(language, code, id=page.stem)
    for page in PAGES
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", page.read_text("utf-8"), re.S)
    if "demo-output/inputs" in code
]


@pytest.mark.parametrize(("language", "code"), EXAMPLES)
def test_an_example(language, code, tmp_path, monkeypatch):
    if re.search("discover|cutpoint|score", code):
        pytest.importorskip("lifelines")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "gepgpu/example/data", "demo-output/inputs")
    (chosen := tmp_path / "demo-output/signature").mkdir()
    genes = pd.read_csv("demo-output/inputs/breast_expression.tsv.gz", sep="\t").feature
    genes[:5].to_csv(chosen / "signature.tsv", index=False)
    genes.to_csv(chosen / "pool.tsv", index=False)
    if language == "python":
        exec(code, {})
    else:
        with pytest.raises(SystemExit, match="0"):
            main(shlex.split(code.replace("\\\n", ""))[1:])
    assert list(tmp_path.glob("my-*/report.html"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
