import importlib
import sys

NAMES = (
    "forest",
    "replay",
    "training",
    "first_run",
    "throughput",
    "live",
    "fleet_stage",
    "history",
    "report",
    "sources",
    "energy",
    "accuracy",
    "drift",
    "charging",
    "scheduling",
    "study",
    "tables",
    "federation",
)

for name in sys.argv[1:] or NAMES:
    if name not in NAMES:
        sys.exit(f"The benchmarks are {', '.join(NAMES)}.")
    benchmark = importlib.import_module(f"benchmarks.{name}")
    print(f"\n## {name}: {benchmark.__doc__.splitlines()[0]}", flush=True)
    benchmark.main()
