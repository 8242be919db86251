"""`enable()` and `disable()` leave nothing behind. test_enable.py has what happens between them."""

import gc
import subprocess
import sys
import textwrap

import pytest
import torch
import torch.nn.functional as F

import normkernels

FORWARD = ["native_layer_norm", "native_group_norm", "native_batch_norm"]
REPLACED = ["rms_norm", "instance_norm", *FORWARD, *(f"{name}_backward" for name in FORWARD)]


@pytest.fixture(autouse=True)
def _disabled_afterwards():
    with normkernels.disable():
        yield


def is_ours():
    """ATen's squares overflow on this row."""
    return bool(F.rms_norm(torch.full((4,), 1e30), [4]).all())


def run_python(script):
    filters = ["-Werror::UserWarning", "-Wignore:Failed to initialize NumPy"]
    command = [sys.executable, *filters, "-c", textwrap.dedent(script)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return result.returncode, result.stdout, result.stderr


def test_it_is_a_switch_and_a_context_manager():
    normkernels.enable()
    gc.collect()
    assert is_ours()
    with normkernels.enable():
        with normkernels.disable():
            assert not is_ours()
        assert is_ours()
    assert is_ours()
    normkernels.disable()
    with pytest.raises(KeyError), normkernels.enable():
        raise KeyError
    assert not is_ours()


def test_disable_restores_the_dispatcher():
    def tables():
        return [torch._C._dispatch_dump_table(f"aten::{name}") for name in REPLACED]

    before = tables()
    with normkernels.enable():
        assert all(now != then for now, then in zip(tables(), before, strict=True))
        assert not any(
            line.startswith("CUDA:") and "registration.cpp" in line
            for table in tables()
            for line in table.splitlines()
        )
    assert tables() == before


def test_nothing_stays_behind_even_with_a_graph_pending():
    script = """
        import torch
        def kernels():
            names = torch._C._dispatch_get_all_op_names()
            return {n: torch._C._dispatch_dump(n) for n in names if n.startswith("aten::")}
        before = kernels()
        import normkernels
        with normkernels.enable():
            loss = torch.nn.RMSNorm(4)(torch.randn(3, 4)).sum()
        assert kernels() == before
        loss.backward()
    """
    assert run_python(script) == (0, "", "")


@pytest.mark.parametrize("debugger", [None, lambda *_: None], ids=["alone", "debugged"])
def test_an_error_keeps_its_type_and_text(debugger):
    expected = NotImplementedError if sys.platform == "linux" else RuntimeError
    errors, before = [], sys.gettrace()
    sys.settrace(debugger)
    try:
        for switch in normkernels.enable, normkernels.disable:
            with switch(), pytest.raises(expected) as raised:
                F.layer_norm(torch.arange(4), [4])
            errors.append(str(raised.value))
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(before)
    assert errors[0] == errors[1]


def test_no_python_code_runs_in_a_call_that_is_handed_back():
    """A signal handler would run there, and its KeyboardInterrupt could not pass through C++."""
    empty, calls, before = torch.randn(0, 4), [], sys.getprofile()
    with normkernels.enable():
        torch.layer_norm(empty, [4])
        sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame))
        torch.layer_norm(empty, [4])
        sys.setprofile(before)
    assert calls == []


INTERRUPTED = {
    "a switch": "with normkernels.enable(): pass",
    "a refused call": "with contextlib.suppress(RuntimeError): torch.layer_norm(x, [4], x.int())",
}


@pytest.mark.skipif(sys.platform != "linux", reason="it needs a timer's signal")
@pytest.mark.parametrize("during", INTERRUPTED)
def test_ctrl_c_is_never_lost_and_breaks_nothing(during):
    script = f"""
        import contextlib, ctypes, signal, time, torch, normkernels
        libc, x, empty = ctypes.CDLL(None), torch.ones(4), torch.ones(0, 4, requires_grad=True)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        # A timer of C's sends SIGINT at any moment, without waiting for the interpreter.
        event, timer = (ctypes.c_int * 16)(0, 0, signal.SIGINT), ctypes.c_void_p()
        libc.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(timer))
        for trial in range(100):
            normkernels.enable() if "refused" in {during!r} else normkernels.disable()
            with contextlib.suppress(KeyboardInterrupt):
                end = time.monotonic() + 10
                libc.timer_settime(timer, 0, (ctypes.c_long * 4)(0, 0, 0, 29_000 * trial + 1), None)
                while time.monotonic() < end:
                    {INTERRUPTED[during]}
                raise SystemExit("lost")
            normkernels.disable()
            torch.layer_norm(empty, [4]).sum().backward()
            torch.group_norm(empty[:, :, None], 2).sum().backward()
    """
    assert run_python(script) == (0, "", "")


def test_norms_run_while_python_exits():
    script = """
        import atexit
        atexit.register(lambda: late.run())
        import torch, normkernels
        class Late:
            def run(self, norm=torch.layer_norm, empty=torch.randn(0, 4)):
                print(len(norm(empty, [4])))
            __del__ = run
        late = Late()
        normkernels.enable()
    """
    assert run_python(script) == (0, "0\n0\n", "")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, the type is RuntimeError")
@pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")
def test_running_out_of_gpu_memory_keeps_its_type():
    def exhausted(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("native_layer_norm", exhausted, "CPU")
        with normkernels.enable(), pytest.raises(torch.OutOfMemoryError, match=r"^CUDA.*GiB\.$"):
            F.layer_norm(torch.randn(0, 4), [4])
    with torch.library._scoped_library("normkernels", "IMPL") as library:
        library.impl("group_norm_forward", exhausted, "CPU")
        with pytest.raises(torch.OutOfMemoryError if torch.__version__ >= "2.13" else RuntimeError):
            torch.ops.normkernels.group_norm(torch.randn(2, 4), 2)


def test_cuda_needs_its_library():
    if "normkernels._C_cuda" in normkernels.build_info()["loaded"]:
        pytest.skip("this build has it")
    with pytest.raises(RuntimeError, match="fix: install CUDA builds"):
        normkernels.enable(cuda=True)
    assert not is_ours()
