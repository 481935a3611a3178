"""Every operator and gradient as a step of a graph, with operands that earlier steps compute."""

import collections

import torch
from aten_calls import extra_calls
from calls import random_calls
from graph_dumps import GraphWriter, as_graphs
from test_aten import captured, index_of, spoil_outputs
from test_operators import as_list

from opcheck.pytorch.tracing import TraceError


def verdicts(document):
    """By record. An operator over lists is one call as a graph, and otherwise one for each item."""
    return {r["id"].split("[")[0]: r for r in document["results"]}


def others(verdict, results):
    """Less those whose graph gives a result that no check looks at, such as a kernel's workspace."""
    odd = [(key, r["message"] or "") for key, r in results.items() if r["verdict"] != verdict]
    return [(key, message) for key, message in odd if "results has no formula" not in message]


def test_a_call_that_passes_alone_passes_as_a_step_and_a_spoiled_one_fails(opcheck, tmp_path):
    index = index_of(captured(tmp_path, 0, torch.bfloat16))
    alone = verdicts(opcheck("--input", tmp_path))
    sound = collections.defaultdict(list)
    # These are random, or jump at values that an earlier step would leave uncertain.
    no_steps = ("dropout", "bernoulli", "searchsorted", "bucketize")
    for key, result in alone.items():
        if result["verdict"] == "pass" and not any(name in key for name in no_steps):
            sound[key.split(".")[0]].append(key)
    as_graphs(index, {key for keys in sound.values() for key in keys[:: len(keys) // 3 + 1]})
    steps = verdicts(opcheck("--input", tmp_path))
    assert len(steps) > 300
    assert others("pass", steps) == []

    spoil_outputs(index, lambda record: next(filter(None, record["outputs"])))
    spoiled = verdicts(opcheck("--input", tmp_path))
    assert others("fail", spoiled) == []


def as_function(call):
    """Of the call's tensors. It gives the first result."""

    def function(*tensors):
        operands = iter(x * 1 if x.is_floating_point() else x for x in tensors)
        return as_list(call.mapped(lambda _: next(operands)).run())[0]

    return function


def test_opchecks_gradient_of_a_graph_is_autograds(opcheck, tmp_path):
    writer = GraphWriter(tmp_path)
    for call in random_calls(0, torch.float32) + extra_calls(torch.float32):
        function, inputs = as_function(call), call.tensors()
        if call.kwargs.get("sorted") is False:  # The order of its results, and so of their gradients, is open
            continue
        if str(call.api).endswith(
            ("topk", "sort")
        ):  # Where many values tie, only recorded positions settle it
            inputs = [x + torch.rand(x.shape) for x in inputs]
        exact = [x.double().requires_grad_() if x.is_floating_point() else x for x in inputs]
        try:
            y = function(*exact)
            incoming = torch.randn(y.shape).to(function(*inputs).dtype)
            gradients = torch.autograd.grad(y, [x for x in exact if x.requires_grad], incoming.to(y.dtype))
            rounded = [g.to(x.dtype) for g, x in zip(gradients, filter(torch.is_floating_point, inputs))]
            if all(g.isfinite().all() for g in gradients):
                writer.add(str(call.api), function, inputs, rounded, incoming)
        except (RuntimeError, TraceError, ValueError):
            continue  # It has no gradient, or is random
    results = opcheck("--input", writer.close())["results"]
    assert len(results) > 300
    odd = [(r["id"], r["message"]) for r in results if r["verdict"] != "pass"]
    assert [
        each for each in odd if not any(word in each[1] for word in ("empty", "renorm", "that is broadcast"))
    ] == []
