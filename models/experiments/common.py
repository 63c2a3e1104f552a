"""What the experiments' scripts share: their options, and how they show a result."""

import argparse

import bayesbag as bb


def options(data_help=None):
    """With ``data_help``, the script also takes the path of its data."""
    parser = argparse.ArgumentParser()
    if data_help:
        parser.add_argument("data", help=data_help)
    parser.add_argument("--quick", action="store_true", help="run a small version, in seconds")
    parser.add_argument("--figure", help="save the stability plot to this file")
    return parser.parse_args()


def show(result, figure, **budget):
    """Print beta^2 without and with bagging, and fail unless the theory's order holds."""
    stability = result.stability(**budget)
    plain = result.stability(method="out_of_bag")
    print(stability)
    print(f"beta^2 without bagging  {stability.standard_mean_square:.3g}")
    print(
        f"beta^2 with bagging     {stability.bagged_mean_square:.3g} ± {stability.bagged_mcse:.1g}"
    )
    print(f"the paper's estimator   {plain.bagged_mean_square:.3g}")
    print(f"certificate             {stability.certificate:.3g}")
    print(f"guarantee               {stability.guarantee.mean_square:.3g}")
    if figure:
        bb.plot_stability(stability, backend="matplotlib").savefig(figure, dpi=90)
    bound = min(stability.standard_mean_square, stability.guarantee.mean_square)
    assert stability.bagged_mean_square < bound
