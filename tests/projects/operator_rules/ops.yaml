version: 1
namespace: ruled

operators:
  # In C++.

  - schema: product(Tensor input, Tensor other) -> Tensor
    dispatch: {CPU: cpu::product, CUDA: ruled.on_gpu:product, fallback: ruled.kernels:product}
    fake: {like: input}
    backward:
      input: product(grad, other)
      other: product(grad, input)

  - schema: unruled(Tensor input, Tensor other) -> Tensor
    dispatch: {CPU: cpu::product}
    fake: {like: input}
    exceptions: &looped {vmap: the loop will do}

  - schema: by_hand(Tensor input, Tensor other) -> Tensor
    dispatch: {CPU: cpu::product}
    fake: {like: input}
    exceptions: *looped

  - schema: allocate(Tensor like, int count) -> Tensor
    dispatch: {CPU: cpu::allocate}
    exceptions: {fake: never traced, vmap: never mapped, backward: never trained}

  - schema: >-
      spread(Tensor input, Tensor(a!) one, Tensor(b!)[] many, Tensor(c!)? maybe=None,
      Tensor(d!)?[]? some=None, *, Tensor(e!)? out=None) -> ()
    dispatch: {CPU: cpu::spread}
    fake: {like: input}
    exceptions: *looped

  - schema: spread.from_cpp(Tensor input, Tensor(a!) one) -> ()
    dispatch: {composite: spread_from_cpp}

  - schema: copy.out(Tensor input, *, Tensor(a!) out) -> Tensor(a!)
    dispatch: {CPU: cpu::copy}
    fake: {like: out}
    exceptions: *looped

  - schema: of_torch(Tensor input, Tensor other, str how) -> Tensor
    dispatch: {CPU: cpu::of_torch}
    fake: {like: input}
    exceptions: {vmap: never mapped, backward: never trained}

  - schema: for_one_device(Tensor input, Tensor other) -> Tensor
    dispatch: {CPU: cpu::product}
    fake: {like: input}
    exceptions: *looped

  - schema: wrapped(Tensor input, Tensor other) -> Tensor
    dispatch: {CPU: cpu::product}
    fake: {like: input}
    exceptions: *looped

  # In Python.

  - schema: exp_(Tensor(a!) self) -> ()
    dispatch: {fallback: ruled.kernels:exp_}
    fake: {like: self}
    exceptions: *looped

  - schema: exp(Tensor grad, *, float gain=2.0) -> (Tensor, Tensor)
    dispatch: {CPU: ruled.kernels:exp}
    fake: {like: grad}
    backward:
      grad: grad_[0] * result[0] * gain
    exceptions: *looped

  - schema: sine(Tensor input) -> (Tensor, Tensor slope)
    dispatch: {CPU: ruled.kernels:sine}
    fake: {like: [input, input]}
    backward:
      input: grad[0] * result[1]
    exceptions: *looped

  - schema: weigh(Tensor[] terms, Tensor? weight, Tensor mask) -> Tensor
    dispatch: {CPU: ruled.kernels:weigh}
    fake: {like: mask}
    backward:
      terms, weight: >-
        [grad * mask * (1 if weight is None else weight) for _ in terms],
        grad * mask * sum(terms) if needed[1] else None
      mask: none
    exceptions: *looped

  - schema: in_two_steps(Tensor input) -> Tensor
    dispatch: {CPU: ruled.kernels:in_two_steps}
    fake: {like: input}
    exceptions: {vmap: never mapped, backward: never trained}

  - schema: sign(Tensor input) -> Tensor
    dispatch: {fallback: torch:sign}
    fake: {like: input}
    backward: none
    exceptions: *looped

  - schema: anywhere(Tensor input) -> Tensor
    dispatch: {fallback: torch:clone}
    fake: {like: input}
    exceptions: {vmap: never mapped, backward: never trained}

  - schema: pass_constant(Tensor input, bool as_view) -> Tensor
    dispatch: {CPU: ruled.kernels:pass_on}
    fake: {like: input}
    backward: none
    exceptions: *looped

  - schema: pass_unruled(Tensor input, bool as_view) -> Tensor
    dispatch: {CPU: ruled.kernels:pass_on}
    fake: {like: input}
    exceptions: {vmap: never mapped, backward: never trained}

  - schema: square(Tensor input) -> Tensor
    dispatch: {composite: ruled.kernels:square}
