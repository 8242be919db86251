// layer_norm and rms_norm: each thread takes a range of rows.
#include "cpu/support.h"

namespace normkernels::cpu {
namespace {

// A parameter gradient is summed in reals over this many rows, and in double beyond.
constexpr int64_t kRowsPerBlock = 128;
// Each thread has parameter gradients of its own. This keeps them small beside its rows.
constexpr int64_t kLeastRowsPerPart = 8;
// Of strided input, this many rows are read before turning to their neighbours.
constexpr int64_t kBlockRows = 64;
// Up to this many, a thread converts the parameters sooner than it gets them from another's cache.
constexpr int64_t kMostOwnParameters = 8192;

// Calls body(problem, arranged) with the parameters in the form that normalize_rows takes.
template <class R, class Body>
void with_parameters(RowForward problem, Body body) {
  const auto [data, params] = problem.types;
  const int64_t cols = problem.cols, biases = problem.centered ? cols : 0;
  const Reals<R> weight(params, problem.weight, cols, 1), bias(params, problem.bias, biases, 0);
  problem.weight = weight.data();
  problem.bias = bias.data();
  const Scratch<float> room(data == DType::bfloat16 ? 2 : 0, cols);
  const auto arrange = OPFORGE_ISA_SELECT(arrange_reals);
  body(problem, Arranged{arrange(data, problem.weight, room[0], cols),
                         arrange(data, problem.bias, room[1], biases)});
}

// Normalizes rows that are not contiguous, a run of equally spaced ones at a time. If the columns
// lie apart, a few rows are first gathered in the cache.
template <class R>
void normalize_strided(const RowForward& problem, const Arranged& arranged, const RowRange& range) {
  const int64_t *sizes = problem.input_strides->sizes, *strides = problem.input_strides->strides;
  const int64_t column = problem.input_strides->column;
  const DType type = problem.types.data;
  const int64_t cols = problem.cols, bytes = element_bytes(type);
  const bool gathers = column != 1;
  // An odd number of cache lines spreads the gathered rows over the cache's sets.
  const int64_t gathered_stride = (divide_up(cols * bytes, kCacheLine) | 1) * kCacheLine / bytes;
  const int64_t most = gathers ? std::min(sizes[2], transposed_run(type, cols)) : kBlockRows;
  const Scratch<char> room(gathers, most * gathered_stride * bytes);
  const auto normalize_run = [&](int64_t row, int64_t count) {
    const int64_t outer = row / sizes[2], inner = row % sizes[2];
    const int64_t start =
        outer / sizes[1] * strides[0] + outer % sizes[1] * strides[1] + inner * strides[2];
    RowForward run = problem;
    run.input = advanced(problem.input, start, bytes);
    run.output = advanced(problem.output, row * cols, bytes);
    run.mean = advanced(problem.mean, row, sizeof(R));
    run.rstd = advanced(problem.rstd, row, sizeof(R));
    if (gathers) {
      OPFORGE_ISA_SELECT(transpose)(type, run.input, column, room[0], gathered_stride, cols, count);
      run.input = room[0];
    }
    const RowRange rows{0, count, range.streaming, gathers ? gathered_stride : strides[2]};
    OPFORGE_ISA_SELECT(normalize_rows)(run, arranged, rows);
  };
  // Runs that are interleaved in memory, as heads are, take turns while their pages are at hand.
  const int64_t group = sizes[2] * (!gathers && strides[1] < strides[2] ? sizes[1] : 1);
  for (int64_t first = range.begin / group * group; first < range.end; first += group) {
    for (int64_t inner = 0; inner < sizes[2]; inner += most) {
      for (int64_t row = first + inner; row < first + group; row += sizes[2]) {
        const int64_t begin = std::max(row, range.begin);
        const int64_t end = std::min(row + std::min(most, sizes[2] - inner), range.end);
        if (begin < end) normalize_run(begin, end - begin);
      }
    }
  }
}

template <class R>
void forward(const RowForward& problem, const Context& context) {
  const int64_t rows = problem.rows, cols = problem.cols;
  const bool streaming =
      should_stream(problem.output, problem.types.data, rows * cols, cols, context);
  const int64_t parts = std::min(rows, useful_threads(rows * cols, context));
  const auto normalize =
      problem.input_strides ? normalize_strided<R> : OPFORGE_ISA_SELECT(normalize_rows);
  if (cols <= kMostOwnParameters) {
    return in_parts(context, rows, parts, [&](int64_t, int64_t begin, int64_t end) {
      with_parameters<R>(problem, [&](const RowForward& own, const Arranged& arranged) {
        normalize(own, arranged, {begin, end, streaming, cols});
      });
    });
  }
  with_parameters<R>(problem, [&](const RowForward& shared, const Arranged& arranged) {
    in_parts(context, rows, parts, [&](int64_t, int64_t begin, int64_t end) {
      normalize(shared, arranged, {begin, end, streaming, cols});
    });
  });
}

template <class R>
void backward(const RowBackward& problem, const Context& context) {
  const int64_t rows = problem.rows, cols = problem.cols;
  const Reals<R> weight(problem.types.params, problem.weight, cols, 1);
  const bool streaming =
      should_stream(problem.grad_input, problem.types.data, rows * cols, cols, context);
  // A part's first array belongs to the weight, and its second to the bias.
  const int gradients = problem.grad_bias ? 2 : problem.grad_weight ? 1 : 0;
  const int64_t most_parts = gradients ? std::max<int64_t>(1, rows / kLeastRowsPerPart) : rows;
  const int64_t parts = std::min(most_parts, useful_threads(rows * cols, context));
  const bool has_blocks = divide_up(rows, parts) > kRowsPerBlock;
  const Scratch<R> sums(gradients, cols, parts);
  const Scratch<double> totals(has_blocks ? gradients : 0, cols, parts);

  in_parts(context, rows, parts, [&](int64_t part, int64_t begin, int64_t end) {
    RowBackward own = problem;
    own.weight = weight.data();
    if (problem.grad_weight) own.grad_weight = sums.of(part, 0);
    if (problem.grad_bias) own.grad_bias = sums.of(part, 1);
    for (int64_t block = begin; block < end; block += kRowsPerBlock) {
      for (int g = 0; g < gradients; ++g) std::fill_n(sums.of(part, g), cols, 0);
      const RowRange range{block, std::min(end, block + kRowsPerBlock), streaming};
      OPFORGE_ISA_SELECT(differentiate_rows)(own, range);
      for (int g = 0; has_blocks && g < gradients; ++g) {
        const R* sum = sums.of(part, g);
        double* total = totals.of(part, g);
        if (block == begin) std::fill_n(total, cols, 0);
        for (int64_t i = 0; i < cols; ++i) total[i] += sum[i];
      }
    }
  });

  const auto finish = [&](const auto& arrays) {
    write_gradient<R>(arrays, 0, parts, problem.types.params, problem.grad_weight, cols);
    write_gradient<R>(arrays, 1, parts, problem.types.params, problem.grad_bias, cols);
  };
  has_blocks ? finish(totals) : finish(sums);
}

}  // namespace

void run(const RowForward& problem, const Context& context) {
  (problem.types.data == DType::float64 ? forward<double> : forward<float>)(problem, context);
}

void run(const RowBackward& problem, const Context& context) {
  (problem.types.data == DType::float64 ? backward<double> : backward<float>)(problem, context);
}

}  // namespace normkernels::cpu
