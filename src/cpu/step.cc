#include "cpu/step.h"

namespace ingot::cpu {

const StepKind& step_kind(const Schedule& /*schedule*/, const Layer& /*layer*/) { return kReferenceStep; }

}  // namespace ingot::cpu
