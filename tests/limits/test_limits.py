"""Each limit of docs/limits.md is refused in words, by a process with little memory and time."""

import json
import resource
import struct
import subprocess
import zipfile

import pytest
from built import PROGRAM

HEADER = '{"format": "opcheck-dump", "version": 1}\n'


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


def run(*arguments):
    command = [PROGRAM, *map(str, arguments), "--threads", "1"]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, preexec_fn=cap)


def refusal(*arguments):
    done = run(*arguments, "--json", "-")
    assert done.returncode in (2, 3), done.stdout + done.stderr
    said = done.stdout + done.stderr
    assert "out of memory" not in said and "a fault in opcheck" not in said and len(said) < 10_000
    return said


def npy(shape, data=b"", padding=0):
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {tuple(shape)}}}{' ' * padding}\n".encode()
    return b"\x93NUMPY\x02\x00" + struct.pack("<I", len(header)) + header + data


def safetensors(header, data=b""):
    return struct.pack("<Q", len(header)) + header.encode() + data


def pickled_tensor(shape, strides):
    def integers(values):
        return b"(" + b"".join(b"\x8a\x08" + struct.pack("<q", value) for value in values) + b"t"

    storage = b"(U\x07storagectorch\nFloatStorage\nU\x010tQ"
    return (
        b"ctorch._utils\n_rebuild_tensor_v2\n("
        + storage
        + b"K\0"
        + integers(shape)
        + integers(strides)
        + b"tR"
    )


def write_archive(path, pickle, storage=(bytes(4),)):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("a/data.pkl", pickle + b".")
        with archive.open("a/data/0", "w") as member:
            for piece in storage:
                member.write(piece)


def write_call(folder, op, attributes, **shapes):
    """Each tensor repeats one stored number."""
    listed = {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}
    (folder / "t.safetensors").write_bytes(safetensors(json.dumps({"t": listed}), struct.pack("<f", 1)))
    tensors = {
        name: {
            "file": "t.safetensors",
            "key": "t",
            "dtype": "fp32",
            "shape": shape,
            "strides": [0] * len(shape),
        }
        for name, shape in shapes.items()
    }
    record = {
        "record": "call",
        "id": "c",
        "op": op,
        "attributes": attributes,
        "outputs": [tensors.pop("output")],
    }
    (folder / "opcheck.jsonl").write_text(
        f'{HEADER}{json.dumps(record | {"inputs": tensors})}\n{{"record": "end"}}\n'
    )


FILES = {
    "more than 12 dimensions": ("npy", lambda: npy([1] * 13, bytes(4))),
    "is impossible": ("npy", lambda: npy([1 << 20, (1 << 20) + 1])),
    "truncated or corrupt": ("npy", lambda: npy([1 << 20, 1 << 20])),
    "longer than 64 KiB": ("npy", lambda: npy([1], bytes(4), padding=1 << 16)),
    "longer than 32 MiB": ("safetensors", lambda: safetensors("{" + " " * (32 << 20) + "}")),
    "nested more than 200": ("safetensors", lambda: safetensors('{"a":' * 100_000)),
}


@pytest.mark.parametrize("words", FILES)
def test_tensor_files(tmp_path, words):
    extension, content = FILES[words]
    (tmp_path / f"input_0.{extension}").write_bytes(content())
    assert words in refusal("--op", "relu", "--input", tmp_path)


ONE = pickled_tensor([1], [1])
PICKLES = {
    "more than 2^36": lambda: pickled_tensor([1 << 20, 1 << 20], [0, 0]),
    "more than 4194304 opcodes": lambda: b"(" * 20_000_000,
    "more than 1048576 values": lambda: b"N" + b"\x85" * 2_000_000,
    "nested more than 8 deep": lambda: b"N" + b"\x85" * 1_000_000,
    "more than 65536 tensors": lambda: b"(" + ONE + b"q\0" + b"h\0" * 1_000_000 + b"t",
    "longer than 1024 bytes": lambda: (
        b"}(X\0\0\x10\0" + bytes(1 << 20) + b"q\0" + ONE + b"q\1" + b"h\0h\1" * 60_000 + b"u"
    ),
}


@pytest.mark.parametrize("words", PICKLES)
def test_pickles(tmp_path, words):
    write_archive(tmp_path / "input_0.pt", PICKLES[words]())
    assert words in refusal("--op", "relu", "--input", tmp_path)


def test_a_zip_bomb(tmp_path):
    write_archive(tmp_path / "input_0.pt", ONE, [bytes(1 << 20)] * 257)
    assert "would inflate to more than 256 MiB" in refusal("--op", "relu", "--input", tmp_path)


def test_a_zip_whose_members_share_their_bytes(tmp_path):
    with zipfile.ZipFile(tmp_path / "input_0.pt", "w") as archive:
        archive.writestr("a/data.pkl", ONE + b".")
        archive.writestr("a/data/0", bytes(1 << 16))
        archive.writestr("a/data/1", b"")
        first, second = archive.infolist()[1:]
        for field in ["header_offset", "CRC", "file_size", "compress_size"]:
            setattr(second, field, getattr(first, field))
    assert "members overlap" in refusal("--op", "relu", "--input", tmp_path)


@pytest.mark.parametrize("start", ["", "//\r"], ids=["plain", "behind a comment"])
@pytest.mark.parametrize(
    "name", ["dump.json", "opcheck.jsonl", "suite.json", "0_LinearOperation/op_param.json"]
)
def test_json_nesting(tmp_path, name, start):
    text = f'{{"format": "opcheck-suite", "data": {{"a": {start}' + "[" * 500_000 + "]" * 500_000 + "}}\n"
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(HEADER + text if name.endswith("l") else text)
    if "Operation" in name:
        (tmp_path / name).with_name("before").mkdir()
        (tmp_path / name).with_name("before").joinpath("intensor0.bin").write_text("")
    assert "nested more than 200 deep" in refusal("--input", tmp_path)


def test_a_long_key_is_not_copied_for_each_value_below_it(tmp_path):
    (tmp_path / "s.json").write_text(json.dumps({"format": "opcheck-suite", "k" * 100_000: [0] * 100_000}))
    done = run("--input", tmp_path)
    assert done.returncode == 2 and "unknown key" in done.stderr


def test_a_long_key_of_an_atb_operation(tmp_path):
    folder = tmp_path / "0_LinearOperation"
    (folder / "before").mkdir(parents=True)
    (folder / "before" / "intensor0.bin").write_text("")
    (folder / "op_param.json").write_text(json.dumps({"k" * 100_000: dict.fromkeys(range(100_000), 0)}))
    assert "longer than 1024 bytes" in refusal("--input", tmp_path)


@pytest.mark.parametrize(
    "header", ["a=" + "1" * 4096 + "\n$End=1\n", "a=1\n" * 64 + "$End=1\n"], ids=["line", "lines"]
)
def test_atb_headers(tmp_path, header):
    folder = tmp_path / "0_SoftmaxOperation"
    (folder / "before").mkdir(parents=True)
    (folder / "before" / "intensor0.bin").write_text(header)
    (folder / "op_param.json").write_text('{"axes": [0]}')
    assert "no header that ends in $End=1" in refusal("--input", tmp_path)


def test_folders_below_the_sixteenth_are_named_and_not_searched(tmp_path):
    for depth in [16, 17]:
        folder = tmp_path.joinpath(*["d"] * depth)
        folder.mkdir(parents=True)
        for name in ["input_0.npy", "output_0.npy"]:
            (folder / name).write_bytes(npy([1] * 12, bytes(4)))
    document = json.loads(run("--op", "relu", "--input", tmp_path, "--json", "-").stdout)
    assert [result["verdict"] for result in document["results"]] == ["pass"]
    assert "more than 16 folders deep" in document["notes"][0]


HUGE = (1 << 30) - 1
IMAGE = {"input": [1, 1, 2, 2], "output": [1]}
CALLS = [
    ("arange", {"end": HUGE}, {"output": [1]}),
    ("full", {"size": [1 << 16, 1 << 16], "fill_value": 1}, {"output": [1]}),
    ("repeat", {"repeats": [1, 1, 1, HUGE]}, IMAGE),
    ("repeat", {"repeats": [1000, 1000, 1000, 100]}, IMAGE),
    ("repeat_interleave", {"repeats": HUGE}, IMAGE),
    ("pad", {"pad": [HUGE, HUGE]}, IMAGE),
    ("interpolate", {"size": HUGE}, IMAGE),
    ("adaptive_avg_pool2d", {"output_size": 30_000}, IMAGE),
    ("conv2d", {"padding": 30_000}, IMAGE | {"weight": [1, 1, 1, 1]}),
    ("conv_transpose2d", {"stride": 30_000}, IMAGE | {"weight": [1, 1, 1, 1]}),
    ("onnx_pool", {"function": "avg", "kernel_size": HUGE, "output_size": 2, "before": HUGE}, IMAGE),
    ("relu", {}, {"input": [1 << 18, 1 << 18], "output": [1 << 18, 1 << 18]}),
    ("matmul", {}, {"input": [1 << 14, 1 << 14], "other": [1 << 14, 1 << 14], "output": [1 << 14, 1 << 14]}),
    ("sort", {}, {"input": [HUGE], "output": [HUGE]}),
    ("softmax", {"dim": 0}, {"input": [0, 1 << 40], "output": [0, 1 << 40]}),
]


@pytest.mark.parametrize(("op", "attributes", "shapes"), CALLS, ids=[call[0] for call in CALLS])
def test_a_tiny_call_cannot_ask_for_much(tmp_path, op, attributes, shapes):
    write_call(tmp_path, op, attributes, **shapes)
    assert "the limit for tensors of this size" in refusal("--input", tmp_path)


def test_a_tiny_call_may_ask_for_millions(tmp_path):
    write_call(tmp_path, "repeat", {"repeats": [1 << 20, 4]}, input=[1, 1], output=[1 << 20, 4])
    assert run("--input", tmp_path).returncode == 0


def test_a_suites_tensors(tmp_path):
    case = {"name": "a", "op": "relu", "inputs": {"input": [1 << 15, (1 << 15) + 1]}}
    (tmp_path / "s.json").write_text(json.dumps({"format": "opcheck-suite", "version": 1, "cases": [case]}))
    assert str(1 << 30) in refusal("--input", tmp_path)


def test_a_suites_matrix(tmp_path):
    sizes = dict.fromkeys("abcdef", list(range(1, 101)))
    case = {"name": "a", "op": "relu", "sizes": sizes, "inputs": {"input": list(sizes)}}
    (tmp_path / "s.json").write_text(json.dumps({"format": "opcheck-suite", "version": 1, "cases": [case]}))
    assert "more than 100000" in refusal("--input", tmp_path)
