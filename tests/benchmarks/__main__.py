"""Run the benchmarks, or those named, each in a process of its own. They print Markdown tables."""

import subprocess
import sys

PARTS = (
    "kernels",
    "reproduction",
    "sweeps",
    "grids",
    "racing",
    "spaces",
    "latency",
    "tables",
    "recording",
    "scale",
    "driver",
)

if unknown := set(sys.argv[1:]) - set(PARTS):
    sys.exit(f"Unknown benchmark: {', '.join(unknown)}. Choose from {', '.join(PARTS)}.")
for part in sys.argv[1:] or PARTS:
    print(f"\n## {part}\n", flush=True)
    subprocess.run([sys.executable, "-m", f"tests.benchmarks.{part}"], check=True)
