// Plans for the GPU, which needs neither one nor NVRTC.
#include <algorithm>
#include <cstring>

#include "cuda/cases.h"
#include "cuda/steps/expression_code.h"
#include "runtime/warm_sizes.h"
#include "support/plans.h"
#include "support/support.h"

namespace ingot::cuda {
namespace {

using test::gpu_case;

std::vector<std::string> planned_operators(const std::string& name) {
  ConstantCache cache;
  std::vector<std::string> operators;
  for (const LayerInfo& layer : gpu_case(name).program({}, 132, false, cache).describe().layers)
    operators.push_back(layer.operators);
  return operators;
}

TEST(GpuTable, EachRowIsOfferedItsExamples) {
  for (const Kernel& row : kernel_table()) {
    bool is_offered = false;
    for (unsigned seed = 0; seed < 2; ++seed) {
      ConstantCache cache;
      const Program program = test::example_case(row, seed).program({}, 132, true, cache);
      for (const Step& step : program.steps) is_offered |= std::ranges::count(step.variants, &row, &Variant::row) > 0;
    }
    EXPECT_TRUE(is_offered) << row.name;
  }
}

TEST(GpuPlan, NeedsNoNewKernelForANewLength) {
  Graph graph;
  const Value x = linear(graph.input("x", {kFree, kFree, 32}), test::random_tensor({32, 32}, 1));
  const Value flags = graph.input("mask", {kFree, kFree});
  const Value mask = unsqueeze((1 - flags) * -1e4, {1});
  graph.output("positions", add_op(Op::CumSum, {flags, ints_like(x, {1})}));
  graph.output("states", add_op(Op::Recurrent, {x, graph.constant(test::random_tensor({1, 8, 32}, 2))}));
  graph.output("y", layer_norm(matmul(softmax(matmul(x, transpose(x, {0, 2, 1})) + mask), x)));
  const auto sized = [](int64_t batch, int64_t length) {
    return std::vector<KnownInput>{{{DType::float32, Shape{batch, length, 32}}},
                                   {{DType::float32, Shape{batch, length}}}};
  };
  for (const Precision precision : {Precision::fp16, Precision::fp32}) {
    ConstantCache cache;
    const auto kernels = [&](const std::vector<KnownInput>& inputs, bool every_variant) {
      const PlanOptions options{.precision = precision, .units = 132};
      return test::gpu_program(specialize(graph, inputs), {{}, options, nullptr, every_variant}, cache).kernels();
    };
    std::set<KernelSource> warm;
    for (const std::vector<KnownInput>& inputs : sizes_to_warm(graph, sized(1, 128))) warm.merge(kernels(inputs, true));
    for (int64_t length = 1; length < 600; length += 1 + length / 40)
      EXPECT_TRUE(std::ranges::includes(warm, kernels(sized(1 + length % 5, length), false))) << length;
  }
}

TEST(GpuPlan, WarmsNoBatchWhoseConstantsWouldBeHuge) {
  const auto sized = [](int64_t batch) { return std::vector<KnownInput>{{{DType::float32, Shape{batch, 8}}}}; };
  for (const int64_t each : {1 << 10, 2 << 20}) {
    FoldedGrowth growth;
    for (const int64_t batch : {1, 3}) {
      growth.check(sized(batch));
      Graph graph;
      graph.output("y", graph.input("x", {1}) + Tensor(DType::float32, {batch * each}));
      growth.note(sized(batch), graph);
    }
    EXPECT_EQ(bool(test::fails_with([&] { growth.check(sized(256)); }, "over 1 GiB")), each > 1 << 10);
  }
}

TEST(GpuPlan, FusesPoolsAndPreprocessing) {
  using Names = std::vector<std::string>;
  EXPECT_EQ(planned_operators("lenet_fp16"),
            (Names{"Conv+Add+Pool", "Conv+Add+Pool", "MatMul+Relu", "MatMul", "Softmax"}));
  EXPECT_EQ(planned_operators("stem_pair_fp16").front(), "Sub+Conv+Add+Relu+Conv+Add+Relu+Pool");
  EXPECT_EQ(planned_operators("stem_bytes_fp16"), (Names{"Cast+Div+Sub+Conv+Add"}));
}

TEST(GpuPlan, NarrowConvolutionsOfLargePicturesReadTheirPiecesInPlace) {
  const auto count = [](const char* name, int units, std::string_view start) {
    ConstantCache cache;
    const PlanInfo info = gpu_case(name).program({}, units, false, cache).describe();
    return std::ranges::count_if(info.layers,
                                 [&](const LayerInfo& layer) { return layer.operators.starts_with(start); });
  };
  EXPECT_EQ(count("narrow_pieces_fp16", 4, "Concat+Conv"), 1);
  EXPECT_EQ(count("narrow_pieces_fp16", 4, "Resize+Concat+Conv"), 1);
  EXPECT_EQ(count("narrow_pieces_int8", 4, "Resize+Concat+ConvInteger"), 1);
  EXPECT_EQ(count("narrow_pieces_fp16", 132, "Resize+"), 0);
}

TEST(GpuPlan, AZeroPointJoinsTheBiasOnlyBeforeARoughActivation) {
  const auto operands = [](const char* name) {
    ConstantCache cache;
    const Schedule schedule = gpu_case(name).program({}, 132, false, cache).schedule;
    const auto layer = std::ranges::find_if(schedule.layers, &Layer::is<work::Product>);
    return std::ranges::count_if(layer->operands, [&](int slot) { return schedule.slot(slot).dtype == DType::int32; });
  };
  EXPECT_EQ(operands("gated_with_zero_point_int8"), 0);
  EXPECT_EQ(operands("halving_stem_int8"), 1);
}

TEST(GpuPlan, AttentionReadsOneProductsResultWhereItLies) {
  for (const char* name : {"attention_fp16", "window_attention_fp16"}) {
    const std::vector<std::string> operators = planned_operators(name);
    const auto count = [&](const char* first) {
      return std::ranges::count_if(operators, [&](const std::string& layer) { return layer.starts_with(first); });
    };
    EXPECT_EQ(count("MatMul"), 2) << name;
    EXPECT_EQ(count("Slice") + count("Softmax") + std::ranges::count(operators, "Transpose"), 0) << name;
  }
}

int64_t layers_that_start(const std::string& name, const char* op) {
  return std::ranges::count_if(planned_operators(name),
                               [&](const std::string& layer) { return layer.starts_with(op); });
}

TEST(GpuPlan, RotatesAndSharesHeadsWithoutCopies) {
  for (const char* op : {"Neg", "Slice", "Concat", "Softmax", "Expand"}) {
    EXPECT_EQ(layers_that_start("shared_rotary_heads_fp16", op), 0) << op;
  }
  EXPECT_EQ(layers_that_start("interleaved_rotary_fp16", "Neg"), 0);
  EXPECT_EQ(layers_that_start("interleaved_rotary_fp16", "Slice"), 2) << "those of the first token";
  EXPECT_EQ(layers_that_start("odd_turns_fp16", "Neg"), 3) << "only the near misses";
  EXPECT_EQ(layers_that_start("odd_heads_fp16", "Softmax"), 0);
}

TEST(GpuPlan, PicksRelativePositionsByOneSetOfIndices) {
  EXPECT_EQ(layers_that_start("relative_positions_fp16", "Repack"), 1) << "the input's, and none of constants";
  for (const char* op : {"Softmax", "GatherElements", "KeySpans", "Where"})
    EXPECT_EQ(layers_that_start("relative_positions_fp16", op), 0) << op;
}

TEST(GpuPlan, DenseLayersDoTheNormsBeforeThem) {
  const auto norms = [](const std::string& name) {
    return std::ranges::count_if(planned_operators(name), [](const std::string& layer) {
      return layer.find("Norm") != std::string::npos && layer.find("MatMul") == std::string::npos;
    });
  };
  EXPECT_EQ(norms("two_norms_fp16"), 1) << "a residual reads the second";
  EXPECT_EQ(norms("level_rows_fp16"), 0);
  EXPECT_EQ(norms("narrow_norms_bf16"), 0);
  EXPECT_EQ(norms("two_norms_fp32"), 2);
}

TEST(GpuPlan, OnlyMeasuresRowsForNormsThatDenseLayersCanApply) {
  ConstantCache cache;
  std::vector<std::string> kernels;
  for (const LayerInfo& layer : gpu_case("post_norms_fp16").program({}, 4, false, cache).describe().layers)
    kernels.push_back(layer.kernel);
  EXPECT_EQ(std::ranges::count(kernels, "row moments"), 3);
  EXPECT_EQ(std::ranges::count(kernels, "layer norm"), 1);
}

TEST(GpuPlan, JoinsADetectorsPoolsAndItsExpectations) {
  const std::vector<std::string> pools = planned_operators("pool_pyramid_fp16");
  EXPECT_EQ(std::ranges::count(pools, "Pool+Pool+Pool+Pool"), 1);
  EXPECT_EQ(std::ranges::count(pools, "Pool"), 3);
  EXPECT_EQ(std::ranges::count(planned_operators("pooled_twice_int8"), "Pool+Pool"), 1);
  EXPECT_EQ(std::ranges::count(planned_operators("detector_head_fp16"), "Softmax+Transpose+Conv+Add"), 1);
}

TEST(GpuPlan, DenseLayersReorderTheirOwnRows) {
  const std::vector<std::string> operators = planned_operators("windows_fp16");
  const auto is_alone = [](const std::string& layer) { return layer.find("MatMul") == std::string::npos; };
  EXPECT_EQ(std::ranges::count_if(operators, is_alone), 3)
      << "the input's copy, and two of Softmax: " << testing::PrintToString(operators);
  EXPECT_EQ(std::ranges::count(planned_operators("picked_rows_fp16"), "Gather"), 1) << "one repeats a row";
}

TEST(GpuPlan, NarrowConvolutionsMeasureForTheGroupNormsAfterThem) {
  const auto launches = [](const std::string& name) {
    ConstantCache cache;
    int64_t count = 0;
    for (const Step& step : gpu_case(name).program({}, 132, false, cache).steps) {
      for (const Launch& launch : step.variants[0].launches) count += launch.kernel.file == "group_norm.cu";
    }
    return count;
  };
  EXPECT_EQ(launches("summed_norms_fp16"), 3 * 2);
  EXPECT_EQ(launches("summed_norms_fp32"), 3 * 3);
}

int64_t kernels_named(const std::string& test, std::string_view start) {
  ConstantCache cache;
  return std::ranges::count_if(gpu_case(test).program({}, 132, false, cache).describe().layers,
                               [&](const LayerInfo& layer) { return layer.kernel.starts_with(start); });
}

TEST(GpuPlan, ReadsVolumesAndBagsWhereTheyAre) {
  for (const char* test : {"depthwise_volume_fp16", "strided_depthwise_volume_fp16", "depthwise_input_volume_fp32"}) {
    EXPECT_EQ(kernels_named(test, "window"), 1) << test;
    EXPECT_EQ(kernels_named(test, "sample"), 0) << test;
  }
  EXPECT_EQ(kernels_named("bags_fp16", "gather") + kernels_named("bags_fp16", "sample"), 0);
}

TEST(GpuPlan, SmallProductsAndSamplesPrepareTheirOwnInputs) {
  EXPECT_EQ(planned_operators("turned_factors_fp16").size(), 1);
  EXPECT_EQ(kernels_named("one_stored_factor_fp16", "small product"), 1);
  EXPECT_EQ(kernels_named("two_activations_fp16", "small product"), 0) << "its rows hold no vectors";
  EXPECT_EQ(planned_operators("warped_picture").size(), 1);
}

TEST(GpuPlan, WritesTheEightPhasesOfATransposedVolumeInPlace) {
  EXPECT_EQ(kernels_named("transposed_volume_fp16", "sample"), 0);
  EXPECT_LE(kernels_named("transposed_volume_fp16", "copy"), 2) << "one turns the input, and one crops the result";
}

TEST(GpuPlan, NeedsNoCopiesForOddWidthsOrNarrowVolumes) {
  EXPECT_EQ(kernels_named("causal_odd_channels_fp16", "repack"), 0);
  EXPECT_EQ(kernels_named("causal_odd_channels_fp16", "map"), 0);
  EXPECT_EQ(kernels_named("volume_of_chunks_fp16", "sample"), 0);
}

TEST(GpuPlan, OffersToSlideOverRowsOf32And64Bytes) {
  ConstantCache cache;
  const auto slides = [](const Variant& variant) { return variant.name.find("sliding") != std::string::npos; };
  const Program program = gpu_case("sliding_volume_fp16").program({}, 132, true, cache);
  EXPECT_EQ(std::ranges::count_if(program.steps,
                                  [&](const Step& step) { return std::ranges::any_of(step.variants, slides); }),
            2);
}

TEST(GpuPlan, PadsRowsThroughAReshapeThatKeepsThem) {
  Graph graph;
  const Value x = conv(graph.input("x", {2, 64, 8, 8}), test::random_tensor({50, 64, 3, 3}, 1));
  const Value tokens = reshape(transpose(relu(x), {0, 2, 3, 1}), {2, 36, 50});
  graph.output("y", linear(tokens, test::random_tensor({64, 50}, 2)));
  graph.output("z", conv(relu(x), test::random_tensor({64, 50, 3, 3}, 3)));
  ConstantCache cache;
  const Program program = test::gpu_program(graph, {{}, {.precision = Precision::fp16, .units = 132}}, cache);
  for (const LayerInfo& layer : program.describe().layers) EXPECT_NE(layer.kernel, "repack");
}

TEST(GpuPlan, TakesTheStepsOfManyWideCellsAsProducts) {
  EXPECT_EQ(kernels_named("wide_ragged_lstm_fp16", "recurrent by wgmma"), 1);
  EXPECT_EQ(kernels_named("lstm_fp16", "recurrent x"), 1);
  EXPECT_EQ(kernels_named("broad_lstm_fp16", "recurrent x16"), 1);
}

TEST(GpuPlan, TakesTheSumOfTwoWideningConvolutionsAsOne) {
  const auto convolutions = [](int64_t outputs, const ConvOptions& options) {
    Graph graph;
    const auto term = [&](const std::string& name) {
      return conv(graph.input(name, {2, 32, 9, 9}), test::random_tensor({outputs, 32, 1, 1}, name[0]), {}, options);
    };
    graph.output("y", term("a") + term("b"));
    ConstantCache cache;
    const Program program = test::gpu_program(graph, {{}, {.precision = Precision::fp16, .units = 132}}, cache);
    return std::ranges::count_if(program.schedule.layers, is_convolution);
  };
  EXPECT_EQ(convolutions(64, {}), 1);
  EXPECT_EQ(convolutions(64, {.strides = {2}}), 1);
  EXPECT_EQ(convolutions(56, {}), 2);
  EXPECT_EQ(convolutions(64, {.pads = {1}}), 2);
}

TEST(GpuPlan, CopiesNothingThatAKernelCanReadOrWriteInPlace) {
  const auto moves = [](const std::string& name) {
    return std::ranges::count_if(planned_operators(name), [](const std::string& layer) {
      return layer == "Transpose" || layer == "Concat" || layer == "Pad" || layer == "Slice" || layer == "Gather";
    });
  };
  EXPECT_EQ(moves("stacked_embeddings_fp16"), 0);
  for (const char* name : {"narrow_volume_fp16", "wide_volume_fp16", "strided_volume_fp16", "volume_shortcut_fp16",
                           "volume_of_single_slices_fp16", "upsampled_beside_fp16"})
    EXPECT_LE(moves(name), 1) << name
                              << " may only turn its input: " << testing::PrintToString(planned_operators(name));
}

TEST(GpuPlan, KeepsTheCallersMasksInFp32) {
  for (const char* name : {"masked_rows_fp16", "masked_rows_and_keys_fp16", "masked_rows_unfused_fp16"}) {
    ConstantCache cache;
    const Program program = gpu_case(name).program({}, 132, false, cache);
    std::vector<DType> types;
    for (const Layer& layer : program.schedule.layers) {
      if (layer.is<work::Attention>() || layer.is<work::Softmax>())
        types.push_back(program.schedule.slot(layer.inputs[layer.is<work::Softmax>() ? 0 : 3]).dtype);
    }
    EXPECT_EQ(types, std::vector{DType::float32}) << name;
  }
}

TEST(GpuPlan, ReducesWindowsThatCoverThePicture) {
  const std::vector<std::string> operators = planned_operators("pooled_whole_int8");
  EXPECT_EQ(std::ranges::count(operators, "Reduce"), 2);
  EXPECT_EQ(std::ranges::count(operators, "Pool"), 0);
}

int planned_pairs(const std::string& name, const Target& target, int multiprocessors) {
  ConstantCache cache;
  const PlanInfo plan = gpu_case(name).program(target, multiprocessors, false, cache).describe();
  return static_cast<int>(
      std::ranges::count_if(plan.layers, [](const LayerInfo& layer) { return layer.kernel.starts_with("pair"); }));
}

TEST(GpuPlan, PairsSmallPointwiseLayersWithTheDepthwiseOnesAfterThem) {
  EXPECT_EQ(planned_pairs("inverted_residual_fp16", {}, 132), 2);
  for (const char* name : {"deep_pair_fp16", "wide_padding_pair_fp16", "pair_int8", "offset_pair_int8",
                           "lowest_offset_pair_int8", "stem_pair_int8", "odd_pair_int8"})
    EXPECT_EQ(planned_pairs(name, {}, 132), 1) << name;
}

TEST(GpuPlan, RunsAWideningLayerInTandemWithTheNextIfRowsAreMany) {
  const auto tandems = [](const char* name, int multiprocessors) {
    ConstantCache cache;
    const Program program = gpu_case(name).program({}, multiprocessors, false, cache);
    return std::ranges::count(program.describe().layers, "tandem", &LayerInfo::kernel);
  };
  EXPECT_EQ(tandems("bottlenecks_fp16", 4), 2);
  EXPECT_EQ(tandems("narrow_mlp_fp16", 4), 1);
  EXPECT_EQ(tandems("tandem_int8", 4), 1);
  ConstantCache cache;
  const Program projecting = gpu_case("projecting_tandem_int8").program({}, 4, false, cache);
  EXPECT_EQ(
      std::ranges::count_if(projecting.schedule.layers,
                            [](const Layer& layer) { return std::ranges::count(layer.members, "ConvInteger") == 3; }),
      1);
  EXPECT_EQ(tandems("bottlenecks_fp16", 132), 0);
  EXPECT_EQ(tandems("bottlenecks_fp32", 4), 0);
}

TEST(GpuPlan, RunsNarrowIntegerLayersInStripsIfMostMultiprocessorsGetOne) {
  const auto products_in_strips = [](const test::GpuCase& test, int multiprocessors) {
    ConstantCache cache;
    const Program program = test.program({}, multiprocessors, false, cache);
    int64_t count = 0;
    for (const Layer& layer : program.schedule.layers)
      count += layer.is<work::Strip>() ? std::ranges::count(layer.members, "MatMulInteger") : 0;
    return count;
  };
  for (unsigned seed = 0; seed < 12; ++seed) EXPECT_GE(products_in_strips(test::random_strip(seed), 4), 2) << seed;
  EXPECT_EQ(products_in_strips(gpu_case("norms_first_int8"), 4), 4);
  EXPECT_EQ(products_in_strips(gpu_case("norms_last_int8"), 4), 4);
  EXPECT_EQ(products_in_strips(gpu_case("deep_first_int8"), 4), 2);
  EXPECT_EQ(products_in_strips(gpu_case("leading_norm_int8"), 4), 2);
  EXPECT_EQ(products_in_strips(gpu_case("norm_and_narrow_layer_int8"), 4), 1);
  EXPECT_EQ(products_in_strips(gpu_case("norm_and_wide_layer_int8"), 4), 0);
  EXPECT_EQ(products_in_strips(gpu_case("norms_first_int8"), 132), 0);
}

TEST(GpuPlan, JoinsIntegerArithmeticUpToTheMostOperands) {
  ConstantCache cache;
  const Program program = gpu_case("integer_run").program({}, 132, false, cache);
  const auto is_whole = [&](const Layer& layer) { return program.schedule.slot(layer.outputs[0]).shape.size() == 2; };
  EXPECT_EQ(std::ranges::count_if(program.schedule.layers, is_whole), 4);
}

TEST(GpuPlan, PadsWithAZeroPointWithoutACopy) {
  ConstantCache cache;
  const Program program = gpu_case("sixteen_channels_int8").program({}, 132, false, cache);
  EXPECT_EQ(std::ranges::count(program.describe().layers, "repack", &LayerInfo::kernel), 0);
}

TEST(GpuPlan, PairsLayersOfAnyGeometry) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    ConstantCache cache;
    const Program program = test::random_pair(seed).program({}, 132, false, cache);
    EXPECT_EQ(std::ranges::count(program.kernels(), "pointwise_depthwise.cu", &KernelSource::file), 1) << seed;
  }
}

TEST(GpuPlan, LeavesOtherPointwiseLayersAlone) {
  EXPECT_EQ(planned_pairs("inverted_residual_fp16", {}, 1), 0) << "too much for one multiprocessor";
  EXPECT_EQ(planned_pairs("inverted_residual_fp16", {80, 99 * 1024, false}, 132), 0);
  EXPECT_EQ(planned_pairs("inverted_residual_fp32", {}, 132), 0);
  EXPECT_EQ(planned_pairs("almost_pairs_fp16", {}, 132), 0);
  EXPECT_EQ(planned_pairs("many_offsets_int8", {}, 132), 0);
}

TEST(GpuPlan, GivesUpTheCacheOnlyIfLayersAreSmallAndSelectNothing) {
  const auto prefers_shared_memory = [](const std::string& name, int multiprocessors) {
    ConstantCache cache;
    return gpu_case(name).program({}, multiprocessors, false, cache).prefers_shared_memory;
  };
  EXPECT_TRUE(prefers_shared_memory("inverted_residual_fp16", 132));
  EXPECT_FALSE(prefers_shared_memory("inverted_residual_fp16", 1));
  EXPECT_FALSE(prefers_shared_memory("detection", 132));
  EXPECT_FALSE(prefers_shared_memory("warped_picture", 132)) << "its one launch has none to overlap with";
}

TEST(GpuPlan, PacesWeightsOnlyOnASlice) {
  const auto slowest_pace = [](int multiprocessors) {
    ConstantCache cache;
    int pace = 0;
    for (const Step& step : gpu_case("deep_fp16").program({}, multiprocessors, false, cache).steps) {
      const Launch& launch = step.variants[0].launches[0];
      if (launch.kernel.file != "gemm_sm90.cu") continue;
      GemmParams params;
      std::memcpy(&params, launch.params.data(), sizeof(params));
      pace = std::max(pace, params.pace);
    }
    return pace;
  };
  EXPECT_EQ(slowest_pace(132), 0);
  EXPECT_GT(slowest_pace(32), 0);
}

TEST(GpuPlan, ChainsSmallDenseLayersInFp16Only) {
  EXPECT_EQ(planned_operators("embeddings_fp16").back(),
            "Gather+Gather+Concat+MatMul+Add+Relu+MatMul+Relu+MatMul+Sigmoid");
  EXPECT_EQ(planned_operators("embeddings_fp32").back(), "MatMul+Sigmoid");
}

TEST(GpuPlan, KeepsSumsOfSquaresAndResultsInFp32) {
  ConstantCache cache;
  const PlanInfo plan = gpu_case("normalized_fp16").program({}, 132, false, cache).describe();
  for (const LayerInfo& layer : plan.layers) {
    const bool is_wide = layer.operators.find("Reduce") != std::string::npos || &layer == &plan.layers.back();
    if (is_wide || layer.operators == "Softmax") {
      EXPECT_EQ(layer.dtype, is_wide ? DType::float32 : DType::float16) << layer.operators;
    }
  }
}

TEST(GpuPlan, LeavesOverflowToTheDenseLayerThatIsSureToMeetIt) {
  const auto untested = [](const std::function<Value(const Value&)>& between) {
    Graph graph;
    const Value x = conv(graph.input("x", {64, 64, 56, 56}), test::random_tensor({256, 64, 3, 3}, 1)).rename("first");
    const Value y = conv(x, test::random_tensor({256, 1, 3, 3}, 2), {}, {.groups = 256});
    graph.output("y", conv(between(y), test::random_tensor({256, 256, 3, 3}, 3)));
    ConstantCache cache;
    const Program program = make_program(graph, {{}, {.precision = Precision::fp16, .units = 132}}, cache);
    return std::ranges::count(program.watch.tests, ResultTest::none);
  };
  EXPECT_EQ(untested([](const Value& x) { return x * sigmoid(x); }), 2);
  EXPECT_EQ(untested([](const Value& x) { return relu(x); }), 1) << "it hides the first layer's minus infinity";
  EXPECT_EQ(untested([](const Value& x) { return sqrt(x); }), 0) << "it may give NaN by rights";
}

TEST(GpuPlan, PinningALayerLeavesTheOthersAttentionFused) {
  Graph graph;
  Value x = graph.input("x", {2, 32, 64});
  for (const std::string block : {"a", "b"}) {
    graph.begin_layer(block + " dense");
    x = linear(x, test::random_tensor({64, 64}, block[0]));
    graph.begin_layer(block + " attention");
    x = matmul(softmax(matmul(x, transpose(x, {0, 2, 1})), -1), x);
  }
  graph.output("y", x);
  const auto fused = [&](const std::string& pinned) {
    ConstantCache cache;
    const Program program =
        test::gpu_program(graph, {{}, {.precision = Precision::fp16, .fp32_layers = {pinned}}}, cache);
    return std::ranges::count_if(program.schedule.layers,
                                 [](const Layer& layer) { return layer.is<work::Attention>(); });
  };
  EXPECT_EQ(fused("a dense"), 2);
  EXPECT_EQ(fused("a attention"), 1);
}

TEST(Slide, TakesEachTapOnceAndThoseOfOneLoadInARow) {
  const Slide slide{5, 2};
  std::vector<std::pair<int, int>> steps;
  steps.reserve(slide.taps);
  for (int step = 0; step < slide.taps; ++step) steps.emplace_back(slide.tap(step), slide.shift(step));
  EXPECT_EQ(steps, (std::vector<std::pair<int, int>>{{0, 0}, {2, 1}, {4, 2}, {1, 0}, {3, 1}}));
  EXPECT_EQ(slide.loads(), 2);
}

TEST(Divisor, DividesEveryNumberBelowTwoToThe31) {
  for (const uint64_t by : {1, 2, 3, 7, 56, 641, 65537, 0x7fffffff}) {
    const Divisor fast = divisor(static_cast<int64_t>(by));
    for (const uint64_t n : {uint64_t{0}, by - 1, by, 0x7fffffff / by * by - 1, uint64_t{0x7fffffff}}) {
      EXPECT_EQ(((n * fast.multiplier >> 32) + n) >> fast.shift, n / by);
    }
  }
}

}  // namespace
}  // namespace ingot::cuda
