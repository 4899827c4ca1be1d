"""Optax optimisers and schedules by name."""

import inspect
from collections.abc import Mapping
from typing import Any

from jaxlsq.api.inputs.values import choices
from jaxlsq.errors import InputError


def make_optimizer(
    name: str,
    learning_rate: float | None = None,
    options: Mapping[str, Any] | None = None,
    schedule: str | None = None,
    schedule_options: Mapping[str, Any] | None = None,
) -> Any:
    import optax  # slow to import, and only descent needs it

    rate: Any = learning_rate
    if schedule is not None:
        rate = _built(optax.schedules, "schedule", schedule, schedule_options, rate)
    elif schedule_options:
        raise InputError(f"The optimizer {name} has schedule_options but no schedule.")
    return _built(optax, "optimizer", name, options, rate)


# The argument that takes the learning rate, which is also the mark of a function of this kind.
_RATES = {"optimizer": ("learning_rate",), "schedule": ("peak_value", "init_value", "value")}


def _built(module: Any, kind: str, name: str, options: Mapping[str, Any] | None, rate: Any) -> Any:
    known = {
        key: slots[0]
        for key, function in vars(module).items()
        if inspect.isfunction(function) and not key.startswith(("_", "scale_"))
        if (slots := [s for s in _RATES[kind] if s in inspect.signature(function).parameters])
    }
    if name not in known:
        raise InputError(f"optax has no {kind} {name!r}. {choices(name, sorted(known))}")
    function = getattr(module, name)
    arguments = dict(options or {})
    accepted = inspect.signature(function).parameters
    for key in arguments.keys() - accepted.keys():
        raise InputError(f"The {kind} {name} has no option {key!r}. {choices(key, accepted)}")
    if rate is not None:
        if known[name] in arguments:
            raise InputError(f"Give the {kind} {name} a learning rate or {known[name]}, not both.")
        arguments[known[name]] = rate
    for key, parameter in accepted.items():
        if parameter.default is parameter.empty and key not in arguments:
            raise InputError(
                f"The {kind} {name} needs {'a learning rate' if key == known[name] else key}."
            )
    try:
        return function(**arguments)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {kind} {name} refuses its options: {error}") from None
