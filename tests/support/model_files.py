"""Writes small Caffe and UFF files, and pictures."""

import struct

import numpy as np


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    """One protobuf field. A list of integers is packed."""
    if isinstance(value, int):
        return varint(number * 8) + varint(value)
    if isinstance(value, float):
        return varint(number * 8 + 1) + struct.pack("<d", value)
    if isinstance(value, list | tuple):
        value = b"".join(map(varint, value))
    data = value.encode() if isinstance(value, str) else value
    return varint(number * 8 + 2) + varint(len(data)) + data


def caffe_blob(array, old=False):
    array = np.asarray(array, np.float32)
    if not old:
        return field(7, field(1, array.shape)) + field(5, array.tobytes())
    sizes = [1] * (4 - array.ndim) + list(array.shape)
    return b"".join(field(axis + 1, size) for axis, size in enumerate(sizes)) + field(5, array.tobytes())


def caffemodel(blobs, old=False):
    """`blobs` has a list of arrays for each layer's name. `old` writes V1 layers."""
    layer_field, name_field, blob_field = (2, 4, 6) if old else (100, 1, 7)
    return b"".join(
        field(layer_field, field(name_field, name) + b"".join(field(blob_field, caffe_blob(a, old)) for a in arrays))
        for name, arrays in blobs.items()
    )


COUNT_ON = 2147483647
UFF_ORDERS = {
    "N+C": [0, 2, COUNT_ON, 1],
    "NC+": [0, 1, 2, COUNT_ON],
    "+CK": [2, COUNT_ON, 1, 0],
    "+KC": [2, COUNT_ON, 0, 1],
    "KC+": [0, 1, 2, COUNT_ON],
    "NC": [0, 1],
    "KC": [0, 1],
    "CK": [1, 0],
    "CN": [1, 0],
}
UFF_TYPES = {"int32": 0x10020, "float16": 0x20010, "float32": 0x20020}


class Uff:
    def __init__(self):
        self.nodes = []
        self.referenced = {}

    def data(self, node, key, value):
        if key == "inputs_orders":
            orders = [field(1, field(1, -1) + field(2, field(1, UFF_ORDERS[name]))) for name in value.split()]
            return self.refer(f"orders_{value}", field(104, b"".join(field(1, order) for order in orders)))
        if key == "values":
            return self.refer(f"weights_{node}", field(9, value))
        if key == "dtype":
            return field(101, UFF_TYPES[str(value)])
        if isinstance(value, list | tuple):
            return field(8, field(1, value))
        return field({str: 1, float: 3, bool: 5, int: 7}[type(value)], value)

    def refer(self, key, data):
        self.referenced[key] = data
        return field(100, key)

    def add(self, name, operation, *inputs, **fields):
        """An input that is an array becomes a Const node."""
        message = field(1, name) + field(3, operation)
        for number, source in enumerate(inputs):
            if isinstance(source, np.ndarray):
                constant = {"dtype": source.dtype, "shape": source.shape, "values": source.tobytes()}
                source = self.add(f"{name}/{number}", "Const", **constant)
            message += field(2, source)
        for key, value in fields.items():
            message += field(4, field(1, key) + field(2, self.data(name, key, value)))
        self.nodes.append(message)
        return name

    def write(self, path, *outputs):
        nodes = self.nodes[::-1]
        self.add("MarkOutput_0", "MarkOutput", *outputs)
        graph = field(1, "main") + b"".join(field(2, node) for node in [*nodes, self.nodes.pop()])
        pairs = b"".join(field(5, field(1, key) + field(2, data)) for key, data in self.referenced.items())
        path.write_bytes(field(1, 1) + field(2, 1) + field(4, graph) + pairs)
        return path


def write_picture(path, pixels):
    """A PGM or PPM file."""
    header = f"P{5 if pixels.ndim == 2 else 6}\n{pixels.shape[1]} {pixels.shape[0]}\n255\n"
    path.write_bytes(header.encode() + pixels.astype(np.uint8).tobytes())
    return path


def write_wts(path, tensors):
    with path.open("w") as file:
        file.write(f"{len(tensors)}\n")
        for name, array in tensors.items():
            file.write(f"{name} {array.size} {array.astype('>f4').tobytes().hex(' ', 4)}\n")
    return path
