#pragma once

#include <limits>
#include <vector>

#include "graph/op.h"

namespace ingot {

/// The part of an RNN, GRU or LSTM that must go step by step. The input's products are taken before, for all steps.
struct Recurrence {
  enum Input : uint8_t {
    kShares,     ///< [steps, batch, directions * gates * width]: what the input and the biases add to each gate.
    kWeights,    ///< [directions, width, gates * width]
    kHidden,     ///< [directions, batch or 1, width]; 0 if left out.
    kMemory,     ///< The same, for an LSTM.
    kBias,       ///< [directions, width]: added to the product that a GRU with `reset_last` resets.
    kPeepholes,  ///< [directions, 3 * width]: an LSTM's, for its first three gates.
    kLengths,    ///< [batch]. Past its length, a sample keeps its state and gives 0.
  };
  enum class Cell : uint8_t { rnn, gru, lstm };
  enum GruGate : uint8_t { kUpdate, kReset, kFresh };
  enum LstmGate : uint8_t { kInput, kOutput, kForget, kCandidate };

  struct Activation {
    enum class Kind : uint8_t {
      sigmoid,
      tanh,
      relu,
      softplus,
      leaky_relu,
      elu,
      hard_sigmoid,
      softsign,
      threshold,
      affine,
      scaled_tanh
    };

    bool operator==(const Activation&) const = default;

    Kind kind = Kind::sigmoid;
    double alpha = 0, beta = 0;
  };

  explicit Recurrence(const OpQuery& query);

  int64_t gates() const { return std::ssize(blocks); }
  int64_t states() const { return cell == Cell::lstm ? 2 : 1; }
  bool is_backward(int64_t direction) const { return reverse || direction == 1; }
  /// Where a gate starts among the columns of one direction.
  int64_t column(int gate) const { return blocks[gate] * width; }
  /// An RNN has one. A GRU has one for its gates and one for its candidate, and an LSTM a third for its memory.
  const Activation& activation(int64_t direction, int64_t which) const {
    return activations[direction * std::ssize(activations) / directions + which];
  }

  Cell cell;
  int64_t steps, batch, width, directions;
  bool reverse;
  bool reset_last;  ///< A GRU resets the hidden state's product, not the state before it.
  bool coupled;     ///< An LSTM forgets as much as it takes in.
  double bound;     ///< On what goes into the activations of gates and candidates.
  Ints blocks;      ///< By gate.
  std::vector<Activation> activations;
};

std::vector<Value> decompose_recurrent(const Attributes& attributes, const std::vector<Value>& inputs,
                                       ConstantCache& cache);

}  // namespace ingot
