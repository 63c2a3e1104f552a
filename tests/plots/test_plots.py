"""Plots draw the right numbers, in the right colours and order, on every backend.

Expected figures come from SciPy, from least squares on each bag's rows, or from the results'
public tables, and never from the plotting code.
"""

import itertools

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from arviz_base import rc_context
from arviz_plots import PlotCollection
from matplotlib.collections import PathCollection
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose
from scipy import optimize, stats

import bayesbag as bb

STANDARD, BAGGED, SINGLE_BAG, GUIDE = "#d55e00", "#0072b2", "#a9cde3", "#666666"
BAGS = 60
Y = np.random.default_rng(0).normal(1, 2, 30) + 9 * (np.arange(30) == 7)
DATA = pd.DataFrame(np.random.default_rng(1).normal(size=(30, 4)), columns=[*"abcy"]).eval(
    "y = y + 0.35 * b + 0.9 * c"
)
GRID = np.linspace(-4, 7, 5001)


def normal_mean(y, sigma=1):
    return bb.conjugate.NormalMean(y, sigma=sigma, prior_mean=0, prior_sd=1)


def exact_posteriors(counts, y=Y):
    """Of ``normal_mean(y)``, for each row of counts."""
    counts = np.atleast_2d(counts)
    precision = counts.sum(1) + 1
    return stats.norm(counts @ y / precision, precision**-0.5)


def exact_pdf(counts, x, y=Y):
    return exact_posteriors(counts, y).pdf(x[:, None]).mean(1)


def exact_interval(counts, probability):
    each = exact_posteriors(counts)
    return [
        optimize.brentq(lambda x, q=q: each.cdf(x).mean() - q, -9, 9)
        for q in (0.5 - probability / 2, 0.5 + probability / 2)
    ]


def distance(first, second):
    return np.trapezoid(np.abs(first - second), GRID) / 2


@pytest.fixture(scope="module")
def fit():
    return bb.sample(normal_mean(Y), bags=BAGS, random_seed=1)


@pytest.fixture(scope="module")
def halves():
    return [bb.sample(normal_mean(y), bags=BAGS, random_seed=2) for y in (Y[:15], Y[15:])]


@pytest.fixture(scope="module")
def regression():
    columns = DATA[["b", "c"]].set_axis(["$a_b$", "x/y"], axis=1)
    return bb.sample(bb.conjugate.LinearRegression(columns, DATA.y), bags=BAGS, random_seed=1)


@pytest.fixture(scope="module")
def comparison():
    models = {f"sd {sigma}": normal_mean(Y, sigma) for sigma in (1.5, 3, 2.2)}
    return bb.compare(models, bags=BAGS, random_seed=1)


@pytest.fixture(scope="module")
def selection():
    return bb.select("y ~ .", DATA, bags=BAGS, random_seed=1)


@pytest.fixture(scope="module")
def output():
    return bb.bag(lambda rows: rows.mean(), DATA[["a", "b"]], bags=BAGS, random_seed=1, cores=1)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def panels(plot, *arguments, **options):
    figure = plot(*arguments, backend="matplotlib", **options).viz["figure"].item()
    figure.canvas.draw()
    return [axes for axes in figure.axes if axes.has_data()]


def lines(axes, colour):
    """The x and y of each line in this colour."""
    return [line.get_xydata().T for line in axes.lines if to_hex(line.get_color()) == colour]


def legend(axes):
    [box] = axes.figure.legends
    return {
        text.get_text(): to_hex(handle.get_color())
        for text, handle in zip(box.get_texts(), box.legend_handles, strict=True)
    }


def row_labels(axes):
    """From the top down."""
    labels = sorted(axes.get_yticklabels(), key=lambda label: -label.get_position()[1])
    assert not axes.yaxis_inverted()
    return [label.get_text() for label in labels]


def assert_rows(axes, colour, points, lows, highs):
    """The rows' points and bars, from the top down, with standard just above each label."""
    [dots] = [each for each in axes.collections if to_hex(each.get_facecolor()[0]) == colour]
    [(x, y)] = lines(axes, colour)
    heights = np.sort(axes.get_yticks())[::-1] + {STANDARD: 0.15, BAGGED: -0.15}[colour]
    assert_allclose(dots.get_offsets(), np.column_stack([points, heights]), atol=1e-6)
    assert_allclose(x.reshape(-1, 3)[:, :2], np.column_stack([lows, highs]), atol=1e-6)
    assert_allclose(y, heights.repeat(3))
    assert legend(axes).items() >= {("standard", STANDARD), ("bagged", BAGGED)}


def assert_rows_with_errors(axes, colour, points, errors=0):
    assert_rows(axes, colour, points, points - 2 * errors, points + 2 * errors)


def assert_density(curve, counts, y=Y):
    x, height = curve
    expected = exact_pdf(counts, x, y)
    assert_allclose(height, expected, atol=0.003 * expected.max())
    assert np.trapezoid(height, x) == pytest.approx(1, abs=0.005)


def test_posterior_shows_the_densities_their_intervals_and_their_distance(fit):
    [axes] = panels(bb.plot_posterior, fit, ci_prob=0.8, bags=3)
    counts, whole = fit.counts.values, np.ones(len(Y))
    for colour, each in ((STANDARD, whole), (BAGGED, counts)):
        curve, (ends, level) = lines(axes, colour)
        assert_density(curve, each)
        assert_allclose(ends, exact_interval(each, 0.8), atol=1e-6)
        assert axes.get_ylim()[0] < level[0] == level[1] < 0 < curve[1].max() < axes.get_ylim()[1]
    for curve, bag in zip(lines(axes, SINGLE_BAG), counts[:3], strict=True):
        assert_density(curve, bag)
    apart = distance(exact_pdf(whole, GRID), exact_pdf(counts, GRID))
    assert (axes.get_title(), axes.get_xlabel()) == ("mu", f"TV = {apart:.2f}")
    assert legend(axes) == {"standard": STANDARD, "bagged": BAGGED, "single bags": SINGLE_BAG}


def test_posterior_can_leave_the_single_bags_out(fit):
    [axes] = panels(bb.plot_posterior, fit, bags=0)
    assert not lines(axes, SINGLE_BAG) and list(legend(axes)) == ["standard", "bagged"]


def test_var_names_coords_and_the_limit_choose_the_panels(regression):
    def titles(**options):
        return [axes.get_title() for axes in panels(bb.plot_posterior, regression, **options)]

    assert titles(var_names="~beta") == ["sigma"]
    assert titles(var_names=["sigma", "beta[x/y]"]) == ["sigma", "beta[x/y]"]
    assert titles(var_names=["beta"], coords={"term": ["$a_b$"]}) == [r"beta[\$a_b\$]"]
    with rc_context({"plot.max_subplots": 1}), pytest.warns(UserWarning, match="first 1 of 3"):
        assert titles() == [r"beta[\$a_b\$]"]


@pytest.mark.parametrize(("count", "measure"), [(2, "TV"), (3, "largest TV")])
def test_compared_posteriors_each_have_their_colour(fit, halves, count, measure):
    fits = dict(zip(["all", "early", "late"][:count], [fit, *halves], strict=False))
    [axes] = panels(bb.plot_compare_posteriors, fits)
    colours, pdfs = legend(axes), []
    assert list(colours) == list(fits) and len(set(colours.values())) == count
    for name, y in zip(fits, [Y, Y[:15], Y[15:]], strict=False):
        assert_density(lines(axes, colours[name])[0], fits[name].counts.values, y)
        pdfs.append(exact_pdf(fits[name].counts.values, GRID, y))
    largest = max(distance(*pair) for pair in itertools.combinations(pdfs, 2))
    assert axes.get_xlabel() == f"{measure} = {largest:.2f}"


def test_compared_posteriors_may_be_arviz_data(fit):
    [axes] = panels(bb.plot_compare_posteriors, {"a": fit, "b": fit.standard_idata}, ci_prob=0.5)
    (x, height), (ends, _) = lines(axes, legend(axes)["b"])
    assert np.trapezoid(np.abs(height - exact_pdf(np.ones(len(Y)), x)), x) / 2 < 0.05
    assert_allclose(ends, np.quantile(fit.standard_idata.posterior["mu"], [0.25, 0.75]))


@pytest.mark.parametrize("standardize", [False, True])
def test_forest_shows_the_exact_means_and_intervals(fit, standardize):
    [axes] = panels(bb.plot_forest, fit, ci_prob=0.5, standardize=standardize)
    whole, origin, unit, label = np.ones(len(Y)), 0, 1, "mean and 50% interval"
    if standardize:
        origin, unit = exact_posteriors(whole).mean(), exact_posteriors(whole).std()
        label += ", in standard sds from the standard mean"
    for colour, counts in ((STANDARD, whole), (BAGGED, fit.counts.values)):
        figures = np.array([exact_posteriors(counts).mean().mean(), *exact_interval(counts, 0.5)])
        assert_rows(axes, colour, *(figures[:, None] - origin) / unit)
    assert axes.get_xlabel().replace("\n", " ") == label


def test_forest_rows_are_the_summarys(regression):
    [axes] = panels(bb.plot_forest, regression, ci_prob=0.5)
    summary = regression.summary(ci_prob=0.5)
    assert row_labels(axes) == [r"beta[\$a_b\$]", "beta[x/y]", "sigma"]
    assert_rows(axes, BAGGED, summary["mean"], summary["25%"], summary["75%"])


def exact_weights(counts):
    """Of the models in ``comparison``, from the joint normal density of a bag's rows."""
    y = Y.repeat(counts)
    evidence = pd.Series(
        {
            f"sd {sigma}": stats.multivariate_normal(cov=sigma**2 * np.eye(len(y)) + 1).pdf(y)
            for sigma in (1.5, 3, 2.2)
        }
    )
    return evidence / evidence.sum()


def test_weights_of_a_comparison_run_from_high_to_low(comparison):
    [axes] = panels(bb.plot_weights, comparison, top=2)
    by_bag = pd.DataFrame(map(exact_weights, comparison.counts.values))
    order = list(by_bag.mean().nlargest(2).index)
    assert row_labels(axes) == order != list(by_bag)[:2]
    assert_rows_with_errors(axes, STANDARD, exact_weights(1)[order])
    assert_rows_with_errors(axes, BAGGED, by_bag.mean()[order], by_bag.sem()[order])


def exact_subset_weights(counts):
    """Under the g-prior with g the bag's size, by least squares on the repeated rows."""
    rows = DATA.loc[DATA.index.repeat(counts)]
    rows, m, evidence = rows - rows.mean(), len(rows), {"(no terms)": 1.0}
    for terms in itertools.chain(*(itertools.combinations("abc", k) for k in (1, 2, 3))):
        unexplained = np.linalg.lstsq(rows[[*terms]], rows.y)[1][0] / (rows.y @ rows.y)
        square = (1 + m) ** (m - 1.0 - len(terms)) / (1 + m * unexplained) ** (m - 1)
        evidence[" + ".join(terms)] = square**0.5
    return pd.Series(evidence) / sum(evidence.values())


def inclusion_of(weights):
    return pd.Series(
        {term: weights[[term in name.split() for name in weights.index]].sum() for term in "abc"}
    )


@pytest.fixture(scope="module")
def subset_weights(selection):
    return pd.DataFrame(map(exact_subset_weights, selection.counts.values))


def test_weights_of_a_selection_are_those_of_least_squares(selection, subset_weights):
    [axes] = panels(bb.plot_weights, selection, top=4)
    order = list(subset_weights.mean().nlargest(4).index)
    assert row_labels(axes) == order
    assert_rows_with_errors(axes, STANDARD, exact_subset_weights(1)[order])
    assert_rows_with_errors(axes, BAGGED, subset_weights.mean()[order], subset_weights.sem()[order])


@pytest.mark.parametrize("top", [None, 2])
def test_inclusion_runs_from_high_to_low(selection, subset_weights, top):
    [axes] = panels(bb.plot_inclusion, selection, top=top)
    by_bag = subset_weights.apply(inclusion_of, axis=1)
    order = list(by_bag.mean().sort_values(ascending=False).index[:top])
    assert row_labels(axes) == order != list(by_bag)[:top]
    assert_rows_with_errors(axes, STANDARD, inclusion_of(exact_subset_weights(1))[order])
    assert_rows_with_errors(axes, BAGGED, by_bag.mean()[order], by_bag.sem()[order])
    bands = [each.get_paths()[0].get_extents() for each in axes.collections[: len(order)]]
    assert_allclose(
        [(band.x1 - 0.5, 0.5 - band.x0) for band in bands],
        selection.margins()[order].to_numpy()[:, None] * [1, 1],
    )


def test_the_stable_set_lies_beyond_its_line(selection, subset_weights):
    [axes] = panels(bb.plot_stable_set, selection, eps=0.5, top=4)
    weights, inside = subset_weights.mean().nlargest(4), selection.stable_set(0.5).models
    [(x, _)] = lines(axes, STANDARD)
    assert row_labels(axes) == list(weights.index) and 1 < len(inside) < 4
    assert list(weights.index[weights > x[0]]) == inside
    for colour, shown in ((BAGGED, weights[inside]), (GUIDE, weights.drop(inside))):
        [dots] = [each for each in axes.collections if to_hex(each.get_facecolor()[0]) == colour]
        assert_allclose(dots.get_offsets()[:, 0].compressed(), shown)


def bars(axes, colour):
    """The left edge, right edge and height of each bar in this colour."""
    [outline] = [each for each in axes.collections if to_hex(each.get_facecolor()[0]) == colour]
    x, y = outline.get_paths()[0].vertices.T
    edges, starts, level = np.unique(x), np.minimum(x[:-1], x[1:]), np.diff(x) != 0
    # Two level strokes of the outline span each bar: its top and its foot.
    heights = [y[1:][level & (starts == left)].max() for left in edges[:-1]]
    return edges[:-1], edges[1:], np.array(heights)


def test_stability_shows_the_counts_the_tails_and_the_bound():
    result = bb.bag(np.max, Y, space=bb.spaces.Interval(-10, 20), bags=BAGS, random_seed=1, cores=1)
    histogram, tail = panels(bb.plot_stability, result)
    table = result.stability().table
    for kind, colour in (("standard", STANDARD), ("bagged", BAGGED)):
        distances, (left, right, heights) = table[kind].to_numpy(), bars(histogram, colour)
        assert heights.sum() == len(Y)
        assert_allclose(right[-1], table[["standard", "bagged"]].max(axis=None))
        assert_allclose(heights, np.histogram(distances, [*left, np.inf])[0])
        [(log_eps, share)] = lines(tail, colour)
        assert_allclose(share, (distances > 10 ** log_eps[:, None]).mean(1))
        assert share[0] > share[-1] == 0
    # Radius 15, and half the rows in a bag.
    [(log_eps, bound)] = lines(tail, GUIDE)
    assert_allclose(bound, np.minimum(1, 15**2 * (1 / 29 + 4 / BAGS) / 100**log_eps))
    assert bound.min() < 0.1
    ticks = [float(label.get_text()) for label in tail.get_xticklabels()]
    assert len(ticks) > 1
    assert_allclose(10 ** tail.get_xticks(), ticks)
    assert legend(tail) == {"standard": STANDARD, "bagged": BAGGED, "guarantee": GUIDE}


def test_stability_says_when_the_bound_is_vacuous_or_absent(output):
    _, tail = panels(bb.plot_stability, output)
    assert not lines(tail, GUIDE) and list(legend(tail)) == ["standard", "bagged"]
    # Twenty draws from four rows omit a row too seldom for the bound to say anything.
    space, scheme = bb.spaces.Interval(0, 1), bb.Bootstrap(20)
    few = bb.bag(
        np.mean, np.linspace(0, 1, 4), space=space, scheme=scheme, bags=BAGS, random_seed=1, cores=1
    )
    assert legend(panels(bb.plot_stability, few)[1])["guarantee (vacuous)"] == GUIDE


def test_influence_names_the_units_that_move_it_most(fit):
    [axes] = panels(bb.plot_influence, fit, top=4)
    table = fit.stability("mu").table
    order = table[["standard", "bagged"]].max(axis=1).nlargest(4).index
    assert row_labels(axes) == [f"row {unit}" for unit in order] and order[0] == 7
    for kind, colour in (("standard", STANDARD), ("bagged", BAGGED)):
        assert_rows_with_errors(axes, colour, table[kind][order], table[f"{kind}_mcse"][order])
    whole = exact_pdf(np.ones(len(Y)), GRID)
    exact = [distance(whole, exact_pdf(np.arange(len(Y)) != unit, GRID)) for unit in order]
    assert_allclose(lines(axes, STANDARD)[0][0][::3], exact, rtol=0.02)


@pytest.mark.parametrize(
    ("name", "what"),
    [
        ("fit", "mean"),
        ("comparison", "weight"),
        ("selection", "inclusion probability"),
        ("output", "output"),
    ],
)
def test_convergence_shows_running_averages_in_their_bands(name, what, request):
    result = request.getfixturevalue(name)
    of_bag = {
        "fit": lambda counts: {"mu": exact_posteriors(counts).mean().item()},
        "comparison": exact_weights,
        "selection": lambda counts: inclusion_of(exact_subset_weights(counts)),
        "output": lambda counts: counts @ DATA[["a", "b"]] / counts.sum(),
    }[name]
    by_bag = pd.DataFrame([dict(of_bag(counts)) for counts in result.counts.values])
    drawn = panels(bb.plot_convergence, result)
    assert [axes.get_title() for axes in drawn] == list(by_bag)
    bags = np.arange(10, BAGS + 1)
    for axes in drawn:
        values = by_bag[axes.get_title()].to_numpy()
        mean, error = np.array([(values[:b].mean(), stats.sem(values[:b])) for b in bags]).T
        assert_allclose(lines(axes, BAGGED), [[bags, mean]], atol=1e-9)
        [band] = axes.collections
        x, y = band.get_paths()[0].vertices.T
        edges = np.array([(y[x == b].min(), y[x == b].max()) for b in bags]).T
        assert_allclose(edges, [mean - 2 * error, mean + 2 * error], atol=1e-8)
        assert (axes.get_xlabel(), axes.get_ylabel()) == ("bags", what)


def test_convergence_takes_names_and_refuses_an_exact_average(selection):
    for names, titles in (("b", ["b"]), (["c", "a"], ["c", "a"])):
        drawn = panels(bb.plot_convergence, selection, var_names=names)
        assert [axes.get_title() for axes in drawn] == titles
    with pytest.raises(ValueError, match="Unknown name 'z'"):
        bb.plot_convergence(selection, var_names="z")
    with pytest.raises(ValueError, match="the average is exact"):
        bb.plot_convergence(bb.sample(normal_mean(Y[:4]), bags="all", random_seed=1))


SOURCES = {
    "plot_posterior": "fit",
    "plot_forest": "regression",
    "plot_compare_posteriors": "named_halves",
    "plot_weights": "comparison",
    "plot_inclusion": "selection",
    "plot_stable_set": "comparison",
    "plot_stability": "fit",
    "plot_influence": "selection",
    "plot_convergence": "fit",
}


@pytest.fixture
def named_halves(halves):
    return dict(zip(["early", "late"], halves, strict=True))


def test_a_score_is_plotted_unit_by_unit(fit):
    [axes], table = panels(bb.plot_score, fit, top=1), fit.score().table
    gain = table["bagged"] - table["standard"]
    for colour, side in ((BAGGED, gain > 0), (STANDARD, gain <= 0)):
        [dots] = [own for own in axes.collections if to_hex(own.get_facecolor()[0]) == colour]
        expected = sorted(zip(table["standard"][side], gain[side], strict=True))
        assert_allclose(sorted(dots.get_offsets().tolist()), expected)
    assert [label.get_text().strip() for label in axes.texts] == ["7"]
    for backend in ("plotly", "bokeh"):
        assert bb.plot_score(fit.score(), backend=backend).backend == backend


def assert_band(axes, colour, x, low, high):
    [band] = [
        own
        for own in axes.collections
        if not isinstance(own, PathCollection) and to_hex(own.get_facecolor()[0]) == colour
    ]
    outline = pd.DataFrame(band.get_paths()[0].vertices).groupby(0)[1].agg(["min", "max"])
    assert_allclose(outline.reset_index(), np.column_stack([x, low, high]))


def test_a_prediction_has_its_bands_in_order_over_the_data(selection):
    fit = bb.sample(bb.conjugate.LinearRegression.from_formula("y ~ b + c", DATA), bags=BAGS)
    prediction = fit.predict({"b": 0, "c": [2.0, -2, 0]})
    [axes], table = panels(bb.plot_band, prediction, ci_prob=0.5), prediction.summary(0.5)
    table = table.iloc[[1, 2, 0]]
    assert_band(axes, BAGGED, [-2, 0, 2], table["25%"], table["75%"])
    assert_band(axes, STANDARD, [-2, 0, 2], table["standard_25%"], table["standard_75%"])
    assert_allclose([y for _, y in lines(axes, BAGGED)], table[["mean", "new_25%", "new_75%"]].T)
    assert_allclose(axes.collections[0].get_offsets(), DATA[["c", "y"]])
    table = selection.predict(rows := DATA.sort_values("c"))
    [axes] = panels(bb.plot_band, table, x=rows.c)
    assert_band(axes, BAGGED, rows.c, table["5.5%"], table["94.5%"])
    for backend in ("plotly", "bokeh"):
        assert bb.plot_band(fit, x="c", backend=backend).backend == backend
    with pytest.raises(ValueError, match="for each of the 3 points; got shape"):
        bb.plot_band(prediction, x=[1, 2])


def test_a_variable_has_its_bands(fit):
    grid = np.array([0.0, 1, 2])
    curved = fit.derive(curve=lambda post: post["mu"].values[..., None] + grid)
    [axes], table = (
        panels(bb.plot_band, curved, "curve", x=grid, ci_prob=0.89),
        curved.summary("curve"),
    )
    assert_band(axes, BAGGED, grid, table["5.5%"], table["94.5%"])
    with pytest.raises(ValueError, match="needs a vector"):
        bb.plot_band(fit, "mu")


def matplotlib_marks(collection):
    """The colour, x and y of every line, set of points and set of bars."""
    for axes in collection.viz["figure"].item().axes:
        for line in axes.lines:
            yield to_hex(line.get_color()), *line.get_xydata().T
        for shape in axes.collections:
            colour = to_hex(shape.get_facecolor()[0])
            if isinstance(shape, PathCollection):
                yield colour, *shape.get_offsets().T
            elif not axes.lines:
                left, right, heights = bars(axes, colour)
                yield colour, (left + right) / 2, heights


def plotly_marks(collection):
    for trace in collection.viz["figure"].item().data:
        line = trace.line.color if trace.type == "scatter" else None
        yield line or trace.marker.color, trace.x, trace.y


def bokeh_marks(collection):
    from bokeh.models import GlyphRenderer

    for renderer in collection.viz["figure"].item().select({"type": GlyphRenderer}):
        glyph, data = renderer.glyph, renderer.data_source.data
        colour = getattr(glyph, "fill_color", None) or glyph.line_color
        if "top" in data:
            yield colour, np.add(data["left"], data["right"]) / 2, data["top"]
        elif "y" in data:
            yield colour, data["x"], data["y"]


@pytest.mark.parametrize(("backend", "marks"), [("plotly", plotly_marks), ("bokeh", bokeh_marks)])
@pytest.mark.parametrize("name", SOURCES)
def test_other_backends_get_the_same_data_in_the_same_colours(name, backend, marks, request):
    plot, source = getattr(bb, name), request.getfixturevalue(SOURCES[name])
    collection = plot(source, backend=backend)
    assert isinstance(collection, PlotCollection) and collection.backend == backend
    found, expected = (
        list(marks(collection)),
        list(matplotlib_marks(plot(source, backend="matplotlib"))),
    )
    assert expected
    for colour, x, y in expected:
        assert any(
            shade == colour
            and np.shape(xy[0]) == x.shape
            and np.allclose(np.array(xy, float), [x, y], equal_nan=True)
            for shade, *xy in found
        ), f"{backend} lacks the {len(x)} points in {colour}"


@pytest.mark.parametrize("name", [name for name in SOURCES if name != "plot_compare_posteriors"])
def test_a_plot_says_what_it_takes(name):
    with pytest.raises(TypeError, match=f"{name} takes a .*; got DataFrame"):
        getattr(bb, name)(DATA)
