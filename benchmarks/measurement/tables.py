"""Prints results as Markdown tables."""

from itertools import chain


def print_table(header, rows):
    """Print each of `rows` as soon as it is available."""
    for row in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print(flush=True)


def format_throughput_rows(warband_result, rllib_results):
    """Yield each trainer's speed, its ratio to RLlib's best, and its work per batch.

    Args:
        warband_result: A result of `measure_throughput`.
        rllib_results: The same for RLlib, by number of env runners.
    """
    best_speed = max(result["agent_steps_per_second"] for result in rllib_results.values())
    results = {"warband": warband_result}
    results |= {f"RLlib, {count} runners": result for count, result in rllib_results.items()}
    for name, result in results.items():
        speed, batch_size, gradient_steps = result.values()
        ratio = speed / best_speed
        yield [name, f"{speed:,.0f}", f"{ratio:.1f}", f"{batch_size:,.0f}", f"{gradient_steps:.0f}"]
