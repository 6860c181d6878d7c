"""Writes small TFLite files."""

import struct

import numpy as np

TYPES = {"float32": 0, "float16": 1, "int32": 2, "uint8": 3, "int64": 4, "bool": 6, "int8": 9}


def flatbuffer(root):
    """A table is a dict by field number, a scalar a NumPy one, and a vector an array, a string or a list of tables."""
    out = bytearray(b"\0\0\0\0TFL3")

    def align(offset=0):
        out.extend(bytes(-(len(out) + offset) % 16))

    def link(place, child):
        target = write(child)
        struct.pack_into("<I", out, place, target - place)

    def write(item):
        if isinstance(item, dict):
            align()
            count = max(item, default=-1) + 1
            slots = [8 + 8 * i if i in item else 0 for i in range(count)]
            start = len(out)
            out.extend(struct.pack(f"<{count + 2}H", 4 + 2 * count, 8 + 8 * count, *slots))
            align()
            table = len(out)
            out.extend(struct.pack("<i", table - start) + bytes(4 + 8 * count))
            for number, value in item.items():
                place = table + slots[number]
                if isinstance(value, np.generic):
                    out[place : place + value.itemsize] = value.tobytes()
                else:
                    link(place, value)
            return table
        align(4)
        start = len(out)
        if isinstance(item, list):
            out.extend(struct.pack("<I", len(item)) + bytes(4 * len(item)))
            for number, child in enumerate(item):
                link(start + 4 + 4 * number, child)
        else:
            array = np.frombuffer(item.encode(), np.uint8) if isinstance(item, str) else item
            out.extend(struct.pack("<I", array.size) + array.tobytes() + b"\0")
        return start

    link(0, root)
    return bytes(out)


def flexbuffer(numbers):
    """A map of integers and floats, all four bytes wide."""
    keys = sorted(numbers)
    out = bytearray(b"".join(key.encode() + b"\0" for key in keys))
    out += bytes(-len(out) % 4) + struct.pack("<I", len(keys))
    key_list, key_start = len(out), 0
    for key in keys:
        out += struct.pack("<I", len(out) - key_start)
        key_start += len(key) + 1
    out += struct.pack("<3I", len(out) - key_list, 4, len(keys))
    values = len(out)
    for key in keys:
        out += struct.pack("<f" if isinstance(numbers[key], float) else "<i", numbers[key])
    # A type byte is the kind (1 integer, 3 float, 9 map) times 4, plus 2 for four bytes.
    out += bytes(14 if isinstance(numbers[key], float) else 6 for key in keys) + bytes(-len(keys) % 4)
    return bytes(out + struct.pack("<IBB", len(out) - values, 38, 4))


def ints(*values):
    return np.array(values, np.int32)


class Tflite:
    def __init__(self):
        self.tensors, self.operators, self.codes = [], [], []
        self.buffers = [{}]

    def tensor(self, name, like, constant=False, scale=None, zero=0, axis=0):
        """Declares a tensor with the type and shape of the array `like`, and returns its number."""
        table = {0: ints(*like.shape), 1: np.int8(TYPES[str(like.dtype)]), 3: name}
        if constant:
            table[2] = np.uint32(len(self.buffers))
            self.buffers.append({0: np.frombuffer(like.tobytes(), np.uint8)})
        if scale is not None:
            scales = np.atleast_1d(np.float32(scale))
            table[4] = {2: scales, 3: np.full(scales.shape, zero, np.int64), 6: np.int32(axis)}
        self.tensors.append(table)
        return len(self.tensors) - 1

    def add(self, code, inputs, outputs, options=None, custom=None):
        """An input that is an array becomes a constant. `options` is the union's type and its table."""
        numbers = [
            self.tensor(f"constant{len(self.tensors)}", source, True) if isinstance(source, np.ndarray) else source
            for source in inputs
        ]
        operator = {0: np.uint32(len(self.codes)), 1: ints(*numbers), 2: ints(*outputs)}
        # BROADCAST_TO starts at version 2.
        self.codes.append({0: np.int8(min(code, 127)), 2: np.int32(2 if code == 130 else 1), 3: np.int32(code)})
        if options:
            operator |= {3: np.uint8(options[0]), 4: options[1]}
        if custom:
            self.codes[-1][1] = custom[0]
            operator[5] = np.frombuffer(custom[1], np.uint8)
        self.operators.append(operator)

    def write(self, path, inputs, outputs):
        subgraph = {0: self.tensors, 1: ints(*inputs), 2: ints(*outputs), 3: self.operators}
        path.write_bytes(flatbuffer({0: np.uint32(3), 1: self.codes, 2: [subgraph], 4: self.buffers}))
        return path
