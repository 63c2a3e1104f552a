"""Put a report together and write it."""

import jinja2
import matplotlib.pyplot as plt
import pandas as pd

from bayesbag.common import validate
from bayesbag.common.atomic import write_atomically
from bayesbag.report import sections
from bayesbag.report.pieces import Section
from bayesbag.report.predictive_sections import predictive_sections, what_was_fitted
from bayesbag.results.comparison import BaggedComparison
from bayesbag.results.model_result import ModelResult
from bayesbag.results.posterior import BaggedPosterior
from bayesbag.results.result import Result
from bayesbag.results.selection import BaggedSelection


def write_report(result: Result, path: validate.FilePath, command: str | None = None) -> None:
    """``command`` is the command line that made the result, if one did."""
    validate.output_path(path)
    stabilities, why_not = sections.stabilities_for(result)
    verdict = result.verdict()
    with plt.ioff(), plt.style.context("default"):
        body = list(sections.findings(result))
        if isinstance(result, ModelResult):
            body = [what_was_fitted(result), *body, *predictive_sections(result)]
        if stabilities:
            measured = next(iter(stabilities.values())).findings()[0]
            verdict.insert(len(result.lead()) or 1, measured)
            body += sections.stability_sections(stabilities)
        else:
            body.append(Section("Stability", [f"It was not measured. {why_not or ''}"]))
        body += [sections.diagnostics(result), _to_repeat(result, command)]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("bayesbag.report", "."), autoescape=True
    )
    title, _, subtitle = result.heading.partition(": ")
    page = templates.get_template("page.html").render(
        title=title, subtitle=subtitle, verdict=verdict, sections=body
    )
    write_atomically(path, page.encode())


def _to_repeat(result: Result, command: str | None) -> Section:
    bags = result.run.bags
    settings: dict[str, object] = {
        "command": command,
        "bags": "all" if bags.enumerated else bags.size,
    }
    settings |= {
        "scheme": bags.scheme or "given counts",
        "units": bags.units,
        "random_seed": bags.seed,
    }
    if isinstance(result, BaggedPosterior | BaggedSelection):
        settings |= vars(result.settings)
    elif isinstance(result, BaggedComparison):
        settings["model_prior"] = ", ".join(
            f"{name}: {p:.3g}" for name, p in result.model_prior.items()
        )
    settings |= {
        "fingerprint of model and data": result.run.fingerprint[:16],
        "versions": result.run.versions,
    }
    values = {
        name: str(value)
        for name, value in settings.items()
        if value or (value == 0 and value is not False)
    }
    return Section(
        "To repeat this run", table=pd.DataFrame({"value": values}).rename_axis("setting")
    )
