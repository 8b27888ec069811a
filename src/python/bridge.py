"""What the Python part does in Python. It is compiled into the library."""

import importlib
import importlib.util
import random
import sys
import traceback
from collections.abc import Iterator
from functools import partial, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy
import torch

# Standard output belongs to rtrain's results.
sys.stdout = sys.stderr

# The names that `weight_decay_modules_blacklist` knows them by.
CLASS_NAMES = {
    "Linear": "linear",
    "Embedding": "embedding",
    "LayerNorm": "layer_norm",
    "RMSNorm": "rms_norm",
    "BatchNorm1d": "batch_norm",
    "BatchNorm2d": "batch_norm",
    "Conv1d": "conv",
    "Conv2d": "conv",
    "LSTM": "lstm",
}

files: dict[Path, ModuleType] = {}


def import_file(file: Path) -> ModuleType:
    if file not in files:
        # As for a script, the files beside it can be imported.
        sys.path.insert(0, str(file.parent))
        known = sys.modules.get(file.stem)
        if known and getattr(known, "__file__", None) == str(file):
            return known
        name = f"{file.stem}_{len(files)}" if known else file.stem
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        files[file] = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(files[file])
    return files[file]


def seed_python(seed: int) -> None:
    random.seed(seed)
    numpy.random.seed(seed % 2**32)


def load(source: str, name: str, arguments: dict[str, Any]) -> Any:
    """An instance of a class, or a function with the arguments bound."""
    module = import_file(Path(source)) if source.endswith(".py") else importlib.import_module(source)
    found: Any = reduce(getattr, name.split("."), module)
    return found(**arguments) if isinstance(found, type) else partial(found, **arguments)


def modules_in(code: Any) -> Iterator[tuple[str, torch.nn.Module]]:
    if isinstance(code, torch.nn.Module):
        yield from code.named_modules(remove_duplicate=False)


def state_of(code: Any) -> Iterator[tuple[str, str, dict[str, Any], str, bool]]:
    """For each entry of a state_dict: its module's path and class, its dict, its key, and if it is a buffer."""
    for path, module in modules_in(code):
        class_name = CLASS_NAMES.get(type(module).__name__, "python")
        for table in module._parameters, module._buffers:
            for key, tensor in table.items():
                if tensor is not None and key not in module._non_persistent_buffers_set:
                    yield path, class_name, table, key, table is module._buffers


def prepare(code: Any, training: bool, device: str) -> None:
    """Sets the mode, and moves the buffers that rtrain does not hold."""
    if isinstance(code, torch.nn.Module):
        code.train(training)
    for _, module in modules_in(code):
        for key in module._non_persistent_buffers_set:
            if (buffer := module._buffers.get(key)) is not None:
                module._buffers[key] = buffer.to(device)


def map_sequence(function: Any, data: dict[str, Any], seed: int) -> dict[str, Any]:
    result = function(data, rng=numpy.random.default_rng(seed))
    if not isinstance(result, dict):
        raise TypeError(f"map_seq must return a dict of arrays, not {type(result).__name__}")
    return result


def as_type(value: Any, dtype: str) -> Any:
    array = numpy.asarray(value)
    if array.size == 0:
        return array.astype(dtype)
    result = numpy.ascontiguousarray(array.astype(dtype, casting="unsafe" if array.dtype.kind in "iu" else "same_kind"))
    if result.dtype.kind != "f" and not numpy.array_equal(result, numpy.atleast_1d(array)):
        raise OverflowError(f"map_seq returned numbers that do not fit into {dtype}")
    return result


def describe(error: BaseException) -> str:
    """The message first, since a summary may show only one line."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")]
    lines = ["Traceback (most recent call last):\n", *traceback.format_list(frames)] if frames else []
    message = traceback.format_exception_only(error)
    first = message.pop() if isinstance(error, SyntaxError) else message.pop(0)
    return "".join([first, *lines, *message]).rstrip()
