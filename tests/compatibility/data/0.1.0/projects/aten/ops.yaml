version: 1
namespace: stored_aten

operators:
  - schema: >-
      types(Tensor input, Scalar number, SymInt size, str text, int[] sizes, bool[] flags,
      Tensor?[] some, bool[2] mask, ScalarType dtype, Device device, Layout layout,
      MemoryFormat format, int[]? extra=None, Generator? generator=None) -> (int, str)
    dispatch: {CPU: cpu::types}

  - schema: types.from_cpp(Tensor input) -> (int, str)
    dispatch: {composite: from_cpp}
