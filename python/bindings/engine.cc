// Engines and contexts.
#include <algorithm>
#include <mutex>

#include "bindings.h"

namespace ingot::python {
namespace {

using MemoryMap = std::vector<std::pair<std::string, Memory>>;

/// A context that Python's threads may share: they take turns. The interpreter's lock is always given up first, since
/// a context that drops an array needs it.
class SharedContext {
 public:
  SharedContext(const Engine& engine, const ContextOptions& options)
      : engine_(engine), options_(options), context_(engine, options) {}

  template <class Work>
  auto use(const Work& work) {
    turns_.renew_if_forked();
    const Unlock unlock;
    if (turns_.is_mine()) {  // a signal handler, in the middle of a call
      Context spare(engine_, options_);
      return work(spare);
    }
    const std::lock_guard turn(turns_);
    context_.clear_bindings();  // In a forked child, another thread's call may have left some.
    const Unbinder unbinder(&context_);
    return work(context_);
  }

  Arrays run(const nb::dict& inputs) {
    const TensorMap tensors = tensors_of(inputs);
    return to_numpy(use([&](Context& context) { return context.run(tensors); }));
  }

  /// Returns the outputs that are `wanted`. With a stream it returns none, and does not wait.
  Arrays run_into(const nb::dict& inputs, const nb::dict& out, const std::vector<std::string>& wanted,
                  std::optional<uintptr_t> stream) {
    const MemoryMap memory = memory_for(inputs, out);
    return to_numpy(use([&](Context& context) {
      bind_all(context, memory);
      TensorMap rest;
      if (stream) {
        context.enqueue(reinterpret_cast<void*>(*stream));
        return rest;
      }
      context.run();
      for (const std::string& name : wanted) rest[name] = context.output(name).clone();
      return rest;
    }));
  }

  /// Each output that is `wanted` goes to the array in GPU memory that `allocate(name, shape)` returns and keeps.
  void run_allocating(const nb::dict& inputs, const nb::dict& out, const std::vector<std::string>& wanted,
                      const nb::callable& allocate) {
    const MemoryMap memory = memory_for(inputs, out);
    use([&](Context& context) {
      bind_all(context, memory);
      for (const std::string& name : wanted) {
        context.bind_allocator(name, [&](const Shape& shape) {
          const nb::gil_scoped_acquire lock;
          return std::get<DeviceBuffer>(memory_of(allocate(name, shape), name, Access::write, options_.device));
        });
      }
      context.run();
    });
  }

  ShapeMap output_shapes(const nb::dict& inputs) {
    const MemoryMap memory = memory_for(inputs, nb::dict());
    return use([&](Context& context) {
      bind_all(context, memory);
      ShapeMap shapes;
      for (const Port& port : context.engine().outputs()) shapes[port.name] = context.output_shape(port.name);
      return shapes;
    });
  }

  std::vector<LayerInfo> profile(const nb::dict& inputs, int runs) {
    const MemoryMap memory = memory_for(inputs, nb::dict());
    return use([&](Context& context) {
      bind_all(context, memory);
      return context.profile(runs);
    });
  }

 private:
  /// No array stays bound after the call that it was given to.
  struct ClearBindings {
    void operator()(Context* context) const { context->clear_bindings(); }
  };
  using Unbinder = std::unique_ptr<Context, ClearBindings>;

  static void bind_all(Context& context, const MemoryMap& memory) {
    for (const auto& entry : memory)
      std::visit([&](const auto& array) { context.bind(entry.first, array); }, entry.second);
  }

  MemoryMap memory_for(const nb::dict& inputs, const nb::dict& out) const {
    MemoryMap memory;
    const auto add = [&](const nb::dict& arrays, const std::vector<Port>& ports, Access access) {
      for (const auto& [key, array] : arrays) {
        const std::string name = nb::str(key).c_str();
        if (std::ranges::find(ports, name, &Port::name) == ports.end()) {
          throw Error(
              ErrorCode::invalid_argument,
              std::string("there is no ") + (access == Access::read ? "input" : "output") + " called '" + name + "'");
        }
        memory.emplace_back(name, memory_of(array, name, access, options_.device));
      }
    };
    add(inputs, engine_.inputs(), Access::read);
    add(out, engine_.outputs(), Access::write);
    return memory;
  }

  const Engine engine_;
  const ContextOptions options_;
  Turns turns_;
  Context context_;
};

nb::bytes serialized(const Engine& engine) {
  const std::vector<std::byte> bytes = unlocked([&] { return engine.serialize(); });
  return nb::bytes(bytes.data(), bytes.size());
}

Engine deserialized(const nb::bytes& bytes, bool use_cached_code) {
  return unlocked([&, span = span_of(bytes)] { return Engine::deserialize(span, {use_cached_code}); });
}

void bind_reports(nb::module_& module) {
  nb::class_<Port>(module, "Port", "An input or output of an engine.")
      .def_ro("name", &Port::name)
      .def_prop_ro("dtype", [](const Port& port) { return to_string(port.dtype); })
      .def_prop_ro(
          "shape", [](const Port& port) { return port.has_shape ? std::optional(port.shape) : std::nullopt; },
          "A free size is -1. None if even the rank is unknown.")
      .def("__repr__", [](const Port& port) {
        return "<Port '" + port.name + "': " + std::string(to_string(port.dtype)) +
               (port.has_shape ? to_string(port.shape) : "") + ">";
      });
  nb::class_<LayerInfo>(module, "LayerInfo", "One kernel launch of a plan.")
      .def_ro("name", &LayerInfo::name)
      .def_ro("operators", &LayerInfo::operators)
      .def_ro("kernel", &LayerInfo::kernel)
      .def_prop_ro(
          "tier", [](const LayerInfo& layer) { return to_string(layer.tier); }, "'tuned', 'general' or 'reference'.")
      .def_ro("shape", &LayerInfo::shape)
      .def_ro("flops", &LayerInfo::flops)
      .def_ro("milliseconds", &LayerInfo::milliseconds);
  nb::class_<PlanInfo>(module, "PlanInfo")
      .def_ro("layers", &PlanInfo::layers)
      .def_ro("weight_bytes", &PlanInfo::weight_bytes)
      .def_ro("activation_bytes", &PlanInfo::activation_bytes)
      .def_ro("scratch_bytes", &PlanInfo::scratch_bytes);
}

void bind_context(nb::module_& module) {
  nb::class_<ContextOptions>(module, "ContextOptions")
      .def(
          "__init__",
          [](ContextOptions* self, const std::string& device, std::optional<std::string_view> precision, int threads,
             bool allow_fallback, size_t memory_limit, bool tune) {
            new (self) ContextOptions{
                device,         threads,      precision ? std::optional(parse_precision(*precision)) : std::nullopt,
                allow_fallback, memory_limit, tune};
          },
          "device"_a = "cpu", "precision"_a = nb::none(), "threads"_a = 0, "allow_fallback"_a = true,
          "memory_limit"_a = 0, "tune"_a = false)
      .def_prop_ro("device", [](const ContextOptions& options) { return to_string(options.device); });

  nb::class_<SharedContext>(module, "Context")
      .def(nb::init<const Engine&, const ContextOptions&>(), Unlocked())
      .def("run", &SharedContext::run)
      .def("run_into", &SharedContext::run_into, "inputs"_a, "out"_a, "wanted"_a, "stream"_a = nb::none())
      .def("run_allocating", &SharedContext::run_allocating)
      .def("output_shapes", &SharedContext::output_shapes)
      .def("profile", &SharedContext::profile)
      .def("feed_back",
           [](SharedContext& self, const std::string& output, const std::string& input) {
             self.use([&](Context& context) { context.feed_back(output, input); });
           })
      .def("state",
           [](SharedContext& self, const std::string& output) {
             return to_numpy(self.use([&](Context& context) {
               return TensorMap{{output, context.output(output).clone()}};
             }));
           })
      .def("release_scratch",
           [](SharedContext& self) { self.use([](Context& context) { context.release_scratch(); }); })
      .def("synchronize", [](SharedContext& self) { self.use([](Context& context) { context.synchronize(); }); })
      .def("prepare", [](SharedContext& self, const ShapeMap& shapes) {
        return self.use([&](Context& context) { return context.prepare(shapes); });
      });
}

}  // namespace

void bind_engine(nb::module_& module) {
  bind_reports(module);
  nb::class_<Engine>(module, "Engine", "An optimised network that runs on any device. Immutable; it pickles.")
      .def(
          "__init__",
          [](Engine* self, const Graph& graph, std::string_view precision, const std::vector<std::string>& fp32_layers,
             bool allow_tf32, bool optimize) {
            const EngineOptions options{parse_precision(precision), fp32_layers, allow_tf32, optimize};
            // Another thread may go on adding to the graph.
            new (self) Engine(unlocked([&, copy = graph.clone()] { return Engine(copy, options); }));
          },
          "graph"_a, "precision"_a = "fp32", nb::kw_only(), "fp32_layers"_a = nb::tuple(), "allow_tf32"_a = false,
          "optimize"_a = true)
      .def_static(
          "load", [](const Path& path, bool use_cached_code) { return Engine::load(path.text, {use_cached_code}); },
          "path"_a, nb::kw_only(), "use_cached_code"_a = true, Unlocked(),
          "Reads an .ingot file. Cached GPU code is executable: turn it off for a file that you do not trust.")
      .def_static("deserialize", &deserialized, "data"_a, nb::kw_only(), "use_cached_code"_a = true)
      .def(
          "save", [](const Engine& self, const Path& path) { self.save(path.text); }, "path"_a, Unlocked())
      .def("serialize", &serialized)
      .def("__getstate__", &serialized)
      .def("__setstate__", [](Engine& self, const nb::bytes& bytes) { new (&self) Engine(deserialized(bytes, true)); })
      .def_prop_ro("inputs", &Engine::inputs, nb::rv_policy::copy)
      .def_prop_ro("outputs", &Engine::outputs, nb::rv_policy::copy)
      .def_prop_ro("precision", [](const Engine& self) { return to_string(self.options().precision); })
      .def_prop_ro("metadata", [](const Engine& self) { return metadata_dict(self.metadata()); })
      .def_prop_ro(
          "labels", [](const Engine& self) { return stored_labels(self.metadata()); },
          "The class names that the model holds.")
      .def_prop_ro("_states", [](const Engine& self) { return self.graph().states(); })
      .def("can_batch", &Engine::can_batch, "count"_a, "shapes"_a = nb::dict(), Unlocked(),
           "Whether the graph shows that `count` samples, joined along the first axis, get what each would alone.")
      .def("graph", &Engine::graph, "A copy of the network, from which another engine can be built.");
  bind_context(module);
}

}  // namespace ingot::python
