"""The rates that docs/verdicts.md reports hold on a generated corpus of sound and faulty kernels."""

import pytest
from make import write
from scoreboard import score

SEED = 1


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    return folder, write(folder, SEED)


@pytest.fixture(scope="module")
def counts(program, corpus):
    folder, labels = corpus
    counts = score(str(program), folder, "budget", labels)
    assert counts["faulty"] > 300 and counts["sound"] > 500
    return counts


# The corpus depends a little on the processor's kernels, so these leave room for a few more misses.
def test_faults_are_caught(counts):
    assert counts["caught"] >= 0.985 * counts["faulty"]


def test_causes_are_right(counts):
    assert counts["named"] >= 0.98 * counts["faulty"]


def test_sound_kernels_pass(counts):
    assert counts["alarms"] == 0


def test_the_corpus_is_too_hard_for_a_fixed_tolerance(program, corpus):
    folder, labels = corpus
    counts = score(str(program), folder, "tolerance", labels)
    assert counts["caught"] < 0.9 * counts["faulty"] and counts["alarms"] > 0.02 * counts["sound"]
