// Before the launches of turn.cuh, lays out the states that they start from; after them, gives the last ones.
// Set by the host, besides what recurrent.cuh lists: DEPTH.
#include "recurrent.cuh"

KERNEL(RecurrentParams, 256) {
  begin_kernel();
  const int index = thread_index();
  const int states = p.rows * p.directions * DEPTH;
  if (index >= states) return;
  const int unit = index % DEPTH, direction = index / DEPTH % p.directions, sample = index / DEPTH / p.directions;
  const bool is_real = unit < WIDTH && sample < p.batch;
  Cell& cell = reinterpret_cast<Cell*>(p.saved)[index];
  if (p.turn > 0) {
    if (is_real) cell.store_as_last(p, direction, sample, unit);
    return;
  }
  cell = is_real ? Cell::first(p, direction, sample, unit) : Cell{};
  // No turn writes past the last unit, so both buffers need their zeros.
  Factor* passed = reinterpret_cast<Factor*>(p.passed);
  passed[index] = passed[states + index] = checked<Factor>(p, cell.hidden);
}
