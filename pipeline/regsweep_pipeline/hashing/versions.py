"""Result versions: integers that represent regsweep's own evaluation code in result keys.

A refactoring leaves them unchanged, so stored trials stay valid. Increment one when its stage gives another
output for the same study and data. The golden tests in tests/pipeline/hashing fail until that is done.
"""

from regsweep_pipeline.hashing.source import CodeDependencies, hash_modules, trace_imports

RESULT_VERSIONS = {
    "seeding": 1,  # the seeds of estimators and of the global generators
    "splitting": 2,  # the rows of each partition, including generated and subsampled ones
    "preprocessing": 2,  # what a model receives: encoded, imputed and scaled inputs, and labels
    "tuning": 1,  # the inner folds, and the selection among candidates
    "scoring": 2,  # scores and metrics, given the predictions
}
_WORKER_MODULES = (
    "regsweep_core",
    "regsweep_data",
    "regsweep_pipeline.evaluation",
    "regsweep_pipeline.execution",
    "regsweep_pipeline.hashing",
    "regsweep_pipeline.storage",
    "regsweep_pipeline.study",
)


def get_evaluation_code() -> CodeDependencies:
    """Return what every trial depends on: the result versions for its key, and our source for workers."""
    versions = CodeDependencies(result_versions=dict(RESULT_VERSIONS))
    return versions | trace_imports(["numpy"]) | hash_modules(*_WORKER_MODULES)
