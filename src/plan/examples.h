// The examples that rows of both backends' kernel tables give.
#pragma once

#include "plan/kernel_table.h"

namespace ingot {

Value recurrent_example(Example& e);
Value fourier_example(Example& e);
Value sample_example(Example& e);
Value regions_example(Example& e);
Value pool_indices_example(Example& e);
Value group_norm_example(Example& e);

}  // namespace ingot
