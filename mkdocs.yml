site_name: bayesbag
theme:
  name: readthedocs
  highlightjs: false
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_source: false
            show_root_heading: true
            show_root_full_path: false
            inherited_members: true
            heading_level: 3
nav:
  - Quick start: index.md
  - Reading the output: output.md
  - The verdict: verdict.md
  - Scores and predictions: predictions.md
  - Choosing the units: units.md
  - Choosing a scheme, and when not to bag: schemes.md
  - Models: models.md
  - Model selection: selection.md
  - Which model to report: stable-set.md
  - Many terms, and other responses: search.md
  - Formulas: formulas.md
  - Stability: stability.md
  - Any function: functions.md
  - Plots, reports and the command line: reports.md
  - Saving and long runs: long-runs.md
  - When a bag fails: errors.md
  - Limits: limits.md
  - Theorems and proofs: proofs.md
  - The papers' experiments: experiments.md
  - Benchmarks: benchmarks.md
  - Glossary: glossary.md
  - Bibliography: bibliography.md
  - Architecture: architecture.md
  - API reference: api.md
