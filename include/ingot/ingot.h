// The whole C++ API.
#pragma once

#include "ingot/compare.h"
#include "ingot/context.h"
#include "ingot/custom_op.h"
#include "ingot/device.h"
#include "ingot/engine.h"
#include "ingot/error.h"
#include "ingot/executor.h"
#include "ingot/graph.h"
#include "ingot/import.h"
#include "ingot/library.h"
#include "ingot/npy.h"
#include "ingot/ops.h"
#include "ingot/quantize.h"
#include "ingot/tensor.h"
#include "ingot/text.h"
#include "ingot/vision.h"
