"""`opcheck regress`: what counts against a run, and how the baseline follows."""

import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ACCEPT = ("--update-baseline", "--reason")


def test_a_slightly_worse_kernel_is_reported_and_nothing_else(night):
    before = night.baseline.read_bytes()
    assert (night.regress(), night.changes) == (0, {})
    assert night.regress(kernels="exp=10") == 1
    assert night.changes == {"drift": night.ids("exp")}
    assert {result["verdict"] for result in night.read("last.json")["results"]} == {"pass"}
    assert "3 regressions" in night.out and "rerun" in night.out and "softmax" not in night.out
    assert night.baseline.read_bytes() == before


def test_one_worse_element_is_drift(night):
    assert (night.regress(kernels="last=20"), night.changes) == (1, {"drift": night.ids("exp")})


def test_a_slightly_worse_kernel_with_a_sum_is_drift_too(night):
    assert night.regress(kernels="softmax=60") == 1
    assert list(night.changes) == ["drift"] and night.changes["drift"] <= night.ids("softmax")
    assert len(night.changes["drift"]) >= len(night.ids("softmax")) / 2


@pytest.mark.parametrize("kernels", ["reversed=1", "lanes=8", "lanes=32 reversed=1"])
def test_another_order_of_summation_is_not_drift(night, kernels):
    first = [result["metrics"] for result in night.read("last.json")["results"]]
    assert night.regress(kernels=kernels) == 0
    assert first != [result["metrics"] for result in night.read("last.json")["results"]]


def test_another_processor_is_told_and_excuses_narrower_vectors_only(night):
    assert night.regress(kernels="lanes=2") == 1
    night.edit(night.baseline, '"processor": "', '"processor": "Older ')
    assert night.regress(kernels="lanes=4 version=2") == 0
    assert "made on Older" in night.out and "was version 1.0" in night.out
    assert night.regress(kernels="lanes=4 exp=10") == 1
    assert night.changes["drift"] == night.ids("exp")


def test_a_failure_is_new_then_known_then_worse_then_fixed(night):
    exp = night.ids("exp")
    assert (night.regress(kernels="exp=20000"), night.changes) == (1, {"new_failure": exp})
    assert night.regress("--update-baseline", kernels="exp=20000") == 1
    assert "lack of a reason" in night.out
    assert (night.regress(kernels="exp=20000"), night.changes) == (1, {"new_failure": exp})
    night.edit(night.baseline, '"reason": ""', '"reason": "fast exp"')
    assert (night.regress(kernels="exp=21000"), night.changes) == (0, {"known": exp})
    assert (night.regress(kernels="exp=60000"), night.changes) == (1, {"worse": exp})
    assert night.regress("--update-baseline", kernels="exp=60000") == 0
    assert night.baseline.read_text().count('"reason": "fast exp"') == 3
    assert night.regress(*ACCEPT, "no sigmoid", kernels="exp=60000 broken=1") == 0
    assert [night.baseline.read_text().count(text) for text in ("fast exp", "no sigmoid")] == [3, 3]
    assert (night.regress(), night.changes) == (0, {"fixed": exp | night.ids("sigmoid")})
    assert night.regress("--update-baseline") == 0
    assert "reason" not in night.baseline.read_text()


def test_a_known_failure_with_another_cause_needs_a_new_reason(night):
    assert night.regress(*ACCEPT, "fast exp", kernels="exp=20000") == 0
    document = night.baseline.read_text().splitlines()
    failing = [line for line in document if '"fail"' in line][0]
    cause = failing[failing.index('"verdict"') : failing.index('"inputs"')]
    night.edit(night.baseline, failing, failing.replace(cause, '"verdict": "fail", "cause": "region", '))
    for flags in ((), ("--update-baseline",), ()):
        assert night.regress(*flags, kernels="exp=20000") == 1 and len(night.changes["worse"]) == 1
    assert night.regress(*ACCEPT, "still fast", kernels="exp=20000") == 0
    assert night.regress(kernels="exp=20000") == 0


def test_warnings_skips_and_errors_count_against_the_run(team):
    tight = ("--set", "function_u=0", "--set", "exp_slope_u=0", "--op", "exp", "--set", "small_ulp=1000")
    assert team.regress("--update-baseline", *tight) == 0
    assert (team.regress(*tight, kernels="last=30"), team.changes) == (1, {"new_warning": team.ids("exp")})
    assert team.regress("--update-baseline") == 0
    assert (team.regress(kernels="absent=1"), team.changes) == (1, {"lost": team.ids("sigmoid")})
    assert (team.regress(kernels="broken=1"), team.changes) == (1, {"new_failure": team.ids("sigmoid")})
    assert team.regress("--update-baseline", "--reason", "known", kernels="broken=1") == 0
    assert (team.regress(kernels="absent=1"), team.changes) == (1, {"lost": team.ids("sigmoid")})


def test_a_vanished_case_counts_only_where_the_run_would_have_selected_it(night):
    sigmoid = night.ids("sigmoid")
    night.edit(night.suite, '["exp", "sigmoid"]', '["exp"]')
    for flags in ((), ("--exclude", "sum"), ("--op", "exp,sigmoid"), ("--shard", "1/2")):
        assert (night.regress(*flags), night.changes) == (1, {"lost": sigmoid}), flags
    for flags in (("--op", "exp"), ("--exclude", "sigmoid"), ("--shard", "2/2"), ("--unique", "--op", "sum")):
        assert (night.regress(*flags), night.changes) == (0, {}), flags
    before = night.baseline.read_text().splitlines()
    assert night.regress("--update-baseline", "--op", "exp", kernels="exp=10") == 0
    changed = set(night.baseline.read_text().splitlines()) ^ set(before)
    assert len(changed) == 6 and all('"op": "exp"' in line for line in changed)
    assert night.regress("--update-baseline") == 0 and not night.ids("sigmoid")


def test_an_update_ignores_noise_so_that_creep_adds_up(night):
    before = night.baseline.read_bytes()
    for kernels in ("reversed=1", "exp=2", "exp=4"):
        assert night.regress("--update-baseline", kernels=kernels) == 0
        assert night.baseline.read_bytes() == before
    assert night.regress(kernels="exp=7") == 1
    ids = [entry["id"] for entry in night.read("baseline.json")["entries"]]
    assert ids == sorted(ids) and before.count(b'{"id"') == before.count(b'\n  {"id"') == len(ids)
    night.baseline.unlink()
    assert night.regress("--update-baseline", kernels="exp=4") == 0
    assert night.regress(kernels="exp=7") == 0


@pytest.mark.parametrize("flags", [("--seed", "1"), ("--standard", "tolerance"), ("--set", "final_ulp=2")])
def test_other_settings_are_refused(night, flags):
    assert night.regress(*flags) == 2 and "not comparable" in night.err and flags[0] in night.err
    assert night.regress(*flags, "--update-baseline", "--op", "exp") == 2
    assert night.regress(*flags, *ACCEPT, "other rules") == 0
    assert night.regress(*flags) == 0


def test_thresholds_count_by_value(night):
    assert night.regress("--set", "sum_growth_u=2.0") == 0


def test_a_redefined_case_is_told_and_its_errors_are_not_compared(night):
    night.edit(night.suite, '"std": 1', '"std": 0.9')
    assert night.regress("--op", "exp", kernels="exp=10") == 0
    assert night.changes == {"redefined": night.ids("exp")} and "Other inputs" in night.out
    assert night.regress("--op", "exp", kernels="exp=20000") == 1


def test_a_plugin_may_move_but_another_backend_needs_its_own_entries(night):
    (night.path / "new").mkdir()
    common = ("regress", "--input", "cases", "--baseline", "baseline.json", "--op", "exp", "--backend")
    for name in ("new/kernels.so", "renamed.so"):
        shutil.copy(night.path / "kernels.so", night.path / name)
        assert night.run(*common, name, kernels="exp=10") == 1
    assert "against the baseline of kernels.so" in night.out
    assert night.run(*common, "eigen") == 2 and "no results of eigen" in night.err
    assert night.run(*common, "eigen", "--update-baseline") == 0
    assert night.run(*common, "eigen") == 0 and night.regress() == 0


def test_bad_usage_leaves_the_baseline_alone(team):
    assert team.regress() == 2 and "--update-baseline" in team.err and not team.baseline.exists()
    assert team.regress("--update-baseline", "--op", "sigmoid", kernels="absent=1") == 2
    assert not team.baseline.exists() and team.regress("--update-baseline") == 0
    before = team.baseline.read_bytes()
    for flags in (("--junit", "./baseline.json"), ("--reason", "x"), ("--update-baseline", "--shard", "1/2")):
        assert team.regress(*flags, kernels="exp=10") == 2, flags
    assert team.baseline.read_bytes() == before


def test_a_baseline_may_lie_among_the_cases(team):
    command = ("regress", "cases", "--backend", "eigen", "--op", "exp", "--baseline", "cases/baseline.json")
    assert team.run(*command, "--update-baseline") == 0
    assert team.run(*command) == 0, team.err


@pytest.fixture
def demo(team):
    """Holds the demo dump, with its one fault, against a baseline that version 1 of the format stored."""

    def run(change=lambda text: text, encoding="utf-8"):
        text = (ROOT / "tests/fixtures/baseline-1.json").read_text()
        team.baseline.write_bytes(change(text).encode(encoding))
        return team.run("regress", ROOT / "cases/demo", "--baseline", "baseline.json", "--json", "last.json")

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_baseline_as_people_save_it_reads_the_same(team, demo, encoding):
    def retyped(text):
        for word in (
            '"verdict"',
            '"fail"',
            "captured",
            "gelu",
            '"settings"',
            '"budget"',
            '"rms"',
            "approximation",
        ):
            text = text.replace(word, word.upper())
        return "// ours\r\n" + text.replace("\n", " /* a note */\r\n")

    assert demo() == 0 and list(team.changes_in("last.json")) == ["known"]
    clean = team.read("last.json")["regression"]
    assert demo(retyped, encoding) == 0, team.err
    assert team.read("last.json")["regression"] == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"reason"', '"reasn"', "Did you mean 'reason'?"),
        ('"fail"', '"fial"', "Did you mean 'fail'?"),
        ('"seed": 0', '"seed": "0"', "baseline.json:3: at settings > seed: expected a whole number"),
        ('"rms": ', '"rms": -', "0 or more"),
        ('"opcheck_baseline": 1', '"opcheck_baseline": 2', "newer opcheck"),
        ('"op": "gelu", ', "", "'op' is missing"),
        (" ]\n}", "", "not valid JSON"),
    ],
)
def test_a_slip_in_a_baseline_is_refused_with_its_place(team, demo, old, new, message):
    assert demo(lambda text: text.replace(old, new)) == 2
    assert "baseline.json:" in team.err and message in team.err
