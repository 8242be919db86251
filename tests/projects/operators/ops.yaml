version: 1
namespace: demo

operators:
  - schema: scale(Tensor input, float factor=2) -> Tensor
    doc: Multiplies a float32 tensor. "Quotes", */ and a last backslash stay text \
    dispatch: {CPU: cpu::scale, CUDA: cuda::scale}

  - schema: scale.twice(Tensor input) -> Tensor
    dispatch: {composite: scale}

  - schema: fill_(Tensor(a!) self, float default) -> ()
    dispatch: {CPU: cpu::fill}
    exceptions: &untraced {fake: only called eagerly, vmap: only called eagerly}

  - schema: >-
      describe(Tensor input, int count=-3, bool flag=True, str text='a, (b) ??)', int[2] pair=7,
      float[] weights=[0.5, 1], SymInt[] sizes=[], *, bool[2] mask=[True, False],
      int[]? extra=None, str? note=None) -> str
    dispatch: {CPU: cpu::describe}
    exceptions: *untraced

  - schema: describe.from_cpp(Tensor input, bool defaults) -> str
    dispatch: {composite: describe}

  - schema: >-
      echo(Tensor input, ScalarType? dtype, Device device, Layout layout=strided,
      MemoryFormat format=contiguous_format) -> (bool, bool, bool, bool)
    dispatch: {CPU: cpu::echo}
    exceptions: *untraced

  - schema: pick(Tensor[] all, Tensor?[] some) -> (Tensor? first, int count, Tensor[] all)
    dispatch: {CPU: cpu::pick}
    exceptions: *untraced

  - schema: pair(Tensor first, Tensor? second) -> (Tensor?, Tensor?)
    dispatch: {CPU: cpu::pair}
    exceptions: *untraced

  - schema: pair.swapped(Tensor first, Tensor? second) -> (Tensor?, Tensor?)
    dispatch: {composite: swapped}
    exceptions: {batched-decomposition: only called eagerly}
