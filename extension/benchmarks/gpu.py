"""Times the CUDA kernels beside ATen, torch.compile and a copy, and prints a Markdown table.

Times are the device's: each call is queued behind a delay, so Python's share does not show.
"""

import argparse
import itertools
import statistics
import sys
import time
from collections.abc import Iterator

import cells
import torch
from cells import Call, Cell

ROWS = [(1, 4096), (4096, 768), (262144, 128), (16384, 4096), (8192, 8192), (1024, 65536)]
BATCH_FACTOR = 8  # the CPU's feature maps would not fill a GPU
SHORT = [(4096, 768), (16 * BATCH_FACTOR, 512, 28, 28), (2 * BATCH_FACTOR, 640, 32, 32)]
# Tensors of the input's size that an operator has to read or write: forward, and with backward.
TRAFFIC = {"layer_norm": (2, 5), "rms_norm": (2, 5), "add_rms_norm": (4, 8)}
ROUNDS = 20
DELAY_CYCLES = 4_000_000
CACHE_BYTES = 256 << 20  # more than any GPU's L2


def all_cells() -> Iterator[Cell]:
    for cell in cells.all_cells(1):
        if cell.dtype == "float16":
            continue
        if cell.operator not in TRAFFIC:
            shape = (cell.shape[0] * BATCH_FACTOR, *cell.shape[1:])
            yield Cell(cell.operator, shape, cell.channels_last, cell.dtype, cell.backward, 1)
    for operator, shape, dtype, backward in itertools.product(
        TRAFFIC, ROWS, ("float32", "bfloat16"), (False, True)
    ):
        yield Cell(operator, shape, False, dtype, backward, 1)


def name_of(cell: Cell) -> str:
    return cell.name.rpartition("/")[0]


def seconds_on_gpu(call: Call) -> float:
    start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
    # Reading it empties the cache, and leaves nothing there to be written back during the call.
    torch.empty(CACHE_BYTES // 4, device="cuda").sum()
    torch.cuda._sleep(DELAY_CYCLES)  # type: ignore[no-untyped-call]
    start.record()
    call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


def seconds_on_cpu(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def race(cell: Cell, device: str, with_compile: bool) -> dict[str, float]:
    with torch.device(device):
        calls = cells.contenders(cell)
    if not with_compile:
        del calls["compile"]
    if cell.operator == "quantized_batch_norm":
        del calls["aten"]  # it has no CUDA kernel
    for call in calls.values():
        call()
    clock = seconds_on_gpu if device == "cuda" else seconds_on_cpu
    rounds = [{name: clock(call) for name, call in calls.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(times[name] for times in rounds) for name in calls}


def share_of_copy_bandwidth(cell: Cell, seconds: dict[str, float]) -> float:
    """Counts each input as read once, so a kernel that has to read it twice scores lower."""
    tensors = TRAFFIC.get(cell.operator, TRAFFIC["layer_norm"])[cell.backward]
    return tensors / 2 * seconds["copy"] / seconds["ours"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filters", nargs="*", help="only cells whose name has all these parts")
    parser.add_argument("--short", action="store_true", help="one shape of each operator")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu rehearses")
    arguments = parser.parse_args()
    chosen = [c for c in all_cells() if all(part in name_of(c) for part in arguments.filters)]
    if arguments.short:
        chosen = [cell for cell in chosen if cell.shape in SHORT]
    if not chosen:
        sys.exit(f"error: no cell matches; names look like {name_of(next(all_cells()))}")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        sys.exit("error: torch sees no GPU; benchmarks/cpu_kernels.py times the CPU kernels")

    device = torch.cuda.get_device_name() if arguments.device == "cuda" else "The CPU"
    print(f"{device}, torch {torch.__version__}. A rival's figure is its time divided by ours.\n")
    print("| Cell | Ours, µs | ATen | torch.compile | Of copy bandwidth |")
    print("|---|---|---|---|---|")
    for cell in chosen:
        seconds = race(cell, arguments.device, not arguments.no_compile)
        ours = seconds["ours"]
        rivals = [f"{seconds[r] / ours:.2f}" if r in seconds else "-" for r in ("aten", "compile")]
        bandwidth = f"{share_of_copy_bandwidth(cell, seconds):.0%}"
        row = [name_of(cell), f"{ours * 1e6:.1f}", *rivals, bandwidth]
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
