"""Complex tensors in each kind of file, and ONNX's test data, as their own libraries write them."""

import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from onnx import helper, numpy_helper

NODE_TESTS = Path(onnx.__file__).parent / "backend/test/data/node"


def save_proto(x, path):
    onnx.save_tensor(numpy_helper.from_array(x), str(path))


SAVERS = {
    "npy": lambda z, path: np.save(path, np.asfortranarray(z.numpy().astype(z.numpy().dtype.newbyteorder()))),
    "pt": lambda z, path: torch.save(torch.cat([z, z]).mT.contiguous().mT[len(z) :], path),
    "safetensors": lambda z, path: safetensors.torch.save_file({"z": z.contiguous()}, path),
    "pb": lambda z, path: save_proto(z.numpy(), path),
}


@pytest.mark.parametrize("extension", SAVERS)
def test_complex_tensors_are_checked_as_complex(opcheck, tmp_path, extension):
    torch.manual_seed(0)
    z, w, real = (
        torch.randn(5, 2, dtype=torch.cfloat),
        torch.randn(5, 2, dtype=torch.cfloat),
        torch.randn(5, 2),
    )

    def result(op, *tensors):
        shutil.rmtree(tmp_path), tmp_path.mkdir()
        for name, x in zip([*(f"input_{i}" for i in range(len(tensors) - 1)), "output_0"], tensors):
            SAVERS[extension](x, tmp_path / f"{name}.{extension}")
        return opcheck("--input", tmp_path, "--op", op)["results"][0]

    part_by_part = torch.complex(z.real * w.real, z.imag * w.imag)
    assert result("mul", z, w, z * w)["verdict"] == "pass"
    assert result("mul", z, w, part_by_part)["verdict"] == "fail"
    assert result("mul", z, real, z * real)["verdict"] == "pass"
    assert result("abs", z, z.abs())["verdict"] == "pass"
    assert "not supported for complex numbers" in result("exp", z, z.exp())["message"]


@pytest.mark.parametrize("is_raw", [False, True])
def test_a_tensor_proto_of_each_dtype_keeps_its_values(opcheck, tmp_path, is_raw):
    values = np.array([[0, 1, 6], [4, 2, 3], [1, 1, 2]])
    kinds = [np.float64, np.float32, np.float16, np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
    kinds += [ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn, ml_dtypes.int4]
    for kind in kinds:
        x = (values if "uint" in kind.__name__ else -values).astype(kind)
        code = helper.np_dtype_to_tensor_dtype(x.dtype)
        proto = numpy_helper.from_array(x) if is_raw else helper.make_tensor("x", code, x.shape, x.flatten())
        (case := tmp_path / kind.__name__).mkdir()
        onnx.save_tensor(proto, str(case / "input_0.pb"))
        np.save(case / "output_0.npy", x.astype(np.float64))
    assert [r["verdict"] for r in opcheck("--input", tmp_path, "--op", "cast")["results"]] == ["pass"] * len(
        kinds
    )


def test_onnx_test_data_needs_no_conversion(opcheck, tmp_path):
    def copied(name, as_name=None):
        return shutil.copytree(NODE_TESTS / f"test_{name}", tmp_path / (as_name or name)) / "test_data_set_0"

    for name in [
        "gemm_all_attributes",
        "constantofshape_float_ones",
        "lstm_batchwise",
        "gelu_default_1_expanded",
    ]:
        copied(name)
    wrong = copied("relu", "wrong") / "output_0.pb"
    save_proto(numpy_helper.to_array(onnx.load_tensor(str(wrong))) + np.float32(0.01), wrong)
    for file in (
        copied("relu", "short-tensor") / "input_0.pb",
        copied("relu", "short-model").parent / "model.onnx",
    ):
        file.write_bytes(file.read_bytes()[:40])
    results = {r["id"].partition("/")[0]: r for r in opcheck("--input", tmp_path)["results"]}
    assert {name: r["verdict"] for name, r in results.items()} == {
        **dict.fromkeys(["gemm_all_attributes", "constantofshape_float_ones", "lstm_batchwise"], "pass"),
        **{
            "wrong": "fail",
            "short-tensor": "error",
            "short-model": "error",
            "gelu_default_1_expanded": "skip",
        },
    }
    assert "input_0.pb: it is truncated" in results["short-tensor"]["message"]
    assert "model.onnx: it is truncated" in results["short-model"]["message"]
    assert "several nodes" in results["gelu_default_1_expanded"]["message"]
