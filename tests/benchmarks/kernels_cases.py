"""What the kernel benchmark times: the papers' shapes, shapes drawn at random, and edge cases."""

from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import numpy as np

from regsweep_core.registry import BUILT_IN_TRAINERS
from tests.core.examples import make_data

NO_STOPS = {"mse_goal": 0, "min_change": 0, "min_cost_change": 0}
EPOCH_LIMIT = 5e9  # multiply-adds: about a second for the peers


@dataclass(frozen=True)
class Case:
    work: str  # online, batch, sbllm or predict
    rows: int
    inputs: int
    hidden: int
    outputs: int
    task: str = "classes"
    name: str = ""
    settings: dict = field(default_factory=dict)
    min_epochs: int = 1

    @property
    def trainer(self):
        return BUILT_IN_TRAINERS["sbllm" if self.work == "sbllm" else "backprop"]

    @property
    def logistic(self):
        return self.task != "values"

    def get_params(self, epochs):
        """Rates are stable, so that rounding is not amplified and results can be compared."""
        rate = 1 / (self.hidden + 16) / (1 if self.work == "online" else self.rows)
        expected = {"hidden_units": self.hidden, "max_epochs": epochs, "learning_rate": rate, **NO_STOPS}
        expected["update"] = "online" if self.work == "online" else "batch"
        expected["output"] = "logistic" if self.logistic else "linear"
        known = {name: value for name, value in expected.items() if name in self.trainer.defaults}
        return self.trainer.resolve_params(known | self.settings)

    def generate_data(self):
        data = make_data(self.rows, self.inputs, self.outputs, self.task)
        if self.name.startswith("Forest"):  # its form: 10 measurements, then 4 areas and 40 soils, one-hot
            rng = np.random.default_rng(0)
            x = np.hstack(
                [data.inputs[:, :10], *(np.eye(n)[rng.integers(n, size=self.rows)] for n in (4, 40))]
            )
            return SimpleNamespace(**vars(data) | {"inputs": (x - x.mean(0)) / x.std(0)})
        return data

    def count_operations(self):
        """Multiply-adds in an epoch on dense inputs, with 14 for a logistic and 18 for a logarithm."""
        n, m, outputs = 1 + self.inputs, self.hidden, self.outputs
        if self.work == "predict":
            return self.rows * m * (self.inputs + 14 + outputs)
        if self.work == "sbllm":
            per_row = m * (n * (n + 1) / 2 + 2 * n + (m + 3) / 2 + 4 * outputs + 14 + 18 + 12)
            return self.rows * per_row + m * n**3 / 6 + m**3 / 6
        return self.rows * m * (2 * n + 14 + 3 * outputs + 2)


def list_paper_cases():
    backprop = [("Ness", 20, n, 256, 2) for n in (2, 20)] + [("8OX", 21, 8, m, 3) for m in (4, 16, 64, 256)]
    series = {"Lorenz": (450, 8, 10), "Waves": (135, 7, 15), "Kobe": (90, 5, 10), "TreeRings": (99, 5, 12)}
    series |= {"CO2": (39, 8, 15), "Oscillation": (19, 4, 15), "Mackey": (49, 5, 12), "Blowfly": (49, 7, 10)}
    classes = {"Iris": (135, 4, 7, 3), "Lenses": (23, 4, 4, 3), "Dim": (135, 14, 10, 2)}
    classes |= {"Housing": (135, 13, 10, 2)}
    anti = {"weight_decay": -0.001}
    return [
        *(
            Case(work, *shape, "classes", name, anti)
            for work in ("online", "batch")
            for name, *shape in backprop
        ),
        *(Case("sbllm", *shape, 1, "shares", name) for name, shape in series.items()),
        *(Case("sbllm", *shape, "classes", name) for name, shape in classes.items()),
    ]


def sample_random_cases(seed, count):
    """`count` shapes for each kind of work, with sizes uniform in their logarithms."""
    rng, cases = np.random.default_rng(seed), []
    for work in ("online", "batch", "sbllm", "predict"):
        expected = len(cases) + count
        while len(cases) < expected:
            sizes = np.exp(rng.uniform(np.log([10, 1, 3, 1]), np.log([100_001, 201, 1001, 11])))
            case = Case(work, *map(int, sizes))
            if case.hidden % 8 and case.count_operations() < EPOCH_LIMIT:
                cases.append(
                    replace(case, task="values") if case.outputs == 1 or rng.random() < 0.5 else case
                )
    return cases


def list_edge_cases():
    saturating = {"weight_decay": -1.0, "learning_rate": 0.1}
    return [
        Case("sbllm", 500, 54, 100, 2, name="Forest"),
        Case("sbllm", 500, 54, 100, 2, name="Forest, α = 0", settings={"alpha": 0}),
        Case("predict", 50_620, 54, 100, 2, name="Forest"),
        Case("predict", 2000, 2, 256, 2, name="Ness"),
        Case("sbllm", 450, 8, 10, 1, "shares", "α = 0", {"alpha": 0}),
        Case("sbllm", 19, 4, 15, 1, "shares", "α = 0", {"alpha": 0}),
        *(Case(work, 20, 20, 256, 2, "classes", "λ = −1", saturating, 300) for work in ("online", "batch")),
    ]
