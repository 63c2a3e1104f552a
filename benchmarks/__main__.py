"""Run benchmarks, and print each as a Markdown table. Keep the machine idle meanwhile."""

import argparse
from functools import partial

from benchmarks import (
    accuracy,
    closed_forms,
    command_line,
    functions,
    growth,
    hard_accuracy,
    posteriors,
    predictions,
    scaling,
    selection,
    stability,
    yardstick,
)

BENCHMARKS = {
    "ordinary": yardstick.ordinary_models,
    "hard": yardstick.hard_models,
    "loop": posteriors.against_a_loop,
    "evidence": posteriors.evidence,
    "accuracy": accuracy.against_long_runs,
    "hard-accuracy": hard_accuracy.against_references,
    "conjugate": closed_forms.regression,
    "selection": selection.subsets,
    "selection-peers": selection.against_peers,
    "search": selection.searches,
    "stability": stability.cost,
    "out-of-bag": stability.bags_saved,
    "stated-errors": stability.stated_errors,
    "scores": predictions.scores,
    "predictions": predictions.many_rows,
    "functions": functions.against_libraries,
    "scaling": scaling.large_inputs,
    "growth": growth.tenfold,
    "refusals": growth.refusals,
    "memory": scaling.successive_calls,
    "command-line": command_line.commands,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; by default all")
    parser.add_argument("--residential", help="the path of a CSV file, for one case of selection")
    options = parser.parse_args()
    BENCHMARKS["selection"] = partial(selection.subsets, options.residential)
    for name in options.names or BENCHMARKS:
        print(f"\n## {name}\n")
        for index, row in enumerate(BENCHMARKS[name]()):
            if not index:
                print("|", " | ".join(row), "|\n" + "|---" * len(row) + "|")
            cells = (
                f"{float(f'{cell:.3g}'):,g}" if isinstance(cell, float) else str(cell)
                for cell in row.values()
            )
            print("|", " | ".join(cells), "|", flush=True)
