#include "cuda/device/loans.h"

#include <atomic>

namespace ingot::cuda {
namespace {

struct LoanNode {
  Loan loan;
  LoanNode* next = nullptr;
};

constinit std::atomic<LoanNode*> returned_loans = nullptr;

void give_back(void* pointer) {
  auto* node = static_cast<LoanNode*>(pointer);
  node->next = returned_loans.load();
  while (!returned_loans.compare_exchange_weak(node->next, node)) {
  }
}

}  // namespace

void lend_to_graph(Handle graph, Loan loan) {
  constexpr unsigned kDestroyedOnAnyThread = 1;
  constexpr unsigned kTakeOverReference = 1;
  // Unless the driver takes it, the loan is never returned, which is the safe way to fail.
  auto* node = new LoanNode{std::move(loan)};
  Handle object = nullptr;
  if (!api().create_user_object) return;  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks)
  check(api().create_user_object(&object, node, give_back, 1, kDestroyedOnAnyThread), "join the caller's CUDA graph");
  check(api().retain_user_object(graph, object, 1, kTakeOverReference), "join the caller's CUDA graph");
}

void free_returned_loans() {
  if (!returned_loans.load(std::memory_order_relaxed)) return;
  for (LoanNode* next = returned_loans.exchange(nullptr); next;) {
    const std::unique_ptr<LoanNode> node(next);
    next = node->next;
  }
}

}  // namespace ingot::cuda
