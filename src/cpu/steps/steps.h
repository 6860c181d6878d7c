// Every way of running a layer.
#pragma once

#include "cpu/steps/step.h"

namespace ingot::cpu {

/// The best kind that accepts the layer.
const StepKind& step_kind(const Schedule& schedule, const Layer& layer);

extern const StepKind kDepthwiseStep;
extern const StepKind kFloatProductStep;
extern const StepKind kIntegerProductStep;
extern const StepKind kBatchedProductStep;
extern const StepKind kAttentionStep;
extern const StepKind kEmbeddingStep;
extern const StepKind kExpressionStep;
extern const StepKind kPoolStep;
extern const StepKind kReduceStep;
extern const StepKind kSoftmaxStep;
extern const StepKind kLayerNormStep;
extern const StepKind kTopKStep;
extern const StepKind kCopyStep;
extern const StepKind kGatherStep;
extern const StepKind kRemapStep;
extern const StepKind kResizeStep;
/// Runs any layer with the reference operators. It is slow, and it allocates.
extern const StepKind kReferenceStep;

/// A layer of `kFloatProductStep`, by Winograd's method where that is quicker. `pool`, if not null, is a Pool layer
/// that it applies to its result.
StepPtr make_convolution(const StepContext& context, const Layer& layer, const Layer* pool);

/// An Attention layer may have this attribute for an input, or for its output as port -1: the permutation, which
/// leaves the last axis alone, from the slot's axes to the operator's.
inline std::string attention_order_attribute(int port) { return "order " + std::to_string(port); }

/// The operator of `kEmbeddingStep`: (weights, table, indices, table, indices...) gives the gathered rows, side by
/// side, times the weights.
const OpDef& embedding_product_op();

}  // namespace ingot::cpu
