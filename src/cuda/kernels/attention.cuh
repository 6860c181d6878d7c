// What the attention kernels share: softmax(q kT * scale + bias) v without storing the scores. A warp takes 16 queries
// through the keys, KEYS at a time, and rescales its sums whenever a row's maximum grows by much.
// Set by the host: Factor, DEPTH and VALUE_DEPTH (multiples of 8), KEYS, GROUPED, ZERO_NAN, HAS_BIAS, BIAS_HIDES,
// BIAS_KEY_STRIDE, BIAS_PAIRS, Bias, Result, PROBE (see cuda/fusion/overflow_watch.h), and KEEPS_SCORES if there are
// registers for them beside the weights.
#pragma once

constexpr int kDepth = (DEPTH + 15) / 16 * 16;
constexpr int kValueDepth = (VALUE_DEPTH + 15) / 16 * 16;
constexpr float kLog2E = 1.4426950408889634F;
/// A score may lie above its row's `largest`, as long as its weight is well inside FP16's range.
constexpr float kMostLead = 8, kMostWeight = 32768;

/// A block of one head's queries. Those of a head are neighbours, so they find its keys in the cache.
struct Item {
  int block, head, group, batch;

  INLINE Item(const AttentionParams& p, int index) {
    batch = p.backwards ? p.items - 1 - index : index;
    block = take(batch, p.query_blocks);
    head = take(batch, p.heads);
    group = GROUPED ? take(batch, p.groups) : 0;
  }
  template <class T>
  INLINE T* row(const AttentionParams::Heads& tensor, int position) const {
    return static_cast<T*>(const_cast<void*>(tensor.data)) +
           (batch * tensor.batch + group * tensor.group + head * tensor.head + position * tensor.position);
  }
};

/// That of an item with `kSpans` times `kSpanQueries` queries.
template <int kSpans>
INLINE KeySpan span_of(const AttentionParams& p, const Item& item) {
  if (!HAS_BIAS || !p.spans.data) return {0, p.keys, 0, HAS_BIAS ? 0 : p.keys};
  KeySpan all = {p.keys, 0, 0, p.keys};
  UNROLL for (int i = 0; i < kSpans; ++i) {
    const int block = min(item.block * kSpans + i, (p.queries - 1) / kSpanQueries);
    all = all.merged(*reinterpret_cast<const KeySpan*>(item.row<int>(p.spans, block)));
  }
  all.begin = min(all.begin, all.end);
  return all;
}

/// Tiles start at a multiple of 8 keys, and there is at least one.
INLINE int first_key(const KeySpan& span) { return span.begin & ~7; }

/// A thread has two rows, 8 apart, and in each a pair of every 8 columns.
struct Attender {
  float sums[kValueDepth / 2] = {};
  float largest[2] = {-infinity(), -infinity()};
  float totals[2] = {};
  float sample = 0;

  static INLINE int row_of(int i) { return i / 2 % 2; }
  static INLINE int column_of(int i) { return i / 4 * 8 + i % 2; }

  /// The largest score is minus infinity while every key so far is masked out.
  static INLINE float centre_for(float top) { return top == -infinity() ? 0 : top; }
  static INLINE float shrinking(float from, float to) { return fn::power_of_two((from - centre_for(to)) * kLog2E); }

  /// An infinity in a query spoils all of its scores, and one in a key those of every query that meets it. Warpgroups
  /// give that work to different warps, which have different schedulers.
  template <int kKeys>
  INLINE void probe_scores(const float (&scores)[kKeys / 2], int query) {
    sample += scores[0] + scores[2];
    if (HAS_BIAS ? threadIdx.x / 32 % 4 != threadIdx.x / 128 : query >= 16) return;
    UNROLL for (int i = 0; i < kKeys / 2; i += 4) sample += scores[i] + scores[i + 1];
  }

  template <int kKeys>
  static INLINE void add_bias(float (&scores)[kKeys / 2], const AttentionParams& p, const Item& item, int query,
                              int key) {
    constexpr int kWidth = BIAS_PAIRS ? 2 : 1;
    UNROLL for (int r = 0; r < 2; ++r) {
      const Bias* row = item.row<Bias>(p.bias, min(query + 8 * r, p.queries - 1)) + key * BIAS_KEY_STRIDE;
      UNROLL for (int j = 0; j < kKeys / 4; j += kWidth) {
        const int i = j / 2 * 4 + 2 * r + j % 2;
        Pack<Bias, kWidth> bias = {};
        if (column_of(i) < p.keys - key) bias = Pack<Bias, kWidth>::load(row + column_of(i) * BIAS_KEY_STRIDE);
        UNROLL for (int k = 0; k < kWidth; ++k) scores[i + k] =
            BIAS_HIDES && bias[k] <= p.hides_from ? bias[k] : fmaf(scores[i + k], p.scale, bias[k]);
      }
    }
  }

  /// Turns the `scores` of the keys from `first` on into `weights`, and rescales the sums. `query` is the thread's
  /// first.
  template <int kKeys>
  INLINE void weigh(const AttentionParams& p, int index, int query, const KeySpan& span, int first,
                    float (&scores)[kKeys / 2], uint32 (&weights)[kKeys / 16][4]) {
    if (PROBE) probe_scores<kKeys>(scores, query);
    const int key = first + threadIdx.x % 4 * 2;
    float unit = p.scale;
    if (HAS_BIAS && (max(first, span.begin) < span.plain_begin || min(first + kKeys, span.end) > span.plain_end)) {
      add_bias<kKeys>(scores, p, Item(p, index), query, key);
      unit = 1;
    }
    if (first + kKeys > span.end) {
      asm volatile("");  // keeps this a branch, which most tiles skip
      UNROLL for (int i = 0; i < kKeys / 2; ++i) scores[i] = column_of(i) < span.end - key ? scores[i] : -infinity();
    }
    if (HAS_BIAS && first < span.begin) {
      UNROLL for (int i = 0; i < 4; ++i) scores[i] = column_of(i) < span.begin - key ? -infinity() : scores[i];
    }

    // The last weights are rounded only once the scores are done with, so that they can have their registers.
    float parts[2], last[8];
    const auto find_weights = [&](const float(&centres)[2]) {
      float found[kKeys / 2];
      UNROLL for (int i = 0; i < kKeys / 2; ++i) {
        const int r = row_of(i);
        found[i] = last[i % 8] = fn::power_of_two(fmaf(scores[i], unit * kLog2E, centres[r] * -kLog2E));
        parts[r] = i == 2 * r ? found[i] : parts[r] + found[i];
      }
      UNROLL for (int i = 0; i < kKeys / 4 - 4; ++i) weights[i / 4][i % 4] =
          half_pair<Factor>(found[2 * i], found[2 * i + 1]);
    };
    // Few tiles have a score far above the centre. That shows in the weights, so the others need no search for the top.
    bool stays = KEEPS_SCORES && !__any_sync(~0U, is_far(largest));
    if (stays) {
      find_weights(largest);
      stays = __all_sync(~0U, parts[0] + parts[1] < kMostWeight);
    }
    if (!stays) {
      move_centres<kKeys>(scores, unit);
      float centres[2] = {centre_for(largest[0]), centre_for(largest[1])};
      if (is_far(centres)) {
        UNROLL for (int i = 0; i < kKeys / 2; ++i) scores[i] = __fmul_rn(scores[i], unit) - centres[row_of(i)];
        unit = 1;
        centres[0] = centres[1] = 0;
      }
      find_weights(centres);
    }
    UNROLL for (int r = 0; r < 2; ++r) totals[r] += parts[r];
    UNROLL for (int i = 0; i < 4; ++i) weights[kKeys / 16 - 1][i] = half_pair<Factor>(last[2 * i], last[2 * i + 1]);
  }

  /// One multiply-add serves for each score, unless its rounding of the centre would show.
  static INLINE bool is_far(const float (&centres)[2]) { return fmaxf(fabsf(centres[0]), fabsf(centres[1])) > 1024; }

  template <int kKeys>
  INLINE void move_centres(const float (&scores)[kKeys / 2], float unit) {
    float tops[4];
    UNROLL for (int i = 0; i < kKeys / 2; ++i) tops[i % 4] = i < 4 ? scores[i] : fmaxf(tops[i % 4], scores[i]);
    bool must_move = false;
    UNROLL for (int r = 0; r < 2; ++r) {
      tops[r] = __fmul_rn(fmaxf(tops[2 * r], tops[2 * r + 1]), unit);
      must_move |= tops[r] - largest[r] > kMostLead;
    }
    if (KEEPS_SCORES || __any_sync(~0U, must_move)) move_centre(0, tops[0]), move_centre(1, tops[1]);
  }

  /// Rescales row `r` for a largest score that may be `top`, of this thread or another of the row's.
  INLINE void move_centre(int r, float top) {
    top = fmaxf(top, __shfl_xor_sync(~0U, top, 1));
    top = fmaxf(top, __shfl_xor_sync(~0U, top, 2));
    top = fmaxf(largest[r], top);
    const float shrink = shrinking(largest[r], top);
    largest[r] = top;
    totals[r] *= shrink;
    UNROLL for (int i = 2 * r; i < kValueDepth / 2; i += 4) sums[i] *= shrink, sums[i + 1] *= shrink;
  }

  /// What a thread hands to one that has the same rows for other keys, a word every `step`.
  static constexpr int kSharedWords = kValueDepth / 2 + 5;

  INLINE void share(float* words, int step) const {
    UNROLL for (int r = 0; r < 2; ++r) words[r * step] = largest[r], words[(2 + r) * step] = totals[r];
    words[4 * step] = sample;
    UNROLL for (int i = 0; i < kValueDepth / 2; ++i) words[(5 + i) * step] = sums[i];
  }

  INLINE void merge(const float* words, int step) {
    float own[2], other[2];
    UNROLL for (int r = 0; r < 2; ++r) {
      const float top = fmaxf(largest[r], words[r * step]);
      own[r] = shrinking(largest[r], top);
      other[r] = shrinking(words[r * step], top);
      largest[r] = top;
      totals[r] = totals[r] * own[r] + words[(2 + r) * step] * other[r];
    }
    sample += words[4 * step];
    UNROLL for (int i = 0; i < kValueDepth / 2; ++i) sums[i] =
        sums[i] * own[row_of(i)] + words[(5 + i) * step] * other[row_of(i)];
  }

  /// Each of four neighbouring threads gets word `threadIdx.x % 4` of them all.
  static INLINE void exchange(uint32 (&words)[4]) {
    UNROLL for (int bit = 1; bit <= 2; bit *= 2) {
      const bool is_upper = threadIdx.x & bit;
      UNROLL for (int j = 0; j < 4; ++j) {
        if (j & bit) continue;
        const uint32 got = __shfl_xor_sync(~0U, is_upper ? words[j] : words[j + bit], bit);
        words[j] = is_upper ? got : words[j];
        words[j + bit] = is_upper ? words[j + bit] : got;
      }
    }
  }

  /// The same for halves of words.
  static INLINE void exchange(uint32 (&words)[2]) {
    const bool is_upper = threadIdx.x & 2, is_odd = threadIdx.x & 1;
    const uint32 far = __shfl_xor_sync(~0U, is_upper ? words[0] : words[1], 2);
    words[0] = is_upper ? far : words[0];
    words[1] = is_upper ? words[1] : far;
    UNROLL for (uint32& word : words) word = __byte_perm(word, __shfl_xor_sync(~0U, word, 1), is_odd ? 0x3276 : 0x5410);
  }

  /// Gives row `r`, whose weights are NaN, the sums of weights that are 0. A value that is not finite still shows.
  INLINE void weigh_with_zeros(const AttentionParams& p, const Item& item, int r) {
    totals[r] = 0;
    UNROLL for (int i = 2 * r; i < kValueDepth / 2; i += 4) sums[i] = sums[i + 1] = 0;
    const Factor* values = item.row<Factor>(p.v, 0) + threadIdx.x % 4 * 2;
    UNROLL for (int i = 2 * r; i < VALUE_DEPTH / 2; i += 4) {
      _Pragma("unroll 1") for (int key = 0; key < p.keys; ++key) {
        const auto pair = Pack<Factor, 2>::load(values + (key * p.v.position + column_of(i)));
        sums[i] += 0 * pair[0];
        sums[i + 1] += 0 * pair[1];
      }
    }
  }

  template <class T = Result>
  INLINE void store(const AttentionParams& p, const Item& item, int query) {
    const int quarter = threadIdx.x % 4;
    UNROLL for (int r = 0; r < 2; ++r) {
      totals[r] += __shfl_xor_sync(~0U, totals[r], 1);
      totals[r] += __shfl_xor_sync(~0U, totals[r], 2);
      const bool is_real = query + 8 * r < p.queries;
      if (ZERO_NAN && totals[r] != totals[r]) weigh_with_zeros(p, item, r);
      const float factor = ZERO_NAN && totals[r] == 0 ? 0 : __fdividef(1, totals[r]);
      const auto value = [&](int column) { return sums[min(column, kValueDepth - 1) / 8 * 4 + 2 * r + column % 2]; };
      T* row = item.row<T>(p.result, query + 8 * r);
      UNROLL for (int column = 0; column < VALUE_DEPTH; column += sizeof(T) == 4 ? 8 : 32) {
        const auto pair = [&](int j) {
          return Pack<T, 2>::of({value(column + 8 * j) * factor, value(column + 8 * j + 1) * factor});
        };
        if constexpr (sizeof(T) == 4) {
          if (is_real) pair(0).store(row + column + 2 * quarter);
        } else {
          Pack<T, 8> eight;
          if constexpr (sizeof(T) == 2) {
            UNROLL for (int j = 0; j < 4; ++j) eight.words[j] = pair(j).words[0];
            exchange(eight.words);
          } else {
            Saturating<T> codes[8];
            UNROLL for (int j = 0; j < 8; ++j) codes[j] = fn::quantize_quickly<T>(
                fn::zero_for_nan(value(column + j / 2 * 8 + j % 2) * (factor * p.codes_per_unit)), p.zero);
            eight = Pack<T, 8>::of(codes);
            exchange(eight.words);
          }
          if (is_real && column + 8 * quarter < VALUE_DEPTH) eight.store(row + column + 8 * quarter);
        }
      }
    }
    if (!PROBE) return;
    // An infinity in a value spoils its column, even at a weight of 0. A row with a NaN in its mask shows nothing.
    float columns[2] = {};
    UNROLL for (int i = 0; i < kValueDepth / 2; i += 4) columns[i / 4 % 2] += sums[i] + sums[i + 1];
    sample += totals[0] == totals[0] ? columns[0] + columns[1] : 0;
    if (!(fabsf(sample) < infinity())) p.overflow[PROBE] = 1;
  }
};
