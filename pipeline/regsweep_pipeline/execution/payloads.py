"""The serialized inputs of a task group: its dataset and its task spec."""

import cloudpickle

from regsweep_data.dataset import Dataset
from regsweep_pipeline.execution.messages import SerializedPayload, TaskSpec
from regsweep_pipeline.planning.plan import Plan


class PayloadCache:
    """Serializes each dataset and each task spec once, on first use."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.required_code = plan.grid.groups[0].all_code  # includes regsweep's own
        # Datasets with the same content, as on a `train_size` axis, share their rows within one pickle.
        self._datasets_by_content: dict[str, dict[str, Dataset]] = {}
        for dataset in plan.grid.datasets:
            self._datasets_by_content.setdefault(dataset.data.content_hash, {})[dataset.label] = dataset.data
        self._datasets: dict[str, SerializedPayload] = {}
        self._specs: dict[int, SerializedPayload] = {}

    def get_payloads(self, group_index: int) -> tuple[SerializedPayload, SerializedPayload]:
        """Return the dataset and the task spec of a task group."""
        group = self._plan.grid.groups[group_index]
        dataset = group.dataset
        content_hash = dataset.data.content_hash
        if content_hash not in self._datasets:
            body = cloudpickle.dumps(self._datasets_by_content[content_hash])
            self._datasets[content_hash] = SerializedPayload(f"data {content_hash}", dataset.code, body)
        if group_index not in self._specs:
            spec = TaskSpec.from_task_group(group, self._plan.study.seed, self._plan.recording_options)
            body = cloudpickle.dumps(spec)
            self._specs[group_index] = SerializedPayload(f"spec {group_index}", group.all_code, body)
        return self._datasets[content_hash], self._specs[group_index]
