"""`torch.compile(model, backend="kgen")`. PyTorch finds it by an entry point."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from kgen.interop.torch import decompositions, graphs


def kgen(module: Any, inputs: Sequence[Any], *, mode: str = "", options: Mapping[str, Any] | None = None) -> Any:
    """A `mode` changes nothing that a program can see, so any will do."""
    if options:
        raise ValueError(f"the kgen backend has no options, and was given {', '.join(options)}")
    return aot_autograd(
        fw_compiler=graphs.compiled,
        decompositions=decompositions.table(),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )(module, inputs)
