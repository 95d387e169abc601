"""Seeded random cases over shapes, strides, axes, dtypes and threads. See fuzz.py."""

import fuzz
import graphs
import pytest

SHARDS = 2


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("family", fuzz.FAMILIES, ids=lambda family: family.__name__)
def test_agrees_with_numpy(ops, pytestconfig, family, shard):
    for seed in range(shard, pytestconfig.getoption("--fuzz-cases") // len(fuzz.FAMILIES), SHARDS):
        fuzz.run_case(ops, family, seed)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_fused_programs_agree_with_numpy(fuse, pytestconfig, shard):
    for seed in range(shard, pytestconfig.getoption("--fuzz-cases") // 60, SHARDS):
        graphs.run_case(fuse, seed)
