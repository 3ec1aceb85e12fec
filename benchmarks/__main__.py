"""Run every benchmark, or those named: python -m benchmarks [TOPIC ...]"""

import subprocess
import sys

TOPICS = ("builder", "files", "executor", "optimizer", "decoders", "growth", "pictures", "widget")
TOPICS += ("faults", "narrow", "verdicts", "precision", "exports", "deployment")


def main() -> int:
    topics = sys.argv[1:] or TOPICS
    if not set(topics) <= set(TOPICS):
        sys.exit(f"The topics are: {', '.join(TOPICS)}")
    # A process each, so that one topic's caches and memory don't colour the next.
    runs = [subprocess.run([sys.executable, "-m", f"benchmarks.{topic}"]) for topic in topics]
    return int(any(run.returncode for run in runs))


if __name__ == "__main__":
    sys.exit(main())
