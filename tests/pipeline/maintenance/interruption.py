"""Interrupting a command before its n-th change to a result directory, as a kill would."""

import itertools

import pytest

from regsweep_pipeline.storage.files import Directory


def run_until_change(command, change_count):
    """Call `command`, and abort it after `change_count` writes and deletions. Return whether it finished."""
    counter = itertools.count()

    def wrap_method(method):
        def count_and_call(*arguments):
            if next(counter) >= change_count:
                raise KeyboardInterrupt
            return method(*arguments)

        return count_and_call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("stage_locally", "delete_file", "delete_directory"):
            patch.setattr(Directory, name, wrap_method(getattr(Directory, name)))
        try:
            command()
        except KeyboardInterrupt:
            return False
    return True
