"""Folders depend one way only, in the order that docs/architecture.md gives."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def folders():
    page = (ROOT / "docs/architecture.md").read_text()
    return re.findall(r"^\| `((?:src|include)/\w+)/` \|", page, re.MULTILINE)


def includes(file):
    """The project's own files that it includes, however it spells their paths."""
    for name in INCLUDE.findall(file.read_text()):
        places = [(base / name).resolve() for base in (file.parent, ROOT / "src", ROOT / "include")]
        yield from [place for place in places if place.is_file()][:1]


def sources():
    return [file for folder in folders() for file in (ROOT / folder).resolve().rglob("*.[ch]*")]


def shown(file):
    return file.relative_to(ROOT.resolve())


def test_the_architecture_lists_every_folder():
    present = {f"{top}/{each.name}" for top in ("src", "include") for each in (ROOT / top).iterdir()}
    assert sorted(folders()) == sorted(present)


def test_each_folder_includes_only_those_above_it():
    order = folders()

    def layer(file):
        return order.index("/".join(shown(file).parts[:2]))

    edges = [(file, other) for file in sources() for other in includes(file)]
    assert len(edges) > len(sources())
    assert [f"{shown(a)} includes {shown(b)}" for a, b in edges if layer(b) > layer(a)] == []


def test_the_folders_of_frameworks_and_libraries_do_not_include_each_other():
    """What two of them share belongs in the folder above."""

    def are_siblings(a, b):
        first, second = shown(a).parts, shown(b).parts
        return min(len(first), len(second)) > 3 and first[1] == second[1] and first[2] != second[2]

    # The readers of ATen's and ONNX's spellings, and of graphs, are parts of that of opcheck's own format.
    own_format = {"native", "aten", "onnx", "graph"}
    crossing = [
        f"{shown(a)} includes {shown(b)}"
        for a in sources()
        for b in includes(a)
        if shown(a).parts[1] in ("ops", "dumps", "backends")
        and are_siblings(a, b)
        and not (shown(a).parts[1] == "dumps" and {shown(a).parts[2], shown(b).parts[2]} <= own_format)
        and shown(b).as_posix() != "src/dumps/graph/graph.hpp"  # Any call may have a graph
    ]
    assert crossing == []


# An operator's name, or the dump's word for a call, that is compared with a literal or searched.
NAME = r"(?:op_name|op_?(?:\.|->)(?:name|forward)|trace(?:\(\))?(?:\.|->)name)"
NAME_MATCHING = re.compile(
    rf'{NAME}\s*[!=]=\s*"|{NAME}\.(?:find|starts_with|ends_with)\(|mentions\([^,()]*{NAME}'
    r'|plain_name\([^()]*\)(?:\s*[!=]=\s*"|\.)'
)


def test_the_pattern_finds_matching_on_names():
    for line in ('op.name == "cast"', 'op_.name.find("dropout")', 'mentions(call.op_name, {"sort"})'):
        assert NAME_MATCHING.search(line)


def test_only_readers_and_operators_look_at_the_words_in_a_name():
    """Other code asks for traits. A library's backend may choose its kernels by name."""
    allowed = ("src/ops/", "src/dumps/", "src/backends/eigen/", "src/backends/onednn/")
    found = [
        f"{shown(file)}: {match[0]}"
        for file in sources()
        if not str(shown(file)).startswith(allowed)
        for match in NAME_MATCHING.finditer(file.read_text())
    ]
    assert found == []
