// An expression over strided tensors. Every plain copy is one too.

KERNEL(MapParams, 256) {
  int item = thread_index();
  const bool active = item < p.items;
  const int row_in_run = take(item, p.run);
  const int column = take(item, p.vectors) * Epilogue::kVector;
  begin_kernel();
  const int unused[Epilogue::kVector] = {};
  if (active) finish<Epilogue>(p.io, item * p.run.value + row_in_run, column, unused);
}
