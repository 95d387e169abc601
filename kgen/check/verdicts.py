"""Keeps what the test of a fold's laws has found in the cache, beside its kernels."""

import json

from kgen.resources import generator_fingerprint
from kgen.spec.catalog import Catalog
from kgen.spec.typed import TypedFold, Verdict
from kgen.toolchain import cache


def tested(program: TypedFold, catalog: Catalog) -> Verdict:
    def test() -> bytes:
        from kgen.check import laws

        return json.dumps(laws.verdict(program, laws.breaches(program))).encode()

    specs = [file.text for file in catalog.files]
    name = cache.name_for(f"{program.spec.name}_{program.dtype}", ".json", generator_fingerprint(), *specs)
    return cache.fetch(name, test, lambda _, text: Verdict(*json.loads(text)))
