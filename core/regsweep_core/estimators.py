"""The built-in trainers as scikit-learn estimators. `regsweep trainers` describes their parameters."""

import warnings
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from regsweep_core.backprop.trainer import BackpropTrainer
from regsweep_core.base import NetworkTrainer
from regsweep_core.network import Network
from regsweep_core.protocol import FloatArray, IndexArray, StopReason, normalize_outputs
from regsweep_core.sbllm.trainer import SBLLMTrainer

Seed = int | np.random.RandomState | None


class _TrainingData(NamedTuple):
    inputs: FloatArray
    targets: FloatArray
    labels: IndexArray | None


class _NetworkEstimator(BaseEstimator):  # type: ignore[misc]
    _trainer_class: ClassVar[type[NetworkTrainer]]
    _divergence_hint: ClassVar[str]

    def _fit_network(self, data: _TrainingData) -> Self:
        trainer, params = self._trainer_class(get_estimator_class), self.get_params()
        seed = params.pop("random_state")
        if not (isinstance(seed, Integral) and 0 <= int(seed) < 2**32):
            seed = check_random_state(seed).randint(2**32, dtype=np.int64)
        fit = trainer.fit(trainer.resolve_params(params), data, int(seed))
        if fit.stop_reason is StopReason.DIVERGED:
            warnings.warn(
                f"Training diverged by epoch {fit.epochs}. {self._divergence_hint}", ConvergenceWarning, 3
            )
        fitted = vars(fit.predictor.as_estimator())
        for name, value in fitted.items():
            if name.endswith("_") and name != "classes_":
                setattr(self, name, value)
        return self

    def _predict_outputs(self, X: ArrayLike, classification: bool = False) -> Any:
        check_is_fitted(self, "coefs_")
        inputs = validate_data(self, X, dtype=np.float64, reset=False)
        logistic = self.out_activation_ == "logistic"
        return Network.from_layers(self.coefs_, self.intercepts_, logistic, classification).predict_outputs(
            inputs
        )


class _Classifier(ClassifierMixin, _NetworkEstimator):  # type: ignore[misc]
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train a network with one output for each class."""
        inputs, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        return self._fit_network(
            _TrainingData(inputs, labels[:, None] == np.arange(len(self.classes_)), labels)
        )

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the class with the largest output."""
        _, labels = self._predict_outputs(X, classification=True)
        return np.asarray(self.classes_[labels])

    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """Return the outputs, normalized to sum to 1. A linear output below 0 counts as 0."""
        return normalize_outputs(self._predict_outputs(X)[0])


class _Regressor(RegressorMixin, _NetworkEstimator):  # type: ignore[misc]
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train a network with one output for each column of `y`."""
        inputs, targets = validate_data(self, X, y, dtype=np.float64, multi_output=True, y_numeric=True)
        return self._fit_network(_TrainingData(inputs, targets.reshape(len(targets), -1), None))

    def predict(self, X: ArrayLike) -> FloatArray:
        """Return the outputs in the targets' units, as a vector if there is one target."""
        outputs: FloatArray = self._predict_outputs(X)[0]
        return outputs[:, 0] if self.n_outputs_ == 1 else outputs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class _Backprop(_NetworkEstimator):
    _trainer_class = BackpropTrainer
    _divergence_hint = "Lower learning_rate, bring weight_decay nearer to 0, or standardize the inputs."

    def __init__(
        self,
        hidden_units: int = 16,
        *,
        weight_decay: float = 0.0,
        learning_rate: float | str = "auto",
        update: str = "online",
        shuffle: bool = True,
        max_epochs: int | str = "auto",
        mse_goal: float = 1e-4,
        min_change: float = 1e-9,
        random_state: Seed = None,
    ) -> None:
        self.hidden_units = hidden_units
        self.weight_decay = weight_decay
        self.learning_rate = learning_rate
        self.update = update
        self.shuffle = shuffle
        self.max_epochs = max_epochs
        self.mse_goal = mse_goal
        self.min_change = min_change
        self.random_state = random_state


class _SBLLM(_NetworkEstimator):
    _trainer_class = SBLLMTrainer
    _divergence_hint = "Standardize the inputs."

    def __init__(
        self,
        hidden_units: int = 10,
        *,
        alpha: float = 0.004,
        scaled_loss: bool = True,
        step: float = 0.05,
        noise: float = 0.1,
        max_epochs: int = 100,
        min_cost_change: float = 1e-9,
        min_change: float = 1e-12,
        output: str = "auto",
        refit_output: bool = False,
        random_state: Seed = None,
    ) -> None:
        self.hidden_units = hidden_units
        self.alpha = alpha
        self.scaled_loss = scaled_loss
        self.step = step
        self.noise = noise
        self.max_epochs = max_epochs
        self.min_cost_change = min_cost_change
        self.min_change = min_change
        self.output = output
        self.refit_output = refit_output
        self.random_state = random_state


class BackpropClassifier(_Classifier, _Backprop):
    """A classifier with one logistic hidden layer, trained by back-propagation (Hamamoto et al., 1997).

    Parameters
    ----------
    hidden_units : int, default=16
        Number of logistic units in the hidden layer.
    weight_decay : float, default=0.0
        λ in the penalty ½ λ Σ w². A negative value is anti-regularization.
    learning_rate : float or "auto", default="auto"
        Multiplies the gradient of the cost, which is summed over rows.
    update : {"online", "batch"}, default="online"
        One weight update per row, or one per epoch.
    shuffle : bool, default=True
        Whether online updates follow a seeded permutation of the rows.
    max_epochs : int or "auto", default="auto"
        Maximum number of passes over the training rows.
    mse_goal : float, default=1e-4
        Stop when the MSE of an epoch is below this value.
    min_change : float, default=1e-9
        Stop when the MSE changes by less than this value between epochs.
    random_state : int, RandomState or None, default=None
        Seeds the initial weights and the row order.

    Attributes
    ----------
    classes_ : ndarray
        The class labels.
    coefs_, intercepts_ : list of ndarray
        The weights, laid out as in scikit-learn's MLP, with one output per class.
    n_iter_ : int
        Number of epochs run.
    loss_curve_ : list of float
        The MSE of each epoch.
    learning_rate_ : float
        The learning rate that was used.

    Examples
    --------
    >>> model = regsweep.BackpropClassifier(weight_decay=-0.01, learning_rate=0.5, random_state=0)
    >>> model.fit([[-1.0], [1.0]], ["low", "high"]).predict([[2.0]]).tolist()
    ['high']
    """


class BackpropRegressor(_Regressor, _Backprop):
    """A regressor with linear outputs, trained by back-propagation on standardized targets.

    The parameters and attributes are those of `BackpropClassifier`, except `classes_`. `coefs_` and
    `intercepts_` are in the targets' units; `loss_curve_` is in standardized units.

    Examples
    --------
    >>> model = regsweep.BackpropRegressor(random_state=0).fit([[-1.0], [0.0], [1.0]], [10, 20, 30])
    >>> model.predict([[0.5], [0.7]]).shape
    (2,)
    """


class SBLLMClassifier(_Classifier, _SBLLM):
    """A classifier trained by the regularized sensitivity-based linear learning method.

    The method is that of Guijarro-Berdiñas et al. (2008). It requires standardized inputs.

    Parameters
    ----------
    hidden_units : int, default=10
        Number of logistic units in the hidden layer.
    alpha : float, default=0.004
        α, the penalty on the squared weights and biases.
    scaled_loss : bool, default=True
        Whether errors are weighted by the activation's derivative. False gives the original SBLLM.
    step : float, default=0.05
        ρ, the initial step size. It is halved after each rejected step.
    noise : float, default=0.1
        η, the half-width of the uniform noise on the initial hidden targets.
    max_epochs : int, default=100
        Maximum number of steps, including rejected ones.
    min_cost_change : float, default=1e-9
        γ. Stop when the cost changes by less than this value.
    min_change : float, default=1e-12
        γ′. Stop when the MSE changes by less than this value.
    output : {"auto", "logistic", "linear"}, default="auto"
        The output activation. "auto" is logistic for classification and linear for regression.
    refit_output : bool, default=False
        Whether to solve the output layer once more on the network's actual hidden outputs.
    random_state : int, RandomState or None, default=None
        Seeds the initial weights and the noise.

    Attributes
    ----------
    classes_ : ndarray
        The class labels.
    coefs_, intercepts_ : list of ndarray
        The weights, laid out as in scikit-learn's MLP, with one output per class.
    n_iter_ : int
        Number of steps run.
    loss_curve_ : list of float
        The MSE of the last accepted weights after each step.
    hidden_targets_, sensitivities_ : ndarray of shape (rows, hidden_units)
        The last accepted z, and ∂Q/∂z at that point.

    Examples
    --------
    >>> model = regsweep.SBLLMClassifier(hidden_units=3, random_state=0)
    >>> model.fit([[-1.0], [1.0]], ["low", "high"]).sensitivities_.shape
    (2, 3)
    """


class SBLLMRegressor(_Regressor, _SBLLM):
    """A regressor trained by the regularized sensitivity-based linear learning method.

    The parameters and attributes are those of `SBLLMClassifier`, except `classes_`.

    Examples
    --------
    >>> model = regsweep.SBLLMRegressor(random_state=0).fit([[-1.0], [0.0], [1.0]], [1, 2, 3])
    >>> model.predict([[0.5], [0.7]]).shape
    (2,)
    """


def get_estimator_class(name: str) -> type:
    """Return the estimator class in this module that is called `name`."""
    classes = (BackpropClassifier, BackpropRegressor, SBLLMClassifier, SBLLMRegressor)
    return {estimator_class.__name__: estimator_class for estimator_class in classes}[name]
