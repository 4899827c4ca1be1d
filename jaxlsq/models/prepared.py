"""A model whose x is encoded already."""

import dataclasses

from jaxlsq.models.base import Binding, Context, Model


@dataclasses.dataclass(frozen=True)
class Prepared(Model):
    """Takes the x that `model.adapted` gave, so that refits do not encode it again."""

    model: Model

    def bind(self, context: Context) -> Binding:
        return self.model.bind(context)

    def __str__(self) -> str:
        return str(self.model)
