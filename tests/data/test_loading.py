from pathlib import Path

from regsweep_data.loading import load_dataset
from tests.data.helpers import make_house_table


def test_cache_shares_rows_only_between_datasets_that_differ_in_protocol():
    frame, cache = make_house_table(), {}

    def load_cached(**options):
        options = {"source": frame, "target": "price", **options}
        cached, uncached = load_dataset(options, Path(), cache), load_dataset(options, Path())
        assert (cached.content_hash, cached.protocol) == (uncached.content_hash, uncached.protocol)
        assert repr(cached.metadata) == repr(uncached.metadata)
        return cached.rows

    rows = load_cached()
    assert load_cached(train_size=9, split="holdout", scale="none", target_noise=1) is rows
    assert load_cached(samples=30) is not rows
    assert load_cached(source=frame[:40]) is not rows
