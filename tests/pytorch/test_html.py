"""The HTML report in a headless Chromium, and `opcheck report`."""

import html
import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from built import PROGRAM

DEMO = Path(__file__).parents[2] / "cases" / "demo"
HOSTILE = "</script><!--<script><img src=x onerror=\"document.title='run'\">&amp;{{report}}"

# Added to a page, to use it as a reader would and leave the answer in the document.
DRIVER = """<script>
{
  const all = (selector) => [...document.querySelectorAll(selector)];
  const texts = (selector) => all(selector).map((node) => node.textContent);
  const press = (text) => all("button").find((node) => node.textContent === text).click();
  const enter = (id, value) => {
    document.getElementById(id).value = value;
    document.getElementById(id).dispatchEvent(new Event("input"));
  };
  const drawn = async () => {
    while (all("[aria-busy]").length > 0) await new Promise((resume) => setTimeout(resume));
  };
  drawn().then(async () => { STEPS })
    .then((answer) => { document.body.textContent = JSON.stringify(answer); });
}
</script>"""


def run(*arguments):
    return subprocess.run([PROGRAM, *map(str, arguments)], capture_output=True, text=True)


@pytest.fixture
def browse(tmp_path):
    """Makes the page of a JSON report, runs some JavaScript in it, and returns what that returns."""

    def visit(report, steps):
        saved, page = tmp_path / "saved.json", tmp_path / "page.html"
        saved.write_text(json.dumps(report))
        assert not run("report", "-i", saved, "--html", page).stderr
        page.write_text(page.read_text() + DRIVER.replace("STEPS", steps))
        command = ["chromium", "--headless", "--no-sandbox", "--disable-background-networking"]
        command += ["--virtual-time-budget=60000"]
        command += [f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", page.as_uri()]
        dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
        return json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))

    return visit


@pytest.fixture
def spike(opcheck, tmp_path):
    """The report of a large tanh with one wrong element, at an input of 1.5."""
    x = np.random.default_rng(0).normal(size=(600, 640)).astype(np.float32)
    x[310, 630] = 1.5
    y = np.tanh(x.astype(np.float64)).astype(np.float32)
    y[310, 630] += 0.25
    np.save(tmp_path / "input_0.npy", x)
    np.save(tmp_path / "output_0.npy", y)
    return opcheck("--op", "tanh", "-i", tmp_path)


def test_one_wrong_element_shows_in_every_plot(spike, browse):
    evidence = spike["results"][0]["evidence"]
    assert [point[:2] for point in evidence["points"] if point[1] > point[2]] == [[1.5, 0.25]]
    assert evidence["ulps"][0] > 2000 and evidence["ulps"][-1] == 1
    assert [divmod(i, 32) for i, mark in enumerate(evidence["map"]) if mark > "0"] == [(6, 31)]
    assert len(json.dumps(evidence)) < 8000
    steps = """const cell = all('.heat4 .cells')[0].getBBox();
        return [texts('figcaption b')[0], all('circle.flagged').length, [cell.x, cell.y, cell.width]]"""
    assert browse(spike, steps) == ["Error against input", 1, [31, 6.5, 1]]


@pytest.mark.parametrize("masks", [[-10000], [np.finfo(np.float32).min], [-1e4, -2e4, -1e9, 1e30]], ids=str)
def test_mask_values_leave_the_axes_to_the_scores(opcheck, browse, tmp_path, masks):
    random = np.random.default_rng(0)
    scores = random.uniform(-3, 3, size=(64, 64)).astype(np.float32)
    mask = np.triu(random.choice(masks, size=scores.shape), 1).astype(np.float32)
    for name, values in (("input_0", scores), ("input_1", mask), ("output_0", scores * 1.01 + mask)):
        np.save(tmp_path / f"{name}.npy", values)
    report = opcheck("--op", "add", "-i", tmp_path)
    assert sum(abs(x) < 4 for x, _, _ in report["results"][0]["evidence"]["points"]) > 90
    steps = """return all('circle').map((dot) =>
        [parseFloat(dot.textContent.slice(3)), dot.cx.baseVal.value, dot.cy.baseVal.value])"""
    x, across, up = np.array(browse(report, steps)).T
    shown = abs(x) < 4
    assert np.ptp(across[shown]) > 200 and np.ptp(up[shown]) > 20
    assert across[x < -4].max() < across[shown].min()


def test_unchecked_work_is_listed(spike, browse):
    skipped = {"id": "drop", "op": "dropout", "backend": "captured", "verdict": "skip", "message": HOSTILE}
    unchecked = {"concern": "it made a new NaN", "remedy": "Set p to 0"}
    spike["results"].append(skipped | {"work": 3 * spike["results"][0]["work"], "unchecked": unchecked})
    headings, cells = browse(spike, "return [texts('h2'), texts('table.plain td')]")
    assert "Work checked: 25%" in headings
    assert cells == ["dropout", "1", "75%", f"{HOSTILE}. It matters: it made a new NaN", "drop", "Set p to 0"]


def test_points_pair_each_error_with_its_own_input(opcheck, tmp_path):
    x = np.random.default_rng(0).uniform(1, 2, size=(3, 701, 333)).astype(np.float32)
    np.save(tmp_path / "input_0.npy", x)
    np.save(tmp_path / "output_0.npy", np.tanh(x) + x / 10)
    points = np.array(opcheck("--op", "tanh", "-i", tmp_path)["results"][0]["evidence"]["points"])
    assert len(points) > 100
    np.testing.assert_allclose(points[:, 1], points[:, 0] / 10, rtol=1e-3)


def test_a_saved_report_gives_every_format_again(tmp_path):
    def formats(stem, *command):
        files = {kind: tmp_path / f"{stem}.{kind}" for kind in ("json", "csv", "html")}
        done = run(*command, *(word for kind, file in files.items() for word in (f"--{kind}", file)))
        return done.returncode, done.stdout, [file.read_text() for file in files.values()]

    first = formats("first", "-i", DEMO, "--backend", "captured,eigen")
    assert first[0] == 1
    assert formats("second", "report", "-i", tmp_path / "first.json") == first


@pytest.mark.parametrize("damage", [{"schema": 2}, {"summary": []}, {"results": [{"id": 1}]}])
def test_other_json_is_refused(spike, tmp_path, damage):
    saved = tmp_path / "saved.json"
    saved.write_text(json.dumps(spike | damage))
    done = run("report", "-i", saved)
    assert done.returncode == 2 and "saved.json" in done.stderr and "--json FILE" in done.stderr


def test_findings_share_an_operator_and_a_cause(opcheck, spike, tmp_path):
    changes = [{"verdict": "warn", "op": "exp"}, {}, {"verdict": "pass"}, {"cause": "range"}] + [{}] * 99
    spike["results"] = [spike["results"][0] | {"id": str(i)} | change for i, change in enumerate(changes)]
    (tmp_path / "saved.json").write_text(json.dumps(spike))
    report = opcheck("report", "-i", tmp_path / "saved.json")
    found = [(f["op"], f["verdict"], f["calls"], f["example"]) for f in report["findings"]]
    assert found == [("tanh", "fail", 100, 1), ("tanh", "fail", 1, 3), ("exp", "warn", 1, 0)]
    assert sum(result["evidence"] is not None for result in report["results"]) == 22


def test_the_plots_of_a_result_take_a_few_kilobytes(opcheck, tmp_path):
    report = opcheck("-i", DEMO)
    (failed,) = [result for result in report["results"] if result["verdict"] == "fail"]
    report["results"] = [failed | {"id": str(i), "op": f"op{i % 10}"} for i in range(200)]
    (tmp_path / "saved.json").write_text(json.dumps(report))
    run("report", "-i", tmp_path / "saved.json", "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert page.count('<script id="plots') == 200 and len(page) < 200 * 7000


def test_names_stay_text(spike, browse):
    result = spike["results"][0]
    result |= dict.fromkeys(["id", "op", "backend", "cause", "message", "module", "rerun"], HOSTILE)
    result["source"] = {"file": HOSTILE, "line": 7, "function": "f", "code": HOSTILE}
    result["evidence"]["against"] = HOSTILE
    spike |= {"input": HOSTILE, "notes": [HOSTILE]}
    steps = """all('.name')[0].click();
        return [all('img').length, document.title, texts('.name'), texts('#rows dd')[2],
            texts('figcaption b')[0]]"""
    source, plot = f"{HOSTILE}:7: {HOSTILE}", f"Error against {HOSTILE}"
    assert browse(spike, steps) == [0, f"opcheck: {HOSTILE}", [HOSTILE], source, plot]


def test_backends_stand_side_by_side(opcheck, browse):
    report = opcheck("-i", DEMO, "--backend", "captured,eigen")
    steps = """document.body.dispatchEvent(new KeyboardEvent('keydown', {key: '/', bubbles: true}));
        const focus = document.activeElement.id;
        press('List its results');
        return [focus, texts('.backends > span').slice(0, 2), all('.name').length]"""
    focus, backends, rows = browse(report, steps)
    assert focus == "search"
    assert [text.split()[:2] for text in backends] == [["captured", "fail"], ["eigen", "pass"]]
    assert rows == len(report["findings"][0]["results"])


def test_100000_results_can_be_paged_sorted_and_searched(spike, browse):
    failed = spike["results"][0]
    passed = {"op": "add", "backend": "captured", "verdict": "pass"}
    spike["results"] = [
        passed | {"id": f"call.{i}.forward", "metrics": failed["metrics"] | {"max_ulp": i * 7 % 100_000}}
        for i in range(99_999)
    ] + [failed | {"id": "wrong"}]
    steps = """const seen = [];
        const look = () => seen.push([texts('#range')[0], texts('.name')[0], all('#rows tr').length]);
        look();
        press('Next'); look();
        enter('verdict', 'pass'); press('Max ULP'); look();
        enter('search', 'ADD call.4242.'); look();
        return seen"""
    assert browse(spike, steps) == [
        ["1 to 50 of 100,000", "wrong", 50],
        ["51 to 100 of 100,000", "call.49.forward", 50],
        ["1 to 50 of 99,999", "call.42857.forward", 50],
        ["1 to 1 of 1", "call.4242.forward", 1],
    ]
