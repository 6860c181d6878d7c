// A matrix product of a type that the tensor cores do not take. `Source` is one term of a sum. One output per thread.

KERNEL(DotParams, 256) {
  begin_kernel();
  if (thread_index() >= p.items) return;
  Accumulator sum = 0;
  for (int k = 0; k < p.factors.columns; ++k) {
    Accumulator term[1];
    evaluate<Source>(p.factors, thread_index(), k, term);
    sum = fn::add(sum, term[0]);
  }
  finish_element<Epilogue>(p.io, thread_index(), sum);
}
