"""With this folder on the path, `import onnxruntime` gives Ingot's."""

import sys

import ingot.onnxruntime
from ingot.onnxruntime.capi import onnxruntime_pybind11_state

sys.modules["onnxruntime"] = ingot.onnxruntime
sys.modules["onnxruntime.capi"] = ingot.onnxruntime.capi
sys.modules["onnxruntime.capi.onnxruntime_inference_collection"] = ingot.onnxruntime
for _name in ("onnxruntime_pybind11_state", "_pybind_state"):
    sys.modules[f"onnxruntime.capi.{_name}"] = onnxruntime_pybind11_state
