"""A `pickle_module` for `torch.load` that builds tensors and containers, and calls nothing else.

Torch's own safe reader refuses a whole checkpoint for one `Namespace` or NumPy number in it. Here
such an object becomes an inert placeholder, and its class is never imported.
"""

import pickle
from collections import OrderedDict
from typing import Any, BinaryIO

import torch

_BUILDERS: dict[str, Any] = {
    "collections.OrderedDict": OrderedDict,
    "torch.Size": torch.Size,
    "torch._utils._rebuild_tensor_v2": torch._utils._rebuild_tensor_v2,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
    "torch._tensor._rebuild_from_type_v2": lambda build, _, arguments, __: build(*arguments),
}


class Placeholder(dict[Any, Any]):
    """Takes whatever a file does to an object, and keeps only the items of a dictionary."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__()

    def __call__(self, *_: Any) -> "Placeholder":
        return type(self)()

    def _ignore(self, _: Any) -> None:
        pass

    __setstate__ = append = extend = add = _ignore


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Each is made anew, because a file may set attributes on what it is given.
        if build := _BUILDERS.get(f"{module}.{name}"):
            return lambda *arguments: build(*arguments)
        return type(f"{module}.{name}", (Placeholder,), {})


def load(file: BinaryIO, **keywords: Any) -> Any:
    return Unpickler(file, **keywords).load()
