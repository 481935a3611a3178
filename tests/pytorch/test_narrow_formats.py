"""The formats of 8 bits and fewer, against ml_dtypes, and the files that hold them."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from written_cases import Case, assert_all, hold, narrow, numpy_dtype, verdicts, wide

from opcheck import capture
from opcheck.arrays import Array

BITS = {
    **dict.fromkeys(["fp8_e4m3", "fp8_e5m2", "fp8_e4m3fnuz", "fp8_e5m2fnuz", "fp8_e8m0"], 8),
    **{"fp6_e2m3": 6, "fp6_e3m2": 6, "fp4_e2m1": 4, "int4": 4, "uint4": 4},
}
FLOATS = [dtype for dtype in BITS if dtype.startswith("fp")]


def every_code(dtype):
    return Array(dtype, np.arange(2 ** BITS[dtype], dtype=np.uint8))


def decoding(dtype):
    return Case("cast", {"input": every_code(dtype)}, [wide(every_code(dtype)).float()])


def encoding(dtype):
    """Every value, every tie, and the fp32 numbers on both sides of each."""
    values = np.unique(wide(every_code(dtype)).numpy())
    values = values[np.isfinite(values)]
    if dtype == "fp8_e8m0":  # Its least value is subnormal in fp32, where ml_dtypes rounds up
        values = values[1:]
    ties = ((values[1:] + values[:-1]) / 2).astype(np.float32)
    x = np.concatenate(
        [values.astype(np.float32), ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)]
    )
    return Case("cast", {"input": torch.from_numpy(x)}, [narrow(x, dtype)])


@pytest.mark.parametrize("reference", ["auto", "fp64", "mpfr"])
def test_every_code_and_every_tie_agree_with_ml_dtypes(opcheck, tmp_path, reference):
    cases = [*map(decoding, BITS), *map(encoding, FLOATS)]
    assert_all("pass", verdicts(opcheck, tmp_path, cases, "--reference", reference))


def test_every_element_of_a_cast_is_checked(opcheck, tmp_path):
    cases = [encoding(dtype) for dtype in FLOATS]
    for case in cases:
        case.outputs[0].data[:] ^= 1
    results = verdicts(opcheck, tmp_path, cases)
    assert_all("fail", results)
    assert all(r["metrics"]["beyond"] == r["metrics"]["elements"] for r in results)


def test_formats_without_nan_saturate(opcheck, tmp_path):
    x = torch.tensor([-1e9, -7.2, 6.9, 29.0, 1e9])
    hold(
        opcheck,
        tmp_path,
        [Case("cast", {"input": x}, [narrow(x, d)]) for d in ("fp6_e2m3", "fp6_e3m2", "fp4_e2m1")],
    )


def packed(codes, bits):
    """The first element in the lowest bits."""
    return np.packbits(
        np.unpackbits(codes[..., None], axis=-1, count=bits, bitorder="little"), bitorder="little"
    )


def cast_verdict(opcheck, folder, *options):
    (result,) = opcheck("--input", folder, "--op", "cast", *options)["results"]
    return result["verdict"], result["message"]


@pytest.mark.parametrize("dtype", ["fp8_e4m3fnuz", "fp8_e5m2fnuz", "fp8_e8m0", "fp4_e2m1"])
@pytest.mark.parametrize("save, name", [(torch.save, "call.pt"), (save_file, "call.safetensors")])
def test_pytorchs_files(opcheck, tmp_path, dtype, save, name):
    codes = every_code(dtype)
    kind = torch.float4_e2m1fn_x2 if dtype == "fp4_e2m1" else getattr(torch, numpy_dtype(dtype).name)
    x, y = (
        torch.from_numpy(packed(codes.data, BITS[dtype])).view(kind).view(2, -1),
        wide(codes).float().view(2, -1),
    )
    if save is torch.save:
        x, y = x.T, y.T
    save({"input_0": x, "output_0": y}, tmp_path / name)
    assert cast_verdict(opcheck, tmp_path)[0] == "pass"


@pytest.mark.parametrize("dtype", ["fp6_e2m3", "fp6_e3m2"])
def test_six_bits_in_safetensors(opcheck, tmp_path, dtype):
    entry = {"dtype": dtype.replace("fp", "f").upper(), "shape": [8, 8], "data_offsets": [0, 48]}
    header = json.dumps({"x": entry}).encode()
    content = packed(every_code(dtype).data, 6).tobytes()
    (tmp_path / "input_0.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + content)
    np.save(tmp_path / "output_0", wide(every_code(dtype)).float().view(8, 8))
    assert cast_verdict(opcheck, tmp_path)[0] == "pass"


@pytest.mark.parametrize("dtype", ["fp4_e2m1", "int4", "uint4"])
def test_stated_dtypes_packed_or_not(opcheck, tmp_path, dtype):
    codes = every_code(dtype)
    np.save(tmp_path / "output_0", wide(codes).float())
    np.save(tmp_path / "input_0", codes.data.view(numpy_dtype(dtype)))
    assert cast_verdict(opcheck, tmp_path, "--file-dtype", f"input_0={dtype}")[0] == "pass"
    np.save(tmp_path / "input_0", packed(codes.data, 4))
    assert cast_verdict(opcheck, tmp_path, "--file-dtype", f"input_0={dtype}")[0] == "error"
    np.save(tmp_path / "input_0", packed(codes.data, 4).view(np.int32))
    assert cast_verdict(opcheck, tmp_path, "--file-dtype", f"input_0=packed_{dtype}")[0] == "pass"


def test_a_capture_holds_them(opcheck, tmp_path):
    x, pairs = (
        torch.linspace(-3, 3, 13),
        torch.arange(12, dtype=torch.uint8).view(3, 4).view(torch.float4_e2m1fn_x2),
    )
    with capture(tmp_path):
        for dtype in (torch.float8_e4m3fnuz, torch.float8_e5m2fnuz, torch.float8_e8m0fnu):
            x.to(dtype).float()
        pairs.clone()
    results = opcheck("--input", tmp_path)["results"]
    assert_all("pass", results)
    assert {r["dtype"] for r in results} == {"fp8_e4m3fnuz", "fp8_e5m2fnuz", "fp8_e8m0", "fp32", "uint8"}
