"""Keeps what the test of a fold's laws has found in the cache, beside its kernels."""

import json

from kgen.spec.catalog import Catalog
from kgen.spec.programs import FoldProgram, Verdict
from kgen.toolchain import cache, sources


def tested(program: FoldProgram, catalog: Catalog) -> Verdict:
    def test() -> bytes:
        from kgen.check import laws

        return json.dumps(laws.verdict(program, laws.breaches(program))).encode()

    specs = [file.text for file in catalog.files]
    name = cache.name_for(f"{program.spec.name}_{program.dtype}", ".json", sources.generator_fingerprint(), *specs)
    return cache.fetch(name, test, lambda _, text: Verdict(*json.loads(text)))
