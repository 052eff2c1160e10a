import numpy as np

from regsweep_data.resampling.seeding import create_generator, derive_seed


def test_stream_depends_only_on_seed_trial_fold_and_purpose():
    streams = [
        (0, 1, 2, "a"),
        (1, 1, 2, "a"),
        (0, 2, 1, "a"),
        (0, 1, 3, "a"),
        (0, 1, 2, "b"),
        (0, 12, 0, "a"),
    ]
    assert len({derive_seed(*stream) for stream in streams}) == len(streams)
    assert len({create_generator(*stream).random() for stream in streams}) == len(streams)
    assert (
        create_generator(np.int64(0), np.int32(1), 2, "a").random() == create_generator(0, 1, 2, "a").random()
    )
    assert all(0 <= derive_seed(*stream) < 2**32 for stream in streams)
