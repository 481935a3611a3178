"""The formats of `opcheck regress`, read back with real parsers."""

import csv
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest

from opcheck.arrays import Array
from opcheck.dump import DumpWriter

NAMES = ['<b>&"x"</b>', "]]>\x01\uffff", "`a`|b\n# c", "[link](x) *@all*", "=1+1"]


def test_any_name_stays_text(team):
    writer = DumpWriter(team.path / "dump", {})
    x = writer.tensor(Array("fp32", np.linspace(-1, 1, 99, dtype=np.float32)))
    for name in NAMES:
        writer.call(id=name, op="exp", attributes={}, inputs={"input": x}, outputs=[])
    writer.close()
    common = ("--input", "dump", "--backend", "kernels.so", "--junit", "r.xml")
    regress = ("regress", *common, "--baseline", "baseline.json")
    assert team.run(*regress, "--update-baseline") == 0
    assert team.run(*regress) == 0
    files = ("--markdown", "r.md", "--html", "r.html", "--csv", "r.csv")
    assert team.run(*regress, *files, kernels="exp=10") == 1
    tests = ElementTree.parse(team.path / "r.xml").findall("testsuite/testcase")
    assert [test.find("failure").get("type") for test in tests] == ["drift"] * len(NAMES)
    assert tests[0].get("name") == NAMES[0]
    assert "<b>&" not in (team.path / "r.html").read_text()
    assert list(csv.DictReader((team.path / "r.csv").open()))[-1]["id"] == "'=1+1"

    assert team.run(*common, kernels="exp=20000") == 1
    assert ElementTree.parse(team.path / "r.xml").getroot().get("failures") == str(len(NAMES))

    parser = pytest.importorskip("markdown_it").MarkdownIt()
    page = parser.enable("table").render((team.path / "r.md").read_text())
    assert "<code>`a`|b\\x0a# c</code>" in page and "<table>" in page
    assert not any(tag in page for tag in ("<b>", "<a ", "<em>", "<h1>"))


def test_junit_fails_regressions_and_skips_known_failures(night):
    assert night.regress("--update-baseline", "--reason", "fast exp", kernels="exp=20000") == 0
    assert night.regress("--junit", "r.xml", kernels="exp=20000 absent=1") == 1
    suite = ElementTree.parse(night.path / "r.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get("skipped")) == ("30", "3", "3")
    assert {test.get("name") for test in suite.findall("testcase[failure]")} == night.ids("sigmoid")
    assert all("fast exp" in skipped.get("message") for skipped in suite.iter("skipped"))


def test_the_page_plots_each_night(night):
    for day, excess in enumerate((0, 1, 3)):
        assert night.regress(kernels=f"exp={excess}") == 0
        (night.path / "nights").mkdir(exist_ok=True)
        (night.path / "last.json").rename(night.path / f"nights/{day}.json")
    (night.path / "nights/torn.json").write_text('{"schema": 1, "res')
    assert night.regress("--history", "nights", "--html", "r.html", kernels="exp=12") == 1
    assert "torn.json" in night.out
    page = (night.path / "r.html").read_text()
    first = ElementTree.fromstring(page[page.index("<svg") : page.index("</svg>") + 6])
    heights = [float(point.get("cy")) for point in first.find("g").iter("circle")]
    assert len(heights) == 4 and heights == sorted(heights, reverse=True) and heights[0] > heights[-1]
