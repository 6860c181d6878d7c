#pragma once

/// Marks the public API. The shared library exports nothing else.
#define INGOT_API __attribute__((visibility("default")))
