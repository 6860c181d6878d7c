"""ONNX Runtime's exception types."""

import contextlib
from collections.abc import Iterator

from .._error import Error


class Fail(Exception): ...


class InvalidArgument(Exception): ...


class NoSuchFile(Exception): ...


class NoModel(Exception): ...


class EngineError(Exception): ...


class RuntimeException(Exception): ...


class InvalidProtobuf(Exception): ...


class ModelLoaded(Exception): ...


class NotImplemented(Exception): ...


class InvalidGraph(Exception): ...


class EPFail(Exception): ...


_BY_CODE: dict[str, type[Exception]] = {
    "invalid_argument": InvalidArgument,
    "invalid_model": InvalidGraph,
    "unsupported": NotImplemented,
    "io": NoSuchFile,
    "device": EPFail,
    "out_of_memory": RuntimeException,
}


@contextlib.contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except Error as error:
        is_unreadable = error.code == "invalid_model" and "cut short" in str(error)
        raise (InvalidProtobuf if is_unreadable else _BY_CODE.get(error.code, Fail))(str(error)) from None
