"""The best loop that one can write today: nutpie, compiled once, with the counts as data."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.tools import CORES


class NutpieLoop:
    def __init__(self, model, pointwise=None):
        """``pointwise`` stands in for the likelihood. The model then has its own ``counts``."""
        import nutpie
        import pyarrow
        import pymc as pm

        self._nutpie, self._batch = nutpie, pyarrow.record_batch
        self.names = [variable.name for variable in model.free_RVs]
        [observed] = model.observed_RVs
        if pointwise is None:
            [pointwise], rows = model.logp([observed], sum=False), observed.shape[0].eval()
            pm.Data("counts", np.ones(rows), model=model)
        else:
            self.names += [variable.name for variable in model.deterministics]
        model.observed_RVs.clear()
        pm.Potential("weighted", (model["counts"] * pointwise).sum(), model=model)
        # Jittered slopes leave chains stuck where a predictor sits inside an exp.
        jittered = {variable for variable in model.free_RVs if variable.name != "beta"}
        self._compiled = nutpie.compile_pymc_model(model, var_names=self.names, jitter_rvs=jittered)

    def chains(self, counts, seed, **settings):
        """Draws (chains, draws, values), from the raw trace: building ArviZ data costs more."""
        compiled = self._compiled.with_data(counts=np.asarray(counts, float))
        options = {"progress_bar": False, "return_raw_trace": True, "save_warmup": False}
        traces, _ = self._nutpie.sample(
            compiled, seed=seed + 1, **options, **settings
        ).get_arrow_trace()
        chains = []
        for trace in map(self._batch, traces):
            columns = (trace.column(name) for name in self.names)
            flat = (
                column.flatten() if hasattr(column, "flatten") else column for column in columns
            )
            chains.append(
                np.hstack([values.to_numpy().reshape(trace.num_rows, -1) for values in flat])
            )
        return np.array(chains)[:, -settings["draws"] :]

    def short_runs(self, counts):
        """About the least effort that is as accurate as bayesbag."""
        return self.bags(counts, chains=1, tune=150, draws=100)

    def bags(self, counts, **settings):
        with ThreadPoolExecutor(CORES) as pool:
            return np.array(
                list(
                    pool.map(
                        lambda bag: self.chains(counts[bag], bag, cores=1, **settings),
                        range(len(counts)),
                    )
                )
            )
