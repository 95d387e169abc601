"""Runs the samples that PyTorch has for each of its ops, in eager mode and under the backend, gradients included.

`python tests/opinfo.py float32 int64` runs all of them for those dtypes, and prints each difference. With `--only`,
the ops are those named after it. A sample counts if PyTorch's own `aot_eager` backend gives eager's results for it.
"""

import argparse
import sys
import warnings
from functools import cache

import torch
from torch.utils._pytree import tree_leaves, tree_map

BATCH = 40  # samples in one graph
# What they give is not defined, or is no function of their arguments.
UNDEFINED = ("empty", "new_empty", "resize_", "resize_as_", "as_strided", "jiterator")


@cache
def database():
    with warnings.catch_warnings(action="ignore"):
        from torch.testing._internal.common_methods_invocations import op_db
    return {op.full_name: op for op in op_db if not op.name.startswith(UNDEFINED)}


def samples_of(op, dtype):
    has_grad = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu") and dtype.is_floating_point
    found = op.sample_inputs("cpu", dtype, requires_grad=has_grad)
    return [((sample.input, *sample.args), sample.kwargs) for sample in found]


def outcome(op, samples, backend=None):
    """For each sample its results, and the gradients of its arguments."""

    def run(samples):
        return [op(*args, **kwargs) for args, kwargs in samples]

    torch.compiler.reset()
    torch.manual_seed(0)
    samples = tree_map(lambda x: x.detach().requires_grad_(x.requires_grad) if torch.is_tensor(x) else x, samples)
    results = (torch.compile(run, backend=backend, dynamic=False) if backend else run)(samples)
    outputs, inputs = ([x for x in tree_leaves(each) if getattr(x, "requires_grad", 0)] for each in (results, samples))
    if outputs and inputs:
        seeds = [torch.rand(x.shape, generator=torch.Generator().manual_seed(1)).to(x.dtype) for x in outputs]
        torch.autograd.backward(outputs, seeds, inputs=inputs)
    return results, [torch.zeros_like(x) if x.grad is None else x.grad for x in inputs]


def compare(ours, eager, exact):
    """Floats have PyTorch's own tolerances. Past those, the error must be of eager's size, against float64."""
    for k, (x, y) in enumerate(zip(tree_leaves(ours), tree_leaves(eager), strict=True)):
        if not torch.is_tensor(y):
            assert x == y, (x, y)
            continue
        try:
            torch.testing.assert_close(x, y, equal_nan=True)
        except AssertionError:
            if not (y.is_floating_point() and (x.dtype, x.shape) == (y.dtype, y.shape)):
                raise
            truth = tree_leaves(exact())[k].double()
            truth = truth.where(truth.to(y.dtype).isfinite(), truth * torch.inf)  # where the dtype cannot hold it
            known = truth.nan_to_num(0, 0, 0).abs().max() * torch.finfo(y.dtype).eps
            allowed = 4 * float(max(known, (y - truth).nan_to_num(0, 0, 0).abs().max()))
            torch.testing.assert_close(x.double().where(x != y, truth), truth, rtol=0, atol=allowed, equal_nan=True)


def long_strides(results):
    tensors = [x for x in tree_leaves(results) if torch.is_tensor(x) and x.layout == torch.strided and x.numel()]
    return [[stride for extent, stride in zip(x.shape, x.stride(), strict=True) if extent > 1] for x in tensors]


def widened(x):
    if not (torch.is_tensor(x) and x.is_floating_point()):
        return torch.float64 if isinstance(x, torch.dtype) and x.is_floating_point else x
    return x.detach().double().requires_grad_(x.requires_grad)


def problem(op, samples, backend):
    try:
        eager = outcome(op, samples)
        ours = outcome(op, samples, backend)
        compare(ours, eager, cache(lambda: outcome(op, tree_map(widened, samples))))
        assert long_strides(ours[0]) == long_strides(eager[0]), (long_strides(ours[0]), long_strides(eager[0]))
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return ""


def differences(op, samples):
    """Of a batch that fails, the first sample to blame."""
    for batch in (samples[k : k + BATCH] for k in range(0, len(samples), BATCH)):
        if not (found := problem(op, batch, "kgen")) or (len(batch) == 1 and problem(op, batch, "aot_eager")):
            continue
        if len(batch) == 1:
            shown = tree_map(lambda x: f"{x.dtype}{list(x.shape)}" if torch.is_tensor(x) else x, batch[0])
            yield f"{shown}: {found}"
        else:
            for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]):
                yield from differences(op, half)


def first_difference(name, dtype, one_in=1):
    with warnings.catch_warnings(action="ignore"):
        op = database()[name]
        return next(differences(op, samples_of(op, dtype)[::one_in]), "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dtypes", nargs="+")
    parser.add_argument("--only", nargs="+", metavar="OP")
    options, failures = parser.parse_args(), 0
    for dtype in (getattr(torch, name) for name in options.dtypes):
        for name in (name for name in options.only or database() if dtype in database()[name].supported_dtypes("cpu")):
            found = first_difference(name, dtype)
            print(name, dtype, len(samples_of(database()[name], dtype)), found[:900] or "ok", flush=True)
            failures += bool(found)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
