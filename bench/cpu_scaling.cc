// Measures how the CPU's speed grows with threads and with the batch. The contenders take turns in one process.
#include <fmt/core.h>

#include <thread>

#include "common/command_line.h"
#include "ingot/ingot.h"
#include "measure.h"

namespace {

using namespace ingot;

/// Contexts that run at the same time.
struct Contender {
  std::string name;
  int64_t items;  ///< In a run of each.
  std::vector<Context> contexts = {};
  std::vector<double> rates = {};  ///< Items a millisecond, for each round.

  void add(const Engine& engine, int64_t threads) {
    Context& context = contexts.emplace_back(engine, ContextOptions{.threads = static_cast<int>(threads)});
    for (const auto& input : engine.inputs()) context.bind(input.name, Tensor(input.dtype, input.shape));
    context.run();
  }

  void take_turn(double milliseconds) {
    std::vector<double> medians(contexts.size());
    const auto repeat = [&](size_t i) {
      contexts[i].run();
      std::vector<double> times;
      for (double spent = 0; spent < milliseconds; spent += times.back()) {
        times.push_back(bench::milliseconds_of([&] { contexts[i].run(); }));
      }
      medians[i] = bench::quantile(times, 0.5);
    };
    {
      std::vector<std::jthread> others;
      for (size_t i = 1; i < contexts.size(); ++i) others.emplace_back(repeat, i);
      repeat(0);
    }
    rates.push_back(0);
    for (const double median : medians) rates.back() += static_cast<double>(items) / median;
  }
};

Engine engine_for(const std::string& path, int64_t batch) {
  ImportOptions options;
  for (const Value& input : import_model(path).inputs()) {
    (options.shapes[input.name()] = input.shape()).at(0) = batch;
  }
  return Engine(import_model(path, options));
}

/// Each round gives a ratio, so that a drift in the machine's speed cancels.
void compare(const Contender& contender, const Contender& base) {
  std::vector<double> ratios;
  ratios.reserve(base.rates.size());
  for (size_t i = 0; i < base.rates.size(); ++i) ratios.push_back(contender.rates[i] / base.rates[i]);
  fmt::print("  {}: {:.3f} ms an item, {:.3f}x {} (quartiles {:.3f} and {:.3f})\n", contender.name,
             1 / bench::quantile(contender.rates, 0.5), bench::quantile(ratios, 0.5), base.name,
             bench::quantile(ratios, 0.25), bench::quantile(ratios, 0.75));
}

}  // namespace

int main(int argc, char** argv) {
  std::vector<std::string> models;
  int64_t threads = 2;
  int64_t batch = 10;
  int64_t rounds = 15;
  double seconds = 0.1;
  examples::CommandLine command_line("cpu_scaling_bench", "Compares thread counts and batch sizes.",
                                     "  Models whose inputs have a free batch");
  command_line.option("models", models, "The models");
  command_line.option("--threads", threads, "To compare with one", 2, 1024);
  command_line.option("--batch", batch, "To compare with one; 1 leaves this out", 1);
  command_line.option("--rounds", rounds, "Times that the contenders take turns", 1);
  command_line.option("--seconds", seconds, "Of each turn, after a run that is not timed", 0.001, 3600);
  return command_line.run(argc, argv, [&] {
    for (const std::string& model : models) {
      const Engine engine = engine_for(model, 1);
      Contender one{"one thread", 1};
      Contender several{fmt::format("{} threads", threads), 1};
      Contender apart{fmt::format("{} contexts of one thread", threads), 1};
      Contender batched{fmt::format("batch {}", batch), batch};
      one.add(engine, 1);
      several.add(engine, threads);
      for (int64_t i = 0; i < threads; ++i) apart.add(engine, 1);
      std::vector<Contender*> turns = {&apart, &one, &several};
      if (batch > 1) turns.emplace_back(&batched)->add(engine_for(model, batch), threads);
      for (int64_t round = 0; round < rounds; ++round) {
        for (Contender* contender : turns) contender->take_turn(1000 * seconds);
      }
      fmt::print("{}\n", model);
      compare(several, one);
      compare(apart, one);
      if (batch > 1) compare(batched, several);
    }
    return 0;
  });
}
