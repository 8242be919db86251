version: 1
namespace: stored

operators:
  - schema: scale(Tensor input, float factor=2.0) -> Tensor
    doc: Multiplies by a number.
    dispatch: {CPU: cpu::scale, CUDA: cuda::scale}

  - schema: scale.twice(Tensor input) -> Tensor
    dispatch: {composite: scale_twice}

  - schema: fill_(Tensor(a!) self, float default) -> ()
    dispatch: {CPU: cpu::fill}
    exceptions: &untraced {fake: only called eagerly, vmap: only called eagerly}

  - schema: >-
      types(Tensor[] all, Tensor? maybe, int count, SymInt size, bool flag, str text, int[2] pair,
      float[] weights, bool[2] mask, ScalarType dtype, Device device, *, Layout layout=strided,
      MemoryFormat format=contiguous_format, int[]? extra=None, float? eps=None) -> (int, str, int)
    dispatch: {CPU: cpu::types}
    exceptions: *untraced

  - schema: delete(Tensor input) -> Tensor
    dispatch: {composite: remove}
    exceptions: {batched-decomposition: only called eagerly}

allowed-breaks:
  - {operator: withdrawn, until: 2999-01-01, reason: never released}
