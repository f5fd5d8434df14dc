"""From an estimator's parameters to a job's options."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shardfm.core.errors import OptionError
from shardfm.core.losses import LOSSES
from shardfm.driver.options import angel
from shardfm.driver.options.table import PARAMETERS, TABLE, Options
from shardfm.driver.python_jobs import options_of


def job_options(parameters: Mapping[str, Any], classifies: bool, **own: Any) -> Options:
    """`parameters` may hold `options` and `verbose` too. `own` are options that override them."""
    given = dict(parameters.get("options") or {})
    for name, entry in PARAMETERS.items():
        value = parameters.get(name)
        value = value.tolist() if isinstance(value, np.ndarray) else value
        if isinstance(value, list | tuple) and not value:
            value = None if entry.default == () else "none"
        if value is not None:
            given[entry.key] = value
    own |= {"quiet": not parameters.get("verbose"), "classification": None if classifies else False}
    options = options_of(given | {TABLE[name].key: value for name, value in own.items()})
    if options.folds:
        raise OptionError("ml.data.folds saves no model: cross-validate the estimator instead")
    if loss := options.loss or angel.CLASSES.get(str(options.model), (None, None))[1]:
        check_task(loss, classifies)
    return options


def check_task(loss: str, classifies: bool) -> None:
    if LOSSES[loss].classifies != classifies:
        raise OptionError(f"the {loss} loss needs a {'Regressor' if classifies else 'Classifier'}")
